//! What the subcommands share, in kubectl's manner: how objects are named, and how results are printed.

mod leaders;
mod output;
mod target;

pub use self::{
    leaders::{Leaders, find_leases},
    output::{Outcome, Outcomes, Output},
    target::{Namespaces, ObjectName},
};
