//! What the Endpoints and the slice say now.

use k8s_openapi::api::{core::v1::Endpoints, discovery::v1::EndpointSlice};
use kube::ResourceExt;
use serde_json::Value;

use super::address::Addresses;

pub fn in_endpoints(endpoints: &Endpoints) -> Addresses {
    let addresses = endpoints
        .subsets
        .iter()
        .flatten()
        .flat_map(|subset| subset.addresses.iter().flatten());
    addresses
        .filter_map(|address| address.ip.parse().ok())
        .collect()
}

pub fn in_slice(slice: &EndpointSlice) -> Addresses {
    slice
        .endpoints
        .iter()
        .flatten()
        .flat_map(|endpoint| &endpoint.addresses)
        .filter_map(|address| address.parse().ok())
        .collect()
}

pub fn port(endpoints: &Endpoints) -> Option<u16> {
    endpoints
        .subsets
        .as_ref()?
        .first()?
        .ports
        .as_ref()?
        .first()?
        .port
        .try_into()
        .ok()
}

/// The field manager that last set the addresses. They are one atomic field, so there is one.
pub fn author(endpoints: &Endpoints) -> Option<&str> {
    let owns_subsets = |fields: &Value| fields.get("f:subsets").is_some();
    endpoints
        .managed_fields()
        .iter()
        .find(|entry| {
            entry
                .fields_v1
                .as_ref()
                .is_some_and(|it| owns_subsets(&it.0))
        })?
        .manager
        .as_deref()
}
