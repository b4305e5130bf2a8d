//! Cluster API's real programs, as plain processes on a lab control plane. They must be in the folder that
//! `TRIMTAB_TEST_CAPI` names, each with its rendered manifests beside it, and they run only in a private network.

mod management;
mod workload;

pub use management::{Management, Program, find, folder};
pub use workload::*;
