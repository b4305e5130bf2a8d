//! What matters of a Pod.

use smallvec::SmallVec;
use trimtab_common::{Key, Text, proto, proto::Malformed};

use super::{
    BadIp, Family, Labels, PodHealth, Shared, Target, health::HealthReader, interning::non_empty,
    names, parse_ip,
};

/// A Pod, with nothing that cannot change an endpoint: two equal records need no reconcile.
#[derive(Clone, Debug, Default, PartialEq)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "independent fields of the Pod"
)]
pub struct Pod {
    /// Namespace and name.
    pub key: Key,
    /// How endpoints refer to it, UID included.
    pub target: Shared<Target>,
    /// `labels`
    pub labels: Labels,
    /// When it was created, in Unix seconds.
    pub created: i64,
    /// `spec.nodeName`
    pub node: Option<Text>,
    /// `spec.hostNetwork`
    pub host_network: bool,
    /// `spec.hostname`
    pub hostname: Option<Text>,
    /// `spec.subdomain`
    pub subdomain: Option<Text>,
    /// Named ports: the containers', then the sidecars'.
    pub ports: Shared<Vec<NamedPort>>,
    /// Its canonical address in each family.
    pub ips: [Option<Text>; 2],
    /// An address that cannot be published.
    pub bad_ip: Option<Box<(String, BadIp)>>,
    /// The condition `Ready` is true.
    pub ready: bool,
    /// When that condition last changed, in Unix seconds.
    pub ready_changed: Option<i64>,
    /// There is a `deletionTimestamp`.
    pub terminating: bool,
    /// The phase is `Succeeded` or `Failed`.
    pub finished: bool,
    /// It has the annotation or the label `trimtab.dev/drain`, set to true.
    pub drained: bool,
    /// What the kubelet has last reported.
    pub health: Shared<PodHealth>,
    /// Since when each container of `health` runs, in Unix seconds, or 0. It is kept apart so that Pods share that.
    pub running_since: SmallVec<[u32; 4]>,
}

/// A container port that has a name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "Kubernetes' own fields")]
pub struct NamedPort {
    pub name: Text,
    pub protocol: Text,
    pub number: i32,
}

impl Pod {
    /// Its address in `family`.
    pub fn ip(&self, family: Family) -> Option<&Text> {
        self.ips[family as usize].as_ref()
    }

    /// When the youngest of these running containers began, in Unix seconds. With no names, all of them count.
    pub(crate) fn started(&self, containers: &[Text]) -> Option<i64> {
        let all = self.health.containers.iter().zip(&self.running_since);
        all.filter(|((name, _), _)| containers.is_empty() || containers.contains(name))
            .map(|(_, &since)| i64::from(since))
            .filter(|&since| since != 0)
            .max()
    }

    /// Whether the two are equal but for their health, which only policies and the outage guard look at.
    pub(crate) fn is_same_but_for_health(&self, other: &Self) -> bool {
        let with_our_health = Self {
            health: self.health.clone(),
            running_since: self.running_since.clone(),
            ..other.clone()
        };
        *self == with_our_health
    }

    /// Reads a `core/v1` Pod.
    pub fn decode(message: &[u8]) -> Result<Self, Malformed> {
        let mut pod = Self::default();
        let mut health = HealthReader::default();
        for field in proto::fields(message) {
            let field = field?;
            match field.number {
                1 => pod.read_metadata(field.bytes()?)?,
                2 => pod.read_spec(field.bytes()?, &mut health)?,
                3 => pod.read_status(field.bytes()?, &mut health)?,
                _ => {}
            }
        }
        pod.running_since = std::mem::take(&mut health.running_since);
        pod.health = Shared::new(health.finish());
        Ok(pod)
    }

