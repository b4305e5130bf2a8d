//! A subset of an Endpoints, and its addresses.

use std::cmp::Ordering;

use trimtab_common::{
    Text, proto,
    proto::{Encoder, Malformed},
};

use super::{
    Port, Ports, Shared, Target,
    interning::{intern, non_empty},
    parts::PortLayout,
};

const PORT_LAYOUT: PortLayout = PortLayout {
    number: 2,
    protocol: 3,
};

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

impl Subset {
    /// Every address, and whether it is ready. The ready ones come first.
    pub fn addresses(&self) -> impl Iterator<Item = (&Address, bool)> {
        self.ready
            .iter()
            .map(|address| (address, true))
            .chain(self.unready.iter().map(|address| (address, false)))
    }

    pub(super) fn decode(message: &[u8], like: Option<&Self>) -> Result<Self, Malformed> {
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

    pub(super) fn encode(&self, ordered_ports: &[&Port], out: &mut Encoder) {
        for (address, ready) in self.addresses() {
            out.message(if ready { 1 } else { 2 }, |out| address.encode(out));
        }
        for port in ordered_ports {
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
