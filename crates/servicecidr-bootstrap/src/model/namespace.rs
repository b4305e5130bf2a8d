//! The system namespaces.

use std::sync::LazyLock;

use k8s_openapi::api::core::v1::Namespace;
use trimtab_common::Collection;

pub static NAMESPACES: LazyLock<Collection> = LazyLock::new(Collection::of::<Namespace>);

pub const SYSTEM_NAMESPACES: [&str; 4] =
    ["default", "kube-system", "kube-public", "kube-node-lease"];
