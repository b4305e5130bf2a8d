//! The records as k8s-openapi's types.
//!
//! Every struct literal here names every field. When k8s-openapi gains one this stops compiling, until
//! the record, and with it the derived comparison, has the field too.

use k8s_openapi::{
    api::{core::v1 as core, discovery::v1 as discovery},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};
use trimtab_common::Text;

use super::{Address, Endpoint, Endpoints, Hints, Labels, Meta, Slice, Subset, Target};

fn owned(text: Option<&Text>) -> Option<String> {
    text.map(ToString::to_string)
}

fn list<'a, T: 'a, U>(
    items: impl IntoIterator<Item = &'a T>,
    convert: impl Fn(&'a T) -> U,
) -> Option<Vec<U>> {
    Some(items.into_iter().map(convert).collect::<Vec<_>>()).filter(|items| !items.is_empty())
}

impl From<&Meta> for ObjectMeta {
    /// Only the metadata that the controllers set.
    fn from(meta: &Meta) -> Self {
        Self {
            namespace: Some(meta.key.namespace.to_string()),
            name: Some(meta.key.name.to_string()),
            generate_name: owned(meta.name_prefix.as_ref()),
            labels: meta.labels.to_map(),
            annotations: meta.annotations.to_map(),
            owner_references: list(&meta.owners, |owner| OwnerReference {
                api_version: owner.api_version.to_string(),
                kind: owner.kind.to_string(),
                name: owner.name.to_string(),
                uid: owner.uid.to_string(),
                controller: owner.controller,
                block_owner_deletion: owner.block_deletion,
            }),
            ..Self::default()
        }
    }
}

impl From<&Target> for core::ObjectReference {
    fn from(target: &Target) -> Self {
        Self {
            api_version: owned(target.api_version.as_ref()),
            kind: owned(target.kind.as_ref()),
            namespace: owned(target.namespace.as_ref()),
            name: owned(target.name.as_ref()),
            uid: owned(target.uid.as_ref()),
            field_path: owned(target.field_path.as_ref()),
            resource_version: None,
        }
    }
}

impl From<&Slice> for discovery::EndpointSlice {
    fn from(slice: &Slice) -> Self {
        Self {
            metadata: (&slice.meta).into(),
            address_type: slice.address_type().to_owned(),
            endpoints: list(&slice.endpoints, Into::into),
            ports: list(slice.ports.iter(), |port| discovery::EndpointPort {
                name: Some(port.name.to_string()),
                port: port.number,
                protocol: Some(port.protocol.to_string()),
                app_protocol: owned(port.app_protocol.as_ref()),
            }),
        }
    }
}

impl From<&Endpoint> for discovery::Endpoint {
    fn from(endpoint: &Endpoint) -> Self {
        Self {
            addresses: endpoint.addresses.iter().map(ToString::to_string).collect(),
            conditions: Some(discovery::EndpointConditions {
                ready: endpoint.conditions.ready,
                serving: endpoint.conditions.serving,
                terminating: endpoint.conditions.terminating,
            }),
            hostname: owned(endpoint.hostname.as_ref()),
            node_name: owned(endpoint.node.as_ref()),
            zone: owned(endpoint.zone.as_ref()),
            target_ref: endpoint.target.as_deref().map(Into::into),
            hints: endpoint.hints.as_deref().map(Into::into),
            deprecated_topology: endpoint
                .deprecated_topology
                .as_ref()
                .and_then(Labels::to_map),
        }
    }
}

impl From<&Hints> for discovery::EndpointHints {
    fn from(hints: &Hints) -> Self {
        Self {
            for_zones: list(&hints.zones, |name| discovery::ForZone {
                name: name.to_string(),
            }),
            for_nodes: list(&hints.nodes, |name| discovery::ForNode {
                name: name.to_string(),
            }),
        }
    }
}

impl From<&Endpoints> for core::Endpoints {
    fn from(endpoints: &Endpoints) -> Self {
        Self {
            metadata: (&endpoints.meta).into(),
            subsets: list(&endpoints.subsets, Into::into),
        }
    }
}

impl From<&Subset> for core::EndpointSubset {
    fn from(subset: &Subset) -> Self {
        Self {
            addresses: list(&subset.ready, Into::into),
            not_ready_addresses: list(&subset.unready, Into::into),
            ports: list(subset.ports.iter(), |port| core::EndpointPort {
                name: Some(port.name.to_string()).filter(|name| !name.is_empty()),
                port: port.number.unwrap_or(0),
                protocol: Some(port.protocol.to_string()),
                app_protocol: owned(port.app_protocol.as_ref()),
            }),
        }
    }
}

impl From<&Address> for core::EndpointAddress {
    fn from(address: &Address) -> Self {
        Self {
            ip: address.ip.to_string(),
            hostname: owned(address.hostname.as_ref()),
            node_name: owned(address.node.as_ref()),
            target_ref: address.target.as_deref().map(Into::into),
        }
    }
}
