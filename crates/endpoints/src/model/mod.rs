//! Compact records of the five kinds, decoded straight from protobuf.
//!
//! Repeated values are interned, so a Pod, its endpoint and its address share their strings, and
//! comparing two records compares pointers and allocates nothing.

mod endpoints;
mod ip;
mod labels;
mod meta;
pub mod names;
mod node;
mod openapi;
pub mod order;
mod parts;
mod pod;
mod selector;
mod service;
mod slice;

pub use endpoints::{Address, Endpoints, Subset};
/// A value that is stored once however often it occurs.
pub use internment::ArcIntern as Shared;
pub use ip::{BadIp, Family, parse_ip};
pub use labels::Labels;
pub use meta::{Meta, Owner, Unknown};
pub use node::Node;
pub use parts::{Port, Ports, Target};
pub use pod::{NamedPort, Pod};
pub use selector::{Requirement, Selector, SelectorError};
pub use service::{Distribution, PodSource, Service, ServicePort, TargetPort};
pub use slice::{Conditions, Endpoint, Hints, Manager, Slice};
use trimtab_common::Text;

/// Kubernetes' protobuf writes an unset string as an empty one.
fn non_empty(text: &str) -> Option<Text> {
    (!text.is_empty()).then(|| text.into())
}

/// `text`, interned. The lookup is most of what decoding costs, and is saved if `like` is that text already.
fn intern(text: &str, like: Option<&Text>) -> Text {
    like.filter(|like| **like == text)
        .cloned()
        .unwrap_or_else(|| text.into())
}