    fn read_metadata(&mut self, message: &[u8]) -> Result<(), Malformed> {
        let mut uid = "";
        let mut labels = Vec::new();
        for field in proto::fields(message) {
            let field = field?;
            match field.number {
                1 => self.key.name = field.str()?.into(),
                3 => self.key.namespace = field.str()?.into(),
                5 => uid = field.str()?,
                8 => self.created = field.seconds()?.unwrap_or_default(),
                9 => self.terminating = true,
                11 => labels.push(field.pair()?),
                // Other annotations may be large, and their values are not read.
                12 if proto::string_at(field.bytes()?, 1)? == names::DRAIN => {
                    self.drained |= is_drain(&field.pair()?);
                }
                _ => {}
            }
        }
        self.drained |= labels.iter().any(is_drain);
        self.labels = labels.into_iter().collect();
        self.target = Target::pod(&self.key, uid);
        Ok(())
    }

    fn read_spec<'a>(
        &mut self,
        message: &'a [u8],
        health: &mut HealthReader<'a>,
    ) -> Result<(), Malformed> {
        let mut ports = Vec::new();
        let mut sidecar_ports = Vec::new();
        for field in proto::fields(message) {
            let field = field?;
            match field.number {
                2 => read_named_ports(field.bytes()?, &mut ports)?,
                10 => self.node = non_empty(field.str()?),
                11 => self.host_network = field.bool()?,
                16 => self.hostname = non_empty(field.str()?),
                17 => self.subdomain = non_empty(field.str()?),
                20 if proto::string_at(field.bytes()?, 24)? == "Always" => {
                    read_named_ports(field.bytes()?, &mut sidecar_ports)?;
                }
                28 => health.add_gate(proto::string_at(field.bytes()?, 1)?),
                _ => {}
            }
        }
        ports.append(&mut sidecar_ports);
        self.ports = Shared::new(ports);
        Ok(())
    }

    fn read_status<'a>(
        &mut self,
        message: &'a [u8],
        health: &mut HealthReader<'a>,
    ) -> Result<(), Malformed> {
        let mut has_ready_condition = false;
        for field in proto::fields(message) {
            let field = field?;
            match field.number {
                1 => self.finished = matches!(field.str()?, "Succeeded" | "Failed"),
                2 => {
                    let (kind, status) = field.pair()?;
                    health.add_condition(kind, status == "True");
                    if kind == "Ready" && !has_ready_condition {
                        has_ready_condition = true;
                        self.ready = status == "True";
                        self.ready_changed = proto::find(field.bytes()?, 4)?
                            .map_or(Ok(None), |time| time.seconds())?;
                    }
                }
                8 => health.add_container(field.bytes()?)?,
                10 => health.add_init_container(field.bytes()?)?,
                // The server fills `podIPs` in from `podIP`, so that one need not be read.
                12 => self.add_ip(proto::string_at(field.bytes()?, 1)?),
                _ => {}
            }
        }
        Ok(())
    }

    /// Takes in an entry of `status.podIPs`.
    pub fn add_ip(&mut self, text: &str) {
        match parse_ip(text) {
            Ok(ip) => {
                self.ips[Family::of(ip) as usize].get_or_insert_with(|| ip.to_string().into());
            }
            Err(why) => self.bad_ip = Some(Box::new((text.chars().take(64).collect(), why))),
        }
    }
}

/// Whoever sets the mark means it, whether as `yes`, `1` or with no value.
fn is_drain(&(key, value): &(&str, &str)) -> bool {
    key == names::DRAIN
        && !["false", "no", "off", "0"]
            .iter()
            .any(|it| value.trim().eq_ignore_ascii_case(it))
}

fn read_named_ports(container: &[u8], ports: &mut Vec<NamedPort>) -> Result<(), Malformed> {
    for field in proto::fields(container) {
        let field = field?;
        if field.number == 6
            && let Some(name) = non_empty(proto::string_at(field.bytes()?, 1)?)
        {
            let number = proto::find(field.bytes()?, 3)?.map_or(Ok(0), |number| number.int32())?;
            ports.push(NamedPort {
                name,
                protocol: proto::string_at(field.bytes()?, 4)?.into(),
                number,
            });
        }
    }
    Ok(())
}
