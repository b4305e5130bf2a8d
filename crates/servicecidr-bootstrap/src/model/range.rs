//! What matters of a ServiceCIDR.

use std::sync::LazyLock;

use anyhow::bail;
use ipnet::IpNet;
use k8s_openapi::api::networking::v1::ServiceCIDR;
use trimtab_common::{Api, Collection, Key, conditions, conditions::Condition, watch::Source};

use super::{
    conditions::ConditionType,
    family::Family,
    spans::{Span, Spans},
};

pub static RANGES: LazyLock<Collection> = LazyLock::new(Collection::of::<ServiceCIDR>);

/// The name of the default ServiceCIDR.
pub const DEFAULT: &str = "kubernetes";

/// Upstream's, so that either controller can finish the other's work.
pub const FINALIZER: &str = "networking.k8s.io/service-cidr-finalizer";

/// On a block: the pool that added it. An owner reference would have it deleted with the pool.
pub const POOL_LABEL: &str = "trimtab.dev/pool";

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
        conditions::holds(&self.conditions, ConditionType::Ready.as_str())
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
