//! Cluster API's kinds, and the rules that the machine controllers and the safeguards share: which changes replace
//! Machines, what a held deployment may do, when a rollout has stalled, and how it goes back.
//!
//! Changes are sent as merge patches of what differs, so fields that these types lack survive.
#![expect(
    missing_docs,
    reason = "most items bear Cluster API's own names, and a field's doc comment becomes its description in a CRD"
)]

pub mod bounds;
mod cluster;
pub mod collections;
pub mod conditions;
mod deployment;
pub mod freshness;
pub mod history;
pub mod hold;
mod installed;
pub mod json;
mod machine;
pub mod metrics;
pub mod names;
pub mod owners;
pub mod problem;
pub mod progress;
pub mod rollback;
mod set;
pub mod template;
pub mod values;
pub mod writes;

pub use self::{cluster::*, deployment::*, installed::*, machine::*, set::*, values::Contract};
