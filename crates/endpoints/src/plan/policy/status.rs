//! A policy's status.

use std::fmt;

use strum::IntoStaticStr;
use trimtab_common::conditions::Editor;

use crate::model::{
    policy::Policy,
    policy_resource::{BackendStatus, EndpointPolicyStatus},
};

pub const READY: &str = "Ready";

/// What a decision has to tell.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub generation: Option<i64>,
    pub active_backend: Option<String>,
    pub ready_endpoints: Option<usize>,
    pub backends: Vec<BackendStatus>,
    pub readiness: Readiness,
}

/// Each variant's name is a reason of the condition `Ready`.
#[derive(Clone, Debug, PartialEq, IntoStaticStr)]
pub enum Readiness {
    /// From the first backend, which is named.
    Serving(String),
    /// From a later one.
    FailedOver(String),
    /// These three list what is wrong with the backends.
    FailingOpen(Vec<String>),
    NoReadyEndpoints(Vec<String>),
    AddressNotAllowed(Vec<String>),
    Waiting {
        backend: String,
        problem: Option<String>,
    },
    WriteFailed(String),
    InvalidSpec(String),
    ServiceNotFound,
    ServiceHasSelector,
    ServiceIsExternalName,
}

impl Readiness {
    pub fn holds(&self) -> bool {
        matches!(self, Self::Serving(_) | Self::FailedOver(_))
    }

    pub fn reason(&self) -> &'static str {
        self.into()
    }

    /// Whether the policy's Leases and hosts are of any use.
    pub fn is_in_force(&self) -> bool {
        !matches!(
            self,
            Self::InvalidSpec(_)
                | Self::ServiceNotFound
                | Self::ServiceHasSelector
                | Self::ServiceIsExternalName
        )
    }

    /// Waiting is no fault of the whole policy: a backend that has one reports it.
    pub fn is_fault(&self) -> bool {
        !self.holds() && !matches!(self, Self::Waiting { .. })
    }
}

impl fmt::Display for Readiness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let with_causes = |f: &mut fmt::Formatter, summary: &str, causes: &[String]| {
            f.write_str(summary)?;
            causes.iter().try_for_each(|cause| write!(f, "; {cause}"))
        };
        match self {
            Self::Serving(backend) => write!(f, "backend {backend} takes the traffic"),
            Self::FailedOver(backend) => write!(f, "backend {backend} takes the traffic, in the place of a preferred one"),
            Self::FailingOpen(causes) => with_causes(f, "nothing is ready, so the last ready endpoints stay", causes),
            Self::NoReadyEndpoints(causes) | Self::AddressNotAllowed(causes) => with_causes(f, "no backend has a ready endpoint", causes),
            Self::Waiting { backend, problem } => {
                let summary = format!("the endpoints stay as they are until the Lease, lookups or checks of backend {backend} have answered");
                with_causes(f, &summary, problem.as_slice())
            }
            Self::WriteFailed(why) => write!(f, "cannot write the Service's slices: {why}"),
            Self::InvalidSpec(why) => write!(f, "{why}; the endpoints stay as they are"),
            Self::ServiceNotFound => f.write_str("there is no Service of this name"),
            Self::ServiceHasSelector => f.write_str("the Service has spec.selector, and is left alone: remove that, or run `trimtab-endpoints adopt`"),
            Self::ServiceIsExternalName => f.write_str("the Service is an ExternalName, which has no endpoints"),
        }
    }
}

impl Report {
    /// Where the endpoints stay as they are, so does what the status says of them.
    pub fn without_choice(policy: &Policy, readiness: Readiness) -> Self {
        let last = match readiness {
            Readiness::ServiceNotFound
            | Readiness::ServiceHasSelector
            | Readiness::ServiceIsExternalName => &EndpointPolicyStatus::default(),
            _ => &policy.status,
        };
        Self {
            generation: policy.generation,
            active_backend: last.active_backend.clone(),
            ready_endpoints: last.ready_endpoints.and_then(|count| count.try_into().ok()),
            backends: last.backends.clone(),
            readiness,
        }
    }

    /// The status that takes the place of `old`.
    pub fn status(&self, old: &EndpointPolicyStatus, now: jiff::Timestamp) -> EndpointPolicyStatus {
        let mut conditions = old.conditions.clone();
        let readiness = &self.readiness;
        Editor::new(&mut conditions, self.generation, now).set(
            READY,
            readiness.holds(),
            readiness.reason(),
            &readiness.to_string(),
        );
        EndpointPolicyStatus {
            observed_generation: self.generation,
            active_backend: self.active_backend.clone(),
            ready_endpoints: self.ready_endpoints.and_then(|count| count.try_into().ok()),
            backends: self.backends.clone(),
            conditions,
        }
    }
}
