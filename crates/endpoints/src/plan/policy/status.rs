//! A policy's status.

use std::fmt;

use strum::IntoStaticStr;
use trimtab_common::{conditions::Editor, text::one_line};

use crate::model::{
    names,
    policy::{ACTIVATED, READY},
    policy_status::{BackendStatus, EndpointPolicyStatus},
    routing::Routing,
};

/// What a decision has to tell.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub generation: Option<i64>,
    pub active_backend: Option<String>,
    pub active_pod: Option<String>,
    pub ready_endpoints: Option<usize>,
    pub backends: Vec<BackendStatus>,
    /// Of the present spec.
    pub readiness: Readiness,
    pub effect: Effect,
}

/// What the policy does to its Service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// The Service cannot have a policy.
    None,
    /// The policy has never been Ready.
    NotYet,
    InForce,
    /// An earlier spec is in force.
    LastGood,
    /// No good spec is known, so endpoints are only withdrawn.
    Remainder,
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
    /// A spec on trial would begin on a fallback, perhaps for a mistake in a preferred backend.
    WouldFailOver {
        backend: String,
        problems: Vec<String>,
    },
    /// The last choice stands, and this keeps it from being verified.
    Unverified(String),
    ServiceConflict(String),
    EndpointsNotOurs,
    ForeignSlice {
        name: String,
        is_mirror: bool,
    },
    WriteFailed(String),
    InvalidSpec(String),
    ServiceNotFound,
    ServiceHasSelector,
    ServiceIsExternalName,
    ServiceIsReserved,
}

impl Readiness {
    pub fn holds(&self) -> bool {
        matches!(self, Self::Serving(_) | Self::FailedOver(_))
    }

    pub fn reason(&self) -> &'static str {
        self.into()
    }

    /// Waiting is no fault of the whole policy: a backend that has one reports it. A mirrored slice is about to go.
    pub fn is_fault(&self) -> bool {
        !self.holds()
            && !matches!(
                self,
                Self::Waiting { .. }
                    | Self::ForeignSlice {
                        is_mirror: true,
                        ..
                    }
            )
    }
}

/// What is said of a Service whose policy is in force, but has been deleted.
pub fn missing_policy() -> String {
    format!(
        "the EndpointPolicy is gone, and its last good spec stays in force. Apply it again, or end it by labelling the Service {}=true",
        names::FORGET_POLICY
    )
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
                let summary = format!("the Lease, lookups or checks of backend {backend} have yet to answer");
                with_causes(f, &summary, problem.as_slice())
            }
            Self::WouldFailOver { backend, problems } => {
                let summary = format!("a preferred backend has yet to show that it works, and backend {backend} would take its traffic");
                with_causes(f, &summary, problems)
            }
            Self::WriteFailed(why) => write!(f, "cannot write the Service's slices: {why}"),
            Self::Unverified(why) => write!(f, "the last choice stays while it is ready, but cannot be verified; {why}"),
            Self::ServiceConflict(why) => write!(f, "the Service defeats the policy: {why}"),
            Self::EndpointsNotOurs => write!(f, "somebody else wrote the Service's Endpoints, and it is left alone. Give the policy a second Service, or annotate this one {}=true to have that replaced", names::TAKE_OVER),
            Self::ForeignSlice { name, is_mirror: false } => write!(f, "somebody else wrote the EndpointSlice {name}, which takes the Service's traffic too: delete it, and stop its writer"),
            Self::ForeignSlice { name, is_mirror: true } => write!(f, "the EndpointSlice {name} takes the Service's traffic too, until the Endpoints that it mirrors is replaced or deleted"),
            Self::InvalidSpec(why) => f.write_str(why),
            Self::ServiceIsReserved => f.write_str("default/kubernetes leads to the API servers, and cannot have a policy"),
            Self::ServiceNotFound => f.write_str("there is no Service of this name"),
            Self::ServiceHasSelector => f.write_str("the Service has spec.selector, and is left alone: remove that, or run `kubectl trimtab endpoints adopt`"),
            Self::ServiceIsExternalName => f.write_str("the Service is an ExternalName, which has no endpoints"),
        }
    }
}

impl Report {
    pub(super) fn describe(&mut self, routing: Option<&Routing>) {
        self.active_backend = routing.map(|it| it.backend.to_string());
        let pod = routing.and_then(Routing::only_pod);
        self.active_pod = pod.map(|it| it.key.name.to_string());
        self.ready_endpoints = routing.map(Routing::count_ready);
    }

    /// Nothing of the decision has been published, so what `old` says of the endpoints is still true.
    pub fn refused(self, why: String, old: &EndpointPolicyStatus) -> Self {
        Self {
            active_backend: old.active_backend.clone(),
            active_pod: old.active_pod.clone(),
            ready_endpoints: old.ready_endpoints.and_then(|count| count.try_into().ok()),
            readiness: Readiness::WriteFailed(why),
            effect: Effect::None,
            ..self
        }
    }

    /// The message of the condition `Ready`.
    pub fn message(&self) -> String {
        let effect = match self.effect {
            Effect::None | Effect::InForce => "",
            Effect::NotYet => ". The policy changes nothing until it is Ready",
            Effect::LastGood => ". The last good spec stays in force until this one is Ready",
            Effect::Remainder => {
                ". The endpoints stay, except for Pods that are deleted or unready"
            }
        };
        one_line(&format!("{}{effect}", self.readiness))
    }

    /// The status that takes the place of `old`.
    pub fn status(&self, old: &EndpointPolicyStatus, now: jiff::Timestamp) -> EndpointPolicyStatus {
        let mut conditions = old.conditions.clone();
        let readiness = &self.readiness;
        let mut editor = Editor::new(&mut conditions, self.generation, now);
        editor.set(
            READY,
            readiness.holds(),
            readiness.reason(),
            &self.message(),
        );
        if self.effect == Effect::InForce {
            editor.set(
                ACTIVATED,
                true,
                ACTIVATED,
                "this generation has been in force",
            );
        }
        // The Service has left it, so it has to pass a trial again.
        if *readiness == Readiness::ServiceHasSelector {
            editor.remove(ACTIVATED);
        }
        EndpointPolicyStatus {
            observed_generation: self.generation,
            active_backend: self.active_backend.clone(),
            active_pod: self.active_pod.clone(),
            ready_endpoints: self.ready_endpoints.and_then(|count| count.try_into().ok()),
            backends: self.backends.clone(),
            conditions,
        }
    }
}
