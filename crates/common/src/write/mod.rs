//! The only way by which a plan changes a cluster: conditional, behind the leader guard, counted and logged.

pub(crate) mod futility;
mod request;
mod writer;

pub(crate) use self::{request::revision_in, writer::WRITES};
pub use self::{
    request::{Body, Write},
    writer::Writer,
};
