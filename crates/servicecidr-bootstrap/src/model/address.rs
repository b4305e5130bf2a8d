//! IPAddresses, one and all.

use std::{collections::BTreeMap, net::IpAddr};

use k8s_openapi::api::networking::v1::IPAddress;
use trimtab_common::{
    Api, Collection, proto,
    proto::Malformed,
    watch::{Event, Source},
};

use super::{family::Family, spans::Span};

/// An IPAddress.
#[derive(Clone, Copy, Debug)]
pub struct Address {
    pub ip: IpAddr,
    /// It is a Service's, and so holds up the deletion of its range.
    pub allocated: bool,
}

impl Address {
    pub fn source() -> Source<Self> {
        Source::protobuf(Collection::of::<IPAddress>(), |message| {
            let mut ip = None;
            let mut allocated = false;
            for field in proto::fields(proto::message_at(message, 1)?) {
                let field = field?;
                match field.number {
                    1 => ip = field.str()?.parse().ok(),
                    11 => {
                        allocated |= field.pair()?
                            == ("ipaddress.kubernetes.io/managed-by", "ipallocator.k8s.io");
                    }
                    _ => {}
                }
            }
            Ok(Self {
                ip: ip.ok_or(Malformed("the name is not an IP address"))?,
                allocated,
            })
        })
    }
}

/// Every IPAddress, in order, so that the cost of a question follows the addresses in use and never the
/// size of a range. An address is its own key, which makes this a tenth the size of a `Cache`.
#[derive(Default)]
pub struct Addresses {
    /// Whether each is allocated, and the list that last mentioned it.
    families: [BTreeMap<u128, (bool, u32)>; 2],
    listing: u32,
}

impl Addresses {
    pub async fn read(api: &Api) -> Result<Self, trimtab_common::ApiError> {
        let mut addresses = Self::default();
        Address::source()
            .list(api, |event| addresses.apply(&event))
            .await
            .map(|()| addresses)
    }

    pub fn is_empty(&self) -> bool {
        Family::BOTH
            .into_iter()
            .all(|family| self.within(family, Span::ALL).next().is_none())
    }

    pub fn apply(&mut self, event: &Event<Address>) {
        let place = |address: &Address| (Family::of(address.ip) as usize, Span::number(address.ip));
        match event {
            Event::Init => self.listing = self.listing.wrapping_add(1),
            Event::Apply(it) | Event::InitApply(it) => {
                _ = self.families[place(it).0].insert(place(it).1, (it.allocated, self.listing));
            }
            Event::Delete(it) => _ = self.families[place(it).0].remove(&place(it).1),
            Event::InitDone => self
                .families
                .iter_mut()
                .for_each(|family| family.retain(|_, (_, listing)| *listing == self.listing)),
        }
    }

    /// The addresses within `span`, and whether each is a Service's.
    pub fn within(&self, family: Family, span: Span) -> impl Iterator<Item = (u128, bool)> {
        self.families[family as usize]
            .range(span.first..=span.last)
            .map(|(number, (allocated, _))| (*number, *allocated))
    }
}
