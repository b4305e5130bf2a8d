//! Clusters: how one is observed as a whole, and how a decision about it is enforced.
//!
//! Its version and its control plane are held by marks on the Cluster. Its deployments stay subjects of their own, with
//! the Cluster as their [`parents`].

mod change;
mod concurrency;
mod control_plane;
mod enforce;
mod observe;
mod parents;
pub mod requests;
pub mod reverts;
mod view;

pub use self::{enforce::enforce, observe::observe, parents::parents, view::View};
