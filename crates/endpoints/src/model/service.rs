//! What matters of a Service.

use std::borrow::Cow;

use trimtab_common::{
    Key, Text,
    proto::{self, Malformed},
};

use super::{Family, Labels, Meta, Owner, Pod, Selector, SelectorError, names};

/// A Service, with nothing that cannot change its endpoints.
#[derive(Clone, Debug, Default, PartialEq)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "independent fields of the Service"
)]
pub struct Service {
    /// Namespace and name.
    pub key: Key,
    /// Its UID.
    pub uid: Text,
    /// When it was created, in Unix seconds.
    pub created: Option<i64>,
    /// There is a `deletionTimestamp`.
    pub deleting: bool,
    /// `labels`
    pub labels: Labels,
    /// Which Pods are behind it.
    pub source: PodSource,
    /// `adopt` has asked for Trimtab's slices beside upstream's.
    pub adopting: bool,
    /// An Endpoints that somebody else wrote may be replaced.
    pub takes_over: bool,
    /// Its status says that a policy is in force.
    pub is_marked: bool,
    /// `spec.internalTrafficPolicy` is `Local`.
    pub is_internally_local: bool,
    /// `spec.externalTrafficPolicy` is `Local`.
    pub is_externally_local: bool,
    /// Its type is `ExternalName`.
    pub external_name: bool,
    /// Its cluster IP is `None`.
    pub headless: bool,
    /// `spec.ipFamilies`, the primary first.
    pub families: Vec<Family>,
    /// `spec.ports`
    pub ports: Vec<ServicePort>,
    /// `spec.publishNotReadyAddresses`
    pub publish_not_ready: bool,
    /// Which hints it asks for.
    pub distribution: Distribution,
}

/// How a Service names its Pods.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum PodSource {
    /// It does not: somebody writes its endpoints by hand.
    #[default]
    None,
    /// By `spec.selector`, which wins over the annotation.
    Spec(Selector),
    /// By Trimtab's annotation.
    Annotation(Selector),
    /// By an annotation that does not parse.
    Broken(SelectorError),
}

/// A port of a Service.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "Kubernetes' own fields")]
pub struct ServicePort {
    pub name: Text,
    pub protocol: Text,
    pub app_protocol: Option<Text>,
    pub target: TargetPort,
}

/// Where on a Pod a Service's port leads.
#[derive(Clone, Debug, PartialEq)]
pub enum TargetPort {
    /// The same number on every Pod.
    Number(i32),
    /// Whichever container port has this name.
    Name(Text),
}

/// The topology annotation or, without it, `spec.trafficDistribution`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Distribution {
    /// No hints.
    #[default]
    Anywhere,
    /// Hints in proportion to each zone's CPU.
    Auto,
    /// The older name of `PreferSameZone`.
    PreferClose,
    /// Each endpoint serves its own zone.
    PreferSameZone,
    /// Each endpoint serves its own Node, and then its own zone.
    PreferSameNode,
}

impl Distribution {
    /// Those that `spec.trafficDistribution` can name.
    pub const FIELD_VALUES: [Self; 3] = [
        Self::PreferClose,
        Self::PreferSameZone,
        Self::PreferSameNode,
    ];

    /// Its value in `spec.trafficDistribution`; empty if it has none.
    pub fn field_value(self) -> &'static str {
        match self {
            Self::Anywhere | Self::Auto => "",
            Self::PreferClose => "PreferClose",
            Self::PreferSameZone => "PreferSameZone",
            Self::PreferSameNode => "PreferSameNode",
        }
    }
}

impl ServicePort {
    /// Where it leads on `pod`; nowhere if the Pod has no port of that name and protocol.
    pub(crate) fn number_on(&self, pod: &Pod) -> Option<i32> {
        match &self.target {
            TargetPort::Number(number) => Some(*number),
            TargetPort::Name(name) => {
                let mut ports = pod.ports.iter();
                let own = ports.find(|it| it.name == *name && it.protocol == self.protocol)?;
                Some(own.number)
            }
        }
    }
}

impl Service {
    /// The selector in force.
    pub fn selector(&self) -> Option<&Selector> {
        match &self.source {
            PodSource::Spec(selector) | PodSource::Annotation(selector) if !self.external_name => {
                Some(selector)
            }
            _ => None,
        }
    }

    /// Whether it is `default/kubernetes`, which leads to the API servers and to nothing else.
    pub fn is_api_servers(&self) -> bool {
        self.key.name == "kubernetes" && self.key.namespace == "default"
    }

    /// Whether nothing wins over a policy.
    pub fn can_have_policy(&self) -> bool {
        !self.external_name && !matches!(self.source, PodSource::Spec(_)) && !self.is_api_servers()
    }

