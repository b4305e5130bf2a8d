//! The objects, and how each is read.

mod address;
pub mod conditions;
mod family;
pub mod fuzzing;
pub mod namespace;
mod node;
mod pool;
mod range;
pub mod spans;

pub use self::{
    address::{Address, Addresses},
    family::Family,
    node::Node,
    pool::{POOLS, ServiceCIDRPool, ServiceCIDRPoolSpec, ServiceCIDRPoolStatus},
    range::{DEFAULT, FINALIZER, POOL_LABEL, RANGES, Range, check_served, parse_range, usable},
};
