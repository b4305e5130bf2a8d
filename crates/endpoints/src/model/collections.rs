//! Where each record comes from.

use std::sync::LazyLock;

use k8s_openapi::api::{coordination::v1::Lease, core::v1 as core, discovery::v1::EndpointSlice};
use trimtab_common::Collection;

use super::policy_resource::EndpointPolicy;

pub static SERVICES: LazyLock<Collection> = LazyLock::new(Collection::of::<core::Service>);
pub static PODS: LazyLock<Collection> = LazyLock::new(Collection::of::<core::Pod>);
pub static NODES: LazyLock<Collection> = LazyLock::new(Collection::of::<core::Node>);
pub static ENDPOINTS: LazyLock<Collection> = LazyLock::new(Collection::of::<core::Endpoints>);
pub static SLICES: LazyLock<Collection> = LazyLock::new(Collection::of::<EndpointSlice>);
pub static LEASES: LazyLock<Collection> = LazyLock::new(Collection::of::<Lease>);
pub static POLICIES: LazyLock<Collection> = LazyLock::new(Collection::of::<EndpointPolicy>);
