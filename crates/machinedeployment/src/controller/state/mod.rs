//! The management cluster as observed, and how its objects are found.

mod caches;
mod index;
mod kind;
pub mod provider;
pub mod resource;
pub mod workload;

pub use self::{
    caches::{BATCH_PERIOD, State},
    index::{IndexKey, children, cluster_of, orphans, parent, sorted},
    kind::Kind,
};