    /// As it counts under a policy, which alone says what is ready.
    pub fn under_policy(&self) -> Cow<'_, Self> {
        let mut service = Cow::Borrowed(self);
        if self.publish_not_ready {
            service.to_mut().publish_not_ready = false;
        }
        service
    }

    /// The owner reference of its slices.
    pub fn as_owner(&self) -> Owner {
        Owner::controller("Service", &self.key.name, &self.uid)
    }

    /// The family of its Endpoints.
    pub fn primary_family(&self) -> Family {
        self.families.first().copied().unwrap_or(Family::V4)
    }

    /// Reads a `core/v1` Service.
    pub fn decode(message: &[u8]) -> Result<Self, Malformed> {
        let metadata = proto::message_at(message, 1)?;
        let Meta {
            key,
            uid,
            labels,
            annotations,
            deleting,
            ..
        } = Meta::decode(metadata)?;
        let created = proto::find(metadata, 8)?.map_or(Ok(None), |time| time.seconds())?;
        let mut service = Self {
            key,
            uid,
            created,
            deleting,
            labels,
            ..Self::default()
        };
        let mut selector = Vec::new();
        let mut cluster_ips = Vec::new();
        for field in proto::fields(proto::message_at(message, 2)?) {
            let field = field?;
            match field.number {
                1 => service.ports.push(ServicePort::decode(field.bytes()?)?),
                2 => selector.push(field.pair()?),
                3 | 18 => cluster_ips.push(field.str()?),
                4 => service.external_name = field.str()? == "ExternalName",
                11 => service.is_externally_local = field.str()? == "Local",
                13 => service.publish_not_ready = field.bool()?,
                19 => service.families.extend(Family::named(field.str()?)),
                22 => service.is_internally_local = field.str()? == "Local",
                23 => {
                    let value = field.str()?;
                    let named = Distribution::FIELD_VALUES
                        .into_iter()
                        .find(|known| known.field_value() == value);
                    service.distribution = named.unwrap_or_default();
                }
                _ => {}
            }
        }
        for field in proto::fields(proto::message_at(message, 3)?) {
            let field = field?;
            service.is_marked |=
                field.number == 2 && field.pair()? == (names::FOLLOWS_POLICY, "True");
        }
        service.headless = cluster_ips.contains(&"None");
        if service.families.is_empty() && !service.external_name {
            service.families = families_of(&cluster_ips);
        }
        let mode = annotations
            .get(names::TOPOLOGY_AWARE_HINTS)
            .or(annotations.get(names::TOPOLOGY_MODE));
        if mode.is_some_and(|mode| matches!(&**mode, "Auto" | "auto")) {
            service.distribution = Distribution::Auto;
        }
        service.adopting = annotations.get(names::ADOPTING).is_some();
        service.takes_over = annotations.has(names::TAKE_OVER, "true");
        service.source = match (
            Selector::equal_to(&selector.into_iter().collect()),
            annotations.get(names::SELECTOR),
        ) {
            (Some(selector), _) => PodSource::Spec(selector),
            (None, Some(text)) => {
                Selector::parse(text).map_or_else(PodSource::Broken, PodSource::Annotation)
            }
            (None, None) => PodSource::None,
        };
        service.ports.shrink_to_fit();
        Ok(service)
    }
}

/// For a Service that was stored before `ipFamilies` existed. The API server fills that field in for a get or a list,
/// but not always for a watch event. A headless one gets IPv4, as it does from upstream's controller.
fn families_of(cluster_ips: &[&str]) -> Vec<Family> {
    let mut families: Vec<_> = cluster_ips
        .iter()
        .filter(|ip| !ip.is_empty())
        .map(|ip| {
            if ip.contains(':') {
                Family::V6
            } else {
                Family::V4
            }
        })
        .collect();
    // `clusterIP` is the first of `clusterIPs` as well.
    families.dedup();
    families
}

impl ServicePort {
    fn decode(message: &[u8]) -> Result<Self, Malformed> {
        let target = proto::message_at(message, 4)?;
        let number_at = |number| proto::find(target, number)?.map_or(Ok(0), |field| field.int32());
        Ok(Self {
            name: proto::string_at(message, 1)?.into(),
            protocol: proto::string_at(message, 2)?.into(),
            app_protocol: proto::find(message, 6)?
                .map(|field| field.str().map(Text::from))
                .transpose()?,
            target: match number_at(1)? {
                0 => TargetPort::Number(number_at(2)?),
                _ => TargetPort::Name(proto::string_at(target, 3)?.into()),
            },
        })
    }
}
