//! An EndpointSlice.

use std::sync::Arc;

use smallvec::SmallVec;
use trimtab_common::{
    Key, Text, proto,
    proto::{Encoder, Malformed},
};

use super::{
    Family, Labels, Meta, Port, Ports, Shared, Target, Unknown, interning::intern, names,
    parts::PortLayout,
};

const PORT_LAYOUT: PortLayout = PortLayout {
    number: 3,
    protocol: 2,
};

/// An EndpointSlice.
#[derive(Clone, Debug, Default, PartialEq)]
#[expect(missing_docs, reason = "Kubernetes' own fields")]
pub struct Slice {
    pub meta: Meta,
    /// None for the address type `FQDN`.
    pub family: Option<Family>,
    pub ports: Ports,
    pub endpoints: Vec<Endpoint>,
    pub unknown: Unknown,
}

/// One endpoint of a slice. Equality is derived, so it covers every field.
#[derive(Clone, Debug, Default, PartialEq)]
#[expect(missing_docs, reason = "Kubernetes' own fields")]
pub struct Endpoint {
    pub addresses: SmallVec<[Text; 1]>,
    pub conditions: Conditions,
    pub hostname: Option<Text>,
    pub node: Option<Text>,
    pub zone: Option<Text>,
    pub target: Option<Shared<Target>>,
    pub hints: Option<Shared<Hints>>,
    pub deprecated_topology: Option<Labels>,
    pub unknown: Unknown,
}

/// An endpoint's conditions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "Kubernetes' own fields")]
pub struct Conditions {
    pub ready: Option<bool>,
    pub serving: Option<bool>,
    pub terminating: Option<bool>,
}

/// Whom an endpoint should serve.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "Kubernetes' own fields")]
pub struct Hints {
    pub zones: Vec<Text>,
    pub nodes: Vec<Text>,
}

/// The managed-by values of the slices that Trimtab may touch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Manager {
    /// From the Pods of a `spec.selector`, under upstream's name.
    Pods,
    /// From an Endpoints, under upstream's name.
    Mirror,
    /// From the Pods of an annotated Service.
    Trimtab,
}

impl Manager {
    /// The label's value.
    pub fn label(self) -> &'static str {
        match self {
            Self::Pods => "endpointslice-controller.k8s.io",
            Self::Mirror => "endpointslicemirroring-controller.k8s.io",
            Self::Trimtab => names::TRIMTAB,
        }
    }
}

impl Slice {
    /// The Service that it belongs to.
    pub fn service(&self) -> Option<Key> {
        let name = self.meta.labels.get(names::SERVICE_NAME);
        Some(Key {
            namespace: self.meta.key.namespace.clone(),
            name: name.filter(|name| !name.is_empty())?.clone(),
        })
    }

    /// Who keeps it, if that is one of ours.
    pub fn manager(&self) -> Option<Manager> {
        let label = self.meta.labels.get(names::SLICE_MANAGED_BY)?;
        [Manager::Pods, Manager::Mirror, Manager::Trimtab]
            .into_iter()
            .find(|it| *label == it.label())
    }

    /// Both of those.
    pub fn kept_for(&self) -> Option<(Key, Manager)> {
        self.service().zip(self.manager())
    }

    /// Its `addressType`.
    pub fn address_type(&self) -> &'static str {
        self.family.map_or("FQDN", Family::name)
    }

    /// Reads a `discovery.k8s.io/v1` EndpointSlice.
    pub fn decode(message: &[u8]) -> Result<Self, Malformed> {
        Self::decode_beside(message, |_| None)
    }

    /// As [`Self::decode`], and quicker if `cached` finds an earlier version to share strings with.
    pub fn decode_beside(
        message: &[u8],
        cached: impl FnOnce(&Key) -> Option<Arc<Self>>,
    ) -> Result<Self, Malformed> {
        let meta = Meta::decode(proto::message_at(message, 1)?)?;
        let earlier = cached(&meta.key);
        let mut endpoints = Vec::new();
        let mut ports = Vec::new();
        let mut family = None;
        let mut unknown = Vec::new();
        for field in proto::fields(message) {
            let field = field?;
            match field.number {
                1 => {}
                2 => {
                    let like = earlier
                        .as_ref()
                        .and_then(|it| it.endpoints.get(endpoints.len()))
                        .or(endpoints.last());
                    endpoints.push(Endpoint::decode(field.bytes()?, like)?);
                }
                3 => ports.push(Port::decode(field.bytes()?, PORT_LAYOUT)?),
                4 => family = Family::named(field.str()?),
                _ => unknown.extend(field.raw),
            }
        }
        endpoints.shrink_to_fit();
        Ok(Self {
            meta,
            family,
            ports: ports.into_iter().collect(),
            endpoints,
            unknown: Unknown::new(unknown),
        })
    }

    /// The object, ready to send.
    pub fn encode(&self) -> Vec<u8> {
        Encoder::envelope("discovery.k8s.io/v1", "EndpointSlice", |out| {
            out.message(1, |out| self.meta.encode(out));
            for endpoint in &self.endpoints {
                out.message(2, |out| endpoint.encode(out));
            }
            for port in self.ports.iter() {
                out.message(3, |out| port.encode(PORT_LAYOUT, out));
            }
            out.str(4, self.address_type());
            self.unknown.encode(out);
        })
    }
}

