//! What RolloutPolicies promise, whichever controllers run the Machines. Both suites include this folder.

mod accidents;
mod fleet;
mod gates;
mod life;
mod safety;

pub use self::{accidents::*, fleet::*, gates::*, life::*, safety::*};
