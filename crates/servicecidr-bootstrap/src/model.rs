//! What matters of ServiceCIDRs, IPAddresses and Nodes.

use std::{collections::BTreeMap, fmt, net::IpAddr, sync::LazyLock};

use anyhow::bail;
use ipnet::IpNet;
use k8s_openapi::api::networking::v1::{IPAddress, ServiceCIDR};
use trimtab_common::{
    Api, Collection, Key,
    conditions::{self, Condition},
    proto::{self, Malformed},
    watch::{Event, Source},
};

use crate::plan::spans::{Span, Spans};

pub static RANGES: LazyLock<Collection> = LazyLock::new(Collection::of::<ServiceCIDR>);
pub static POOLS: LazyLock<Collection> = LazyLock::new(Collection::of::<crate::ServiceCIDRPool>);

/// The name of the default ServiceCIDR.
pub const DEFAULT: &str = "kubernetes";
/// Upstream's, so that either controller can finish the other's work.
pub const FINALIZER: &str = "networking.k8s.io/service-cidr-finalizer";
/// On a block: the pool that added it. An owner reference would have it deleted with the pool.
pub const POOL_LABEL: &str = "trimtab.dev/pool";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub const BOTH: [Self; 2] = [Self::V4, Self::V6];

    pub fn of(ip: IpAddr) -> Self {
        if ip.is_ipv4() { Self::V4 } else { Self::V6 }
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::V4 { "IPv4" } else { "IPv6" })
    }
}

/// Parses a range for Services, or says which rule it breaks.
pub fn parse_range(text: &str) -> Result<IpNet, String> {
    let text = text.trim();
    // The address goes through the standard parser, which refuses leading zeros: they read as octal elsewhere.
    let parsed = text
        .split_once('/')
        .and_then(|(ip, length)| IpNet::new(ip.parse().ok()?, length.parse().ok()?).ok());
    match parsed {
        None => Err(format!("{text:?} is not a range such as 10.96.0.0/16")),
        Some(range) if range.addr().to_canonical() != range.addr() => {
            Err(format!("{text} is IPv4 in disguise: write it as IPv4"))
        }
        Some(range) if range != range.trunc() => Err(format!(
            "{text} has host bits set: did you mean {}?",
            range.trunc()
        )),
        Some(range) if Span::usable(range).is_none() => {
            Err(format!("{text} has no address for a Service"))
        }
        Some(range) => Ok(range),
    }
}

/// Fails, naming the version needed, on a cluster without the API.
pub async fn check_served(api: &Api) -> anyhow::Result<()> {
    if api
        .list::<serde::de::IgnoredAny>(&RANGES.named(DEFAULT))
        .await
        .is_err_and(|error| error.is_not_found())
    {
        bail!(
            "this cluster does not serve ServiceCIDRs in networking.k8s.io/v1: Kubernetes 1.33 or later is needed"
        );
    }
    Ok(())
}

/// A ServiceCIDR.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Range {
    pub name: String,
    pub uid: String,
    pub revision: String,
    pub cidrs: Vec<IpNet>,
    pub pool: Option<String>,
    pub finalizers: Vec<String>,
    pub deleted: Option<jiff::Timestamp>,
    pub conditions: Vec<Condition>,
}

impl From<ServiceCIDR> for Range {
    fn from(object: ServiceCIDR) -> Self {
        let meta = object.metadata;
        Self {
            name: meta.name.unwrap_or_default(),
            uid: meta.uid.unwrap_or_default(),
            revision: meta.resource_version.unwrap_or_default(),
            cidrs: object
                .spec
                .into_iter()
                .filter_map(|spec| spec.cidrs)
                .flatten()
                .filter_map(|cidr| cidr.parse().ok())
                .collect(),
            pool: meta.labels.and_then(|mut labels| labels.remove(POOL_LABEL)),
            finalizers: meta.finalizers.unwrap_or_default(),
            deleted: meta.deletion_timestamp.map(|time| time.0),
            conditions: object
                .status
                .and_then(|status| status.conditions)
                .unwrap_or_default(),
        }
    }
}

impl Range {
    pub fn source() -> Source<Self> {
        Source::json::<ServiceCIDR>(RANGES.clone(), Self::from)
    }

    pub fn key(&self) -> Key {
        Key::global(&self.name)
    }

    pub fn ready(&self) -> Option<bool> {
        conditions::holds(&self.conditions, "Ready")
    }

    /// Whether the API server hands out its addresses, which it does without waiting for a status.
    pub fn is_live(&self) -> bool {
        self.deleted.is_none() && self.ready() != Some(false)
    }

    pub fn has_finalizer(&self) -> bool {
        self.finalizers
            .iter()
            .any(|finalizer| finalizer == FINALIZER)
    }

    pub fn cidr(&self, family: Family) -> Option<IpNet> {
        self.cidrs
            .iter()
            .copied()
            .find(|cidr| Family::of(cidr.addr()) == family)
    }
}

/// The addresses of `family` that `ranges` can hand out, each once.
pub fn usable<'a>(ranges: impl IntoIterator<Item = &'a Range>, family: Family) -> Spans {
    ranges
        .into_iter()
        .filter_map(|range| Span::usable(range.cidr(family)?))
        .collect()
}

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
        let everything = Span {
            first: 0,
            last: u128::MAX,
        };
        Family::BOTH
            .into_iter()
            .all(|family| self.within(family, everything).next().is_none())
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

/// What a block must keep clear of on one Node.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub key: Key,
    /// Its addresses and its Pod ranges.
    pub occupied: Vec<IpNet>,
}

impl Node {
    pub fn source() -> Source<Self> {
        Source::protobuf(
            Collection::of::<k8s_openapi::api::core::v1::Node>(),
            |message| {
                let mut occupied = Vec::new();
                for field in proto::fields(proto::message_at(message, 2)?) {
                    let field = field?;
                    if matches!(field.number, 1 | 7) {
                        occupied.extend(field.str()?.parse::<IpNet>());
                    }
                }
                for field in proto::fields(proto::message_at(message, 3)?) {
                    let field = field?;
                    if field.number == 5 {
                        occupied.extend(
                            field
                                .pair()?
                                .1
                                .parse()
                                .map(|ip: IpAddr| IpNet::from(ip.to_canonical())),
                        );
                    }
                }
                Ok(Self {
                    key: Key::global(proto::string_at(proto::message_at(message, 1)?, 1)?),
                    occupied,
                })
            },
        )
    }
}