impl Endpoint {
    /// Whether it takes traffic. As the API defines it, an unset condition means yes.
    pub fn is_ready(&self) -> bool {
        self.conditions.ready != Some(false)
    }

    fn decode(message: &[u8], like: Option<&Self>) -> Result<Self, Malformed> {
        let mut endpoint = Self::default();
        let mut topology = Vec::new();
        let mut unknown = Vec::new();
        for field in proto::fields(message) {
            let field = field?;
            match field.number {
                1 => endpoint.addresses.push(intern(
                    field.str()?,
                    like.and_then(|it| it.addresses.first()),
                )),
                2 => {
                    let flag = |number| {
                        proto::find(field.bytes()?, number)?
                            .map(|flag| flag.bool())
                            .transpose()
                    };
                    endpoint.conditions = Conditions {
                        ready: flag(1)?,
                        serving: flag(2)?,
                        terminating: flag(3)?,
                    };
                }
                3 => endpoint.hostname = Some(field.str()?.into()),
                4 => {
                    endpoint.target = Some(Target::decode(
                        field.bytes()?,
                        like.and_then(|it| it.target.as_ref()),
                    )?);
                }
                5 => topology.push(field.pair()?),
                6 => {
                    endpoint.node =
                        Some(intern(field.str()?, like.and_then(|it| it.node.as_ref())));
                }
                7 => {
                    endpoint.zone =
                        Some(intern(field.str()?, like.and_then(|it| it.zone.as_ref())));
                }
                8 => endpoint.hints = Some(Shared::new(Hints::decode(field.bytes()?)?)),
                _ => unknown.extend(field.raw),
            }
        }
        if !topology.is_empty() {
            endpoint.deprecated_topology = Some(topology.into_iter().collect());
        }
        endpoint.unknown = Unknown::new(unknown);
        Ok(endpoint)
    }

    fn encode(&self, out: &mut Encoder) {
        let Self {
            addresses,
            conditions,
            hostname,
            node,
            zone,
            target,
            hints,
            deprecated_topology,
            unknown,
        } = self;
        addresses.iter().for_each(|address| out.str(1, address));
        out.message(2, |out| {
            out.int(1, conditions.ready);
            out.int(2, conditions.serving);
            out.int(3, conditions.terminating);
        });
        out.optional(3, hostname.as_deref());
        if let Some(target) = target {
            out.message(4, |out| target.encode(out));
        }
        if let Some(topology) = deprecated_topology {
            topology.encode(5, out);
        }
        out.optional(6, node.as_deref());
        out.optional(7, zone.as_deref());
        if let Some(hints) = hints {
            out.message(8, |out| hints.encode(out));
        }
        unknown.encode(out);
    }
}

impl Hints {
    fn decode(message: &[u8]) -> Result<Self, Malformed> {
        let mut hints = Self::default();
        for field in proto::fields(message) {
            let field = field?;
            match field.number {
                1 => hints
                    .zones
                    .push(proto::string_at(field.bytes()?, 1)?.into()),
                2 => hints
                    .nodes
                    .push(proto::string_at(field.bytes()?, 1)?.into()),
                _ => {}
            }
        }
        Ok(hints)
    }

    fn encode(&self, out: &mut Encoder) {
        for (number, names) in [(1, &self.zones), (2, &self.nodes)] {
            for name in names {
                out.message(number, |out| out.str(1, name));
            }
        }
    }
}
