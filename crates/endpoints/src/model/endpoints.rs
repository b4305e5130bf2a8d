//! A v1 Endpoints object.

use std::cmp::Ordering;

use trimtab_common::{
    Text,
    proto::{self, Encoder, Malformed},
};

use super::{Meta, Port, Ports, Shared, Target, Unknown, non_empty, parts::PortLayout};

const PORT_LAYOUT: PortLayout = PortLayout { number: 2, protocol: 3 };

/// An Endpoints object.
#[derive(Clone, Debug, Default, PartialEq)]
#[expect(missing_docs, reason = "Kubernetes' own fields")]
pub struct Endpoints {
    pub meta: Meta,
    pub subsets: Vec<Subset>,
    pub unknown: Unknown,
}

/// Addresses that share ports. Both lists are kept in [`Address::order`], however they were stored.
#[derive(Clone, Debug, Default, PartialEq)]
#[expect(missing_docs, reason = "Kubernetes' own fields")]
pub struct Subset {
    pub ports: Ports,
    pub ready: Vec<Address>,
    pub unready: Vec<Address>,
}

/// One address of a subset.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "Kubernetes' own fields")]
pub struct Address {
    pub ip: Text,
    pub hostname: Option<Text>,
    pub node: Option<Text>,
    pub target: Option<Shared<Target>>,
}

impl Endpoints {
    /// Whether it has exactly these subsets, in any order.
    pub fn has_subsets(&self, subsets: &[Subset]) -> bool {
        let within = |some: &[Subset], others: &[Subset]| some.iter().all(|subset| others.contains(subset));
        self.subsets == subsets
            || (self.subsets.len() == subsets.len()
                && within(subsets, &self.subsets)
                && within(&self.subsets, subsets))
    }

    /// Reads a `core/v1` Endpoints.
    pub fn decode(message: &[u8]) -> Result<Self, Malformed> {
        let (mut subsets, mut unknown) = (Vec::new(), Vec::new());
        for field in proto::fields(message) {
            let field = field?;
            match field.number {
                1 => {}
                2 => subsets.push(Subset::decode(field.bytes()?)?),
                _ => unknown.extend(field.raw),
            }
        }
        subsets.shrink_to_fit();
        Ok(Self {
            meta: Meta::decode(proto::message_at(message, 1)?)?,
            subsets,
            unknown: Unknown::new(unknown),
        })
    }

    /// The object, ready to send, with its ports and subsets in upstream's order.
    pub fn encode(&self) -> Vec<u8> {
        Encoder::envelope("v1", "Endpoints", |out| {
            out.message(1, |out| self.meta.encode(out));
            for subset in &self.subsets {
                out.message(2, |out| subset.encode(out));
            }
            self.unknown.encode(out);
        })
    }
}

impl Subset {
    /// Every address, and whether it is ready. The ready ones come first.
    pub fn addresses(&self) -> impl Iterator<Item = (&Address, bool)> {
        self.ready
            .iter()
            .map(|address| (address, true))
            .chain(self.unready.iter().map(|address| (address, false)))
    }

    fn decode(message: &[u8]) -> Result<Self, Malformed> {
        let (mut ready, mut unready, mut ports) = (Vec::new(), Vec::new(), Vec::new());
        for field in proto::fields(message) {
            let field = field?;
            match field.number {
                1 => ready.push(Address::decode(field.bytes()?, ready.last())?),
                2 => unready.push(Address::decode(field.bytes()?, unready.last())?),
                3 => ports.push(Port::decode(field.bytes()?, PORT_LAYOUT)?),
                _ => {}
            }
        }
        for list in [&mut ready, &mut unready] {
            list.sort_by(Address::order);
            list.shrink_to_fit();
        }
        Ok(Self { ports: ports.into_iter().collect(), ready, unready })
    }

    fn encode(&self, out: &mut Encoder) {
        for (address, ready) in self.addresses() {
            out.message(if ready { 1 } else { 2 }, |out| address.encode(out));
        }
        for port in super::order::ports(&self.ports) {
            out.message(3, |out| port.encode(PORT_LAYOUT, out));
        }
    }
}

impl Address {
    /// Upstream's order: by IP as text, then by the Pod's UID.
    pub fn order(&self, other: &Self) -> Ordering {
        self.ip.cmp(&other.ip).then_with(|| self.uid().cmp(&other.uid()))
    }

    /// The UID of what it refers to.
    pub fn uid(&self) -> Option<&Text> {
        self.target.as_ref()?.uid.as_ref()
    }

    fn decode(message: &[u8], before: Option<&Self>) -> Result<Self, Malformed> {
        let (mut ip, mut hostname, mut node, mut target) = ("", None, None, None);
        for field in proto::fields(message) {
            let field = field?;
            match field.number {
                1 => ip = field.str()?,
                2 => target = Some(Target::decode(field.bytes()?, before.and_then(|it| it.target.as_ref()))?),
                3 => hostname = non_empty(field.str()?),
                4 => node = Some(field.str()?.into()),
                _ => {}
            }
        }
        Ok(Self { ip: ip.into(), hostname, node, target })
    }

    fn encode(&self, out: &mut Encoder) {
        let Self { ip, hostname, node, target } = self;
        out.str(1, ip);
        if let Some(target) = target {
            out.message(2, |out| target.encode(out));
        }
        out.optional(3, hostname.as_deref());
        out.optional(4, node.as_deref());
    }
}
