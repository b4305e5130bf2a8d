//! Where the objects live, and what the cluster says about its Service range.

use std::{net::IpAddr, sync::LazyLock};

use ipnet::IpNet;
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{ConfigMap, Endpoints, Service},
    discovery::v1::EndpointSlice,
    networking::v1::ServiceCIDR,
};
use trimtab_common::{Api, ApiError, Collection, Key};

use super::member;

/// The name of the Service, its Endpoints and its slice.
pub static KUBERNETES: LazyLock<Key> = LazyLock::new(|| Key::new("default", "kubernetes"));
/// The slice that carries the servers which upstream's list lacks.
pub static BRIDGE: LazyLock<Key> = LazyLock::new(|| Key::new("default", "kubernetes-trimtab"));
pub static AUTHENTICATION: LazyLock<Key> =
    LazyLock::new(|| Key::new("kube-system", "extension-apiserver-authentication"));

pub static SERVICES: LazyLock<Collection> =
    LazyLock::new(|| Collection::of::<Service>().within("default"));
pub static ENDPOINTS: LazyLock<Collection> =
    LazyLock::new(|| Collection::of::<Endpoints>().within("default"));
pub static SLICES: LazyLock<Collection> =
    LazyLock::new(|| Collection::of::<EndpointSlice>().within("default"));
pub static CONFIG_MAPS: LazyLock<Collection> =
    LazyLock::new(|| Collection::of::<ConfigMap>().within("kube-system"));

/// The instances' Leases in `namespace`.
pub fn member_leases(namespace: &str) -> Collection {
    Collection::of::<Lease>()
        .within(namespace)
        .labelled(member::LABEL)
}

pub fn cluster_ip(service: &Service) -> Option<IpAddr> {
    service.spec.as_ref()?.cluster_ip.as_ref()?.parse().ok()
}

/// The first address of the primary Service range; none where the cluster has no default ServiceCIDR.
pub async fn first_service_address(api: &Api) -> Result<Option<IpAddr>, ApiError> {
    let default = api
        .get::<ServiceCIDR>(&Collection::of::<ServiceCIDR>(), "kubernetes")
        .await?;
    let primary = default.and_then(|it| it.spec?.cidrs?.first()?.parse::<IpNet>().ok());
    Ok(primary.and_then(|range| range.hosts().find(|address| *address != range.network())))
}
