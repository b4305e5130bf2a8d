//! The default ServiceCIDR and the system namespaces.

use std::{collections::BTreeSet, time::Duration};

use ipnet::IpNet;
use serde_json::json;
use trimtab_common::{Write, write::Body};

use super::usage::Usage;
use crate::model::{
    Addresses, DEFAULT, FINALIZER, Family, POOL_LABEL, RANGES, Range, namespace::SYSTEM_NAMESPACES,
};

/// An API server looks for the default every 10 s, and creates it from its own flag.
const API_SERVER_GRACE: Duration = Duration::from_secs(25);

/// What is known of a default ServiceCIDR that is missing.
pub struct Absence {
    /// There has been a default: we saw it, or other ranges or addresses exist.
    pub was_deleted: bool,
    /// How long an answering API server has been without it.
    pub lasted: Duration,
}

impl Absence {
    /// A default may have been deleted in order to move it, and then our flag may be the old one.
    pub fn may_create(&self) -> bool {
        !self.was_deleted || self.lasted >= API_SERVER_GRACE
    }
}

/// Creates a ServiceCIDR. A pool's block has its finalizer from the start, so that it is never unprotected.
pub fn create_range(name: &str, cidrs: &[IpNet], pool: Option<&str>, reason: String) -> Write {
    let mut range = json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "ServiceCIDR",
        "metadata": { "name": name },
        "spec": { "cidrs": cidrs.iter().map(ToString::to_string).collect::<Vec<_>>() },
    });
    if let Some(pool) = pool {
        range["metadata"] =
            json!({ "name": name, "labels": { POOL_LABEL: pool }, "finalizers": [FINALIZER] });
    }
    Write::create(
        &RANGES,
        &trimtab_common::Key::global(name),
        Body::Json(range),
        reason,
    )
}

/// The warning for a default whose ranges, or their order, are not the flag's.
pub fn mismatch(stored: &[IpNet], flag: &[IpNet]) -> Option<String> {
    let list = |cidrs: &[IpNet]| {
        cidrs
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>()
            .join(",")
    };
    let way_out = if flag.starts_with(stored) {
        "Give the API servers the same flag, and they add the second family"
    } else {
        "Either set the flag to the stored value, or move the cluster: add a ServiceCIDR for the new range, recreate the \
         Services in it, restart the API servers with the new flag, and delete this ServiceCIDR and the Service default/kubernetes"
    };
    if stored == flag {
        return None;
    }
    let stored = list(stored);
    let flag = list(flag);
    Some(format!(
        "--service-cluster-ip-range is {flag}, but the ServiceCIDR {DEFAULT} has {stored}, and is left as it is. {way_out}"
    ))
}

/// What is still to be done, if anything.
pub fn unfinished(ranges: &[&Range], namespaces: &BTreeSet<String>) -> Option<String> {
    let default = ranges.iter().find(|range| range.name == DEFAULT);
    match default {
        _ if let Some(missing) = SYSTEM_NAMESPACES
            .iter()
            .find(|name| !namespaces.contains(**name)) =>
        {
            Some(format!("the namespace {missing} is missing"))
        }
        None => Some(format!("the ServiceCIDR {DEFAULT} is missing")),
        // Its deletion can take months, and a cluster that has moved to other ranges works meanwhile.
        Some(default) if default.deleted.is_some() => {
            if ranges.iter().any(|range| range.is_live()) {
                return None;
            }
            Some(format!(
                "the ServiceCIDR {DEFAULT} is being deleted, and no other is live"
            ))
        }
        Some(default) if default.ready() == Some(true) => None,
        Some(_) => Some(format!("the ServiceCIDR {DEFAULT} is not Ready")),
    }
}

/// Why a Service of the primary family would be refused, if it would.
pub fn no_room(ranges: &[&Range], addresses: &Addresses) -> Option<String> {
    let family = Family::of(
        ranges
            .iter()
            .find(|range| range.name == DEFAULT)?
            .cidrs
            .first()?
            .addr(),
    );
    let usage = Usage::of_family(ranges, addresses, family);
    if !usage.reaches(100) {
        return None;
    }
    Some(format!(
        "all {} {family} Service addresses are in use",
        usage.size
    ))
}
