//! Leader election on a Lease, with upstream's timing.
//!
//! No clock of another host is trusted: a Lease has expired when *we* have seen it unchanged for its duration. A
//! leader stops writing at the renew deadline after it sent its last good renewal, before anyone may follow.
//! A controller may also have its standbys stand in for a leader that is late, which deposes nobody.

mod election;
mod elector;
mod leadership;
mod lease;
#[cfg(test)]
mod simulation;
mod standby;
mod state;

pub use self::leadership::Role;
pub(crate) use self::{
    election::Record,
    elector::{Elector, LEADER},
    leadership::Leadership,
    lease::{LeaseObject, record_of},
    standby::Standby,
    state::LeaderState,
};
