//! A v1 Endpoints object.

use std::{cmp::Ordering, sync::Arc};

use trimtab_common::{
    Key, Text,
    proto::{self, Encoder, Malformed},
};

use super::{
    Meta, Port, Ports, Shared, Target, Unknown, intern, non_empty, order::Order, parts::PortLayout,
};

const PORT_LAYOUT: PortLayout = PortLayout {
    number: 2,
    protocol: 3,
};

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
        fn by_ports(subsets: &[Subset]) -> Vec<&Subset> {
            let mut ordered: Vec<_> = subsets.iter().collect();
            ordered.sort_by_key(|&subset| &subset.ports);
            ordered
        }
        // No two subsets of a plan have the same ports.
        self.subsets == subsets || by_ports(&self.subsets) == by_ports(subsets)
    }

    /// Reads a `core/v1` Endpoints.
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
        let mut subsets = Vec::new();
        let mut unknown = Vec::new();
        for field in proto::fields(message) {
            let field = field?;
            match field.number {
                1 => {}
                2 => {
                    let like = earlier
                        .as_ref()
                        .and_then(|it| it.subsets.get(subsets.len()));
                    subsets.push(Subset::decode(field.bytes()?, like)?);
                }
                _ => unknown.extend(field.raw),
            }
        }
        subsets.shrink_to_fit();
        Ok(Self {
            meta,
            subsets,
            unknown: Unknown::new(unknown),
        })
    }

    /// The object, ready to send, with its ports in the order of Kubernetes 1.34.
    pub fn encode(&self) -> Vec<u8> {
        self.encode_in(Order::Md5)
    }

    /// The object, ready to send, with its ports in `order`.
    pub fn encode_in(&self, order: Order) -> Vec<u8> {
        Encoder::envelope("v1", "Endpoints", |out| {
            out.message(1, |out| self.meta.encode(out));
            for subset in &self.subsets {
                out.message(2, |out| subset.encode(order, out));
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

    fn decode(message: &[u8], like: Option<&Self>) -> Result<Self, Malformed> {
        let mut ready = Vec::new();
        let mut unready = Vec::new();
        let mut ports = Vec::new();
        for field in proto::fields(message) {
            let field = field?;
            match field.number {
                1 => Address::decode_onto(
                    &mut ready,
                    field.bytes()?,
                    like.map_or(&[], |it| &it.ready),
                )?,
                2 => Address::decode_onto(
                    &mut unready,
                    field.bytes()?,
                    like.map_or(&[], |it| &it.unready),
                )?,
                3 => ports.push(Port::decode(field.bytes()?, PORT_LAYOUT)?),
                _ => {}
            }
        }
        for list in [&mut ready, &mut unready] {
            list.sort_by(Address::order);
            list.shrink_to_fit();
        }
        Ok(Self {
            ports: ports.into_iter().collect(),
            ready,
            unready,
        })
    }

    fn encode(&self, order: Order, out: &mut Encoder) {
        for (address, ready) in self.addresses() {
            out.message(if ready { 1 } else { 2 }, |out| address.encode(out));
        }
        for port in order.ports(&self.ports) {
            out.message(3, |out| port.encode(PORT_LAYOUT, out));
        }
    }
}

impl Address {
    /// Upstream's order: by IP as text, then by the Pod's UID.
    pub fn order(&self, other: &Self) -> Ordering {
        self.ip
            .cmp(&other.ip)
            .then_with(|| self.uid().cmp(&other.uid()))
    }

    /// The UID of what it refers to.
    pub fn uid(&self) -> Option<&Text> {
        self.target.as_ref()?.uid.as_ref()
    }

    /// Adds an address to `list`, of which `earlier` is an earlier version.
    fn decode_onto(
        list: &mut Vec<Self>,
        message: &[u8],
        earlier: &[Self],
    ) -> Result<(), Malformed> {
        let mut ip = "";
        let mut hostname = None;
        let mut node = None;
        let mut target = None;
        for field in proto::fields(message) {
            let field = field?;
            match field.number {
                1 => ip = field.str()?,
                2 => target = Some(field.bytes()?),
                3 => hostname = non_empty(field.str()?),
                4 => node = Some(field.str()?),
                _ => {}
            }
        }
        // One change moves the others by a place at most.
        let mut near = earlier.iter().skip(list.len().saturating_sub(1)).take(3);
        let like = near.find(|it| it.ip == ip).or(list.last());
        list.push(Self {
            ip: intern(ip, like.map(|it| &it.ip)),
            hostname,
            node: node.map(|node| intern(node, like.and_then(|it| it.node.as_ref()))),
            target: target
                .map(|target| Target::decode(target, like.and_then(|it| it.target.as_ref())))
                .transpose()?,
        });
        Ok(())
    }

    fn encode(&self, out: &mut Encoder) {
        let Self {
            ip,
            hostname,
            node,
            target,
        } = self;
        out.str(1, ip);
        if let Some(target) = target {
            out.message(2, |out| target.encode(out));
        }
        out.optional(3, hostname.as_deref());
        out.optional(4, node.as_deref());
    }
}
