//! Compact records of each kind. The five that every Service needs are decoded straight from protobuf.
//!
//! Repeated values are interned, so a Pod, its endpoint and its address share their strings, and
//! comparing two records compares pointers and allocates nothing.

pub(crate) mod check;
mod cluster;
pub(crate) mod collections;
mod endpoints;
mod health;
pub(crate) mod in_use;
mod interning;
mod ip;
mod labels;
pub(crate) mod last_policy;
pub(crate) mod lease;
mod meta;
pub mod names;
mod node;
mod openapi;
pub mod order;
mod parts;
mod pod;
mod pod_index;
pub(crate) mod policy;
pub(crate) mod policy_resource;
pub(crate) mod policy_status;
mod policy_store;
mod ranges;
pub(crate) mod routing;
mod selector;
pub(crate) mod selector_fault;
mod service;
pub(crate) mod silent_nodes;
mod slice;
mod subset;

/// A value that is stored once however often it occurs.
pub use internment::ArcIntern as Shared;

pub use self::{
    cluster::{Capacity, Cluster},
    endpoints::Endpoints,
    health::{NodeFault, PodHealth},
    ip::{BadIp, Family, parse_ip},
    labels::Labels,
    meta::{Meta, Owner, Unknown},
    node::Node,
    parts::{Port, Ports, Target},
    pod::{NamedPort, Pod},
    selector::{Requirement, Selector, SelectorError},
    service::{Distribution, PodSource, Service, ServicePort, TargetPort},
    slice::{Conditions, Endpoint, Hints, Manager, Slice},
    subset::{Address, Subset},
};
