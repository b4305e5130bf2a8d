//! RolloutPolicy: holds Cluster API's rollouts until they are approved, inside a window, and at their turn.
//!
//! ```text
//!    a Cluster or deployment ─observe─▶ Subject ─┐
//!                                RolloutPolicies ─┴─decide─▶ Decision ─enforce─▶ marks on it
//!                                                                                  │
//!                    Cluster API's manager ─▶ API server, with the admission policies ◀┘
//! ```
//!
//! Nothing is paused. The API server refuses what the marks do not admit, so a hold lasts while Trimtab is away.

mod commands;
mod controller;
mod model;
mod plan;

pub use self::{
    commands::{Guarded, GuardedCluster, Row, policy_statuses},
    controller::{Safeguards, Settings},
    model::policy::{PolicyStatus, policy_crd},
    plan::{
        fuzzing,
        subject::{Kind, SubjectKey},
    },
};
