//! One evaluated backend, of either kind.

use super::{
    external::{self, AllowedRanges, ExternalBackend},
    observed::Timers,
    pods::{self, PodBackend},
    published::Published,
    view::View,
};
use crate::model::{
    policy::{Backend, BackendSource},
    policy_status::BackendStatus,
    routing::Routing,
};

pub(super) enum Evaluated<'a> {
    Pods(PodBackend<'a>),
    External(ExternalBackend),
}

impl<'a> Evaluated<'a> {
    pub fn of(
        view: View<'a, '_>,
        backend: &Backend,
        allowed: &AllowedRanges,
        timers: &mut Timers,
    ) -> Self {
        let name = &backend.name;
        match &backend.source {
            BackendSource::Pods(rules) => Self::Pods(pods::evaluate(view, name, rules, timers)),
            BackendSource::External(rules) => {
                Self::External(external::evaluate(view, name, rules, allowed))
            }
        }
    }

    /// Whether it has a ready endpoint on better grounds than that the endpoint is published.
    pub fn is_confirmed(&self) -> bool {
        match self {
            Self::Pods(it) => !it.is_assumed,
            Self::External(it) => it.is_confirmed,
        }
    }

    pub fn avoids_any(&self) -> bool {
        matches!(self, Self::Pods(it) if it.avoids_any())
    }

    pub fn count_ready(&self) -> usize {
        match self {
            Self::Pods(it) => it.count_ready(),
            Self::External(it) => it.count_ready(),
        }
    }

    pub fn is_undecided(&self) -> bool {
        match self {
            Self::Pods(it) => it.is_undecided,
            Self::External(it) => it.is_undecided,
        }
    }

    pub fn routing(&self, backend: &Backend) -> Routing {
        let (pods, hosts) = match self {
            Self::Pods(it) => (it.routed(), Vec::new()),
            Self::External(it) => (Vec::new(), it.hosts.clone()),
        };
        Routing {
            spec: None,
            backend: backend.name.clone(),
            pods,
            hosts,
        }
    }

    pub fn last_ready(&self, backend: &Backend, published: &Published) -> Routing {
        let (pods, hosts) = match self {
            Self::Pods(it) => (it.last_ready(published, backend.limit()), Vec::new()),
            Self::External(it) => (Vec::new(), it.last_ready(published)),
        };
        Routing {
            spec: None,
            backend: backend.name.clone(),
            pods,
            hosts,
        }
    }

    pub fn status(&self, backend: &Backend) -> BackendStatus {
        let count = |count: usize| i64::try_from(count).unwrap_or(i64::MAX);
        let status = BackendStatus {
            name: backend.name.to_string(),
            ready: count(self.count_ready()),
            ..BackendStatus::default()
        };
        match self {
            Self::Pods(it) => BackendStatus {
                standby: backend.limit().map(|_| count(it.count_standby())),
                message: it.problem.clone(),
                expired_lease: it.expired_lease.clone(),
                pods: it.checked.pods.clone(),
                ..status
            },
            Self::External(it) => BackendStatus {
                message: it.problem.clone(),
                hosts: it.report.clone(),
                ..status
            },
        }
    }
}
