//! Leader election on a Lease, with upstream's timing.
//!
//! No clock of another host is trusted: a Lease has expired when *we* have seen it unchanged for its duration. A
//! leader stops writing at the renew deadline after it sent its last good renewal, before anyone may follow.

mod election;
mod elector;
mod leadership;
mod lease;
#[cfg(test)]
mod simulation;
mod state;

pub(crate) use self::{
    elector::{Elector, LEADER},
    leadership::Leadership,
    lease::LeaseObject,
    state::LeaderState,
};
