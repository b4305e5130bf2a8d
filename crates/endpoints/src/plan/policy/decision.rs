//! One policy's decision: each backend is evaluated, one is chosen, and its endpoints become the routing.

use tokio::time::Instant;
use trimtab_common::Text;

use super::{
    choice::{self, Choice, Standing},
    external::{self, AllowedRanges, CheckJob, ExternalBackend},
    observed::Timers,
    pods::{self, PodBackend, earliest},
    published::Published,
    status::{Readiness, Report},
    view::View,
};
use crate::model::{
    PodSource,
    policy::{Backend, BackendSource, Policy, Rules, Validity},
    policy_resource::BackendStatus,
    routing::Routing,
};

pub struct Decision<'a> {
    /// None leaves the endpoints as they are.
    pub routing: Option<Routing>,
    pub report: Report,
    pub switch: Option<Switch>,
    /// The backends of Pods, for `explain`.
    pub pods: Vec<(Text, PodBackend<'a>)>,
    pub checks: Vec<CheckJob>,
    /// For the next decision.
    pub timers: Timers,
    /// When the passing of time alone may change it.
    pub changes_at: Option<Instant>,
}

/// Traffic moves. Each has the message for its Event.
#[derive(Debug, PartialEq)]
pub enum Switch {
    Backend(String),
    Pod(String),
}

enum Evaluated<'a> {
    Pods(PodBackend<'a>),
    External(ExternalBackend),
}

pub fn decide<'a>(view: View<'a>, policy: &Policy, allowed: &AllowedRanges) -> Decision<'a> {
    let outcome = match &policy.rules {
        _ if view.service.external_name => Err(Readiness::ServiceIsExternalName),
        _ if matches!(view.service.source, PodSource::Spec(_)) => {
            Err(Readiness::ServiceHasSelector)
        }
        Validity::Invalid(why) => Err(Readiness::InvalidSpec(why.clone())),
        Validity::Valid(rules) => {
            apply(view, policy, rules, allowed).map_err(Readiness::InvalidSpec)
        }
    };
    outcome.unwrap_or_else(|readiness| Decision::not_in_force(policy, readiness))
}

/// Fails if the policy does not suit the Service.
fn apply<'a>(
    view: View<'a>,
    policy: &Policy,
    rules: &Rules,
    allowed: &AllowedRanges,
) -> Result<Decision<'a>, String> {
    let now = view.now.instant;
    let published = Published::of(view.cluster, view.service);
    let mut timers = Timers::default();
    let mut backends = Vec::with_capacity(rules.backends.len());
    let mut standings = Vec::with_capacity(rules.backends.len());
    for backend in &rules.backends {
        let evaluated = Evaluated::of(view, backend, allowed, &published, &mut timers)?;
        let mut fit_since = None;
        if evaluated.count_ready() >= backend.min_ready {
            let since = view
                .observed
                .timers
                .fit_since
                .get(&backend.name)
                .copied()
                .unwrap_or(now);
            timers.fit_since.insert(backend.name.clone(), since);
            fit_since = Some(since);
        }
        standings.push(Standing {
            has_any: evaluated.count_ready() > 0,
            fit_since,
            is_undecided: evaluated.is_undecided(),
        });
        backends.push(evaluated);
    }
    // The status stands in for slices that somebody has deleted.
    let current_name = published
        .backend
        .map(|it| &**it)
        .or(policy.status.active_backend.as_deref());
    let current = rules
        .backends
        .iter()
        .position(|it| Some(&*it.name) == current_name);
    let statuses: Vec<_> = rules
        .backends
        .iter()
        .zip(&backends)
        .map(|(backend, it)| it.status(backend))
        .collect();

    let mut decision = match choice::choose(&standings, current, rules.failback, now) {
        Choice::WaitFor(position) => {
            let status = &statuses[position];
            Decision::not_in_force(
                policy,
                Readiness::Waiting {
                    backend: status.name.clone(),
                    problem: status.message.clone(),
                },
            )
        }
        Choice::Active(position, failback_at) => {
            let (routing, readiness) = route(rules, &backends, &statuses, position, &published);
            Decision {
                switch: switch(&rules.backends[position], &routing, &published),
                report: Report {
                    generation: policy.generation,
                    active_backend: Some(routing.backend.to_string()),
                    ready_endpoints: Some(routing.count_ready()),
                    backends: Vec::new(),
                    readiness,
                },
                routing: Some(routing),
                pods: Vec::new(),
                checks: Vec::new(),
                timers: Timers::default(),
                changes_at: failback_at,
            }
        }
    };
    decision.report.backends = statuses;
    keep_expiries_of_unread_leases(view, policy, rules, &mut decision.report.backends);
    decision.timers = timers;
    for (backend, evaluated) in rules.backends.iter().zip(backends) {
        match evaluated {
            Evaluated::Pods(pods) => {
                decision.changes_at = earliest(decision.changes_at, pods.changes_at);
                decision.pods.push((backend.name.clone(), pods));
            }
            Evaluated::External(external) => decision.checks.extend(external.checks),
        }
    }
    Ok(decision)
}

/// After a restart the status is written before a Lease has been read, and must not lose what that reading needs.
fn keep_expiries_of_unread_leases(
    view: View,
    policy: &Policy,
    rules: &Rules,
    statuses: &mut [BackendStatus],
) {
    for (backend, status) in rules.backends.iter().zip(statuses) {
        if let BackendSource::Pods(pods) = &backend.source
            && let Some(lease) = &pods.lease
            && !view.observed.has_read(lease)
            && let Some(old) = policy
                .status
                .backends
                .iter()
                .find(|it| it.name == status.name)
        {
            status.expired_lease.clone_from(&old.expired_lease);
        }
    }
}

fn route(
    rules: &Rules,
    backends: &[Evaluated],
    statuses: &[BackendStatus],
    position: usize,
    published: &Published,
) -> (Routing, Readiness) {
    let backend = &rules.backends[position];
    let active = &backends[position];
    let name = backend.name.to_string();
    if active.count_ready() > 0 {
        let readiness = if position == 0 {
            Readiness::Serving(name)
        } else {
            Readiness::FailedOver(name)
        };
        return (active.routing(backend), readiness);
    }
    let problems = statuses
        .iter()
        .filter_map(|it| Some(format!("backend {}: {}", it.name, it.message.as_ref()?)))
        .collect();
    let last_ready = active.last_ready(backend, published);
    if rules.fail_open && last_ready.count_ready() > 0 {
        return (last_ready, Readiness::FailingOpen(problems));
    }
    let is_refused = backends
        .iter()
        .any(|it| matches!(it, Evaluated::External(it) if it.is_refused));
    let readiness = if is_refused {
        Readiness::AddressNotAllowed(problems)
    } else {
        Readiness::NoReadyEndpoints(problems)
    };
    (active.routing(backend), readiness)
}

/// A policy's first choice is no switch.
fn switch(backend: &Backend, routing: &Routing, published: &Published) -> Option<Switch> {
    let before = published.backend?;
    if *before != routing.backend {
        return Some(Switch::Backend(format!(
            "traffic moves from backend {before} to {}",
            routing.backend
        )));
    }
    backend.limit()?;
    let ready = routing
        .pods
        .iter()
        .filter(|it| it.ready && !it.pod.terminating);
    let newcomers: Vec<_> = ready
        .filter(|it| !published.has_ready(&it.pod))
        .map(|it| &*it.pod.key.name)
        .collect();
    if newcomers.is_empty() {
        return None;
    }
    Some(Switch::Pod(format!(
        "traffic moves to Pod {}",
        newcomers.join(", ")
    )))
}

impl Decision<'_> {
    pub fn not_in_force(policy: &Policy, readiness: Readiness) -> Self {
        Self {
            routing: None,
            report: Report::without_choice(policy, readiness),
            switch: None,
            pods: Vec::new(),
            checks: Vec::new(),
            timers: Timers::default(),
            changes_at: None,
        }
    }
}

impl<'a> Evaluated<'a> {
    fn of(
        view: View<'a>,
        backend: &Backend,
        allowed: &AllowedRanges,
        published: &Published,
        timers: &mut Timers,
    ) -> Result<Self, String> {
        let name = &backend.name;
        Ok(match &backend.source {
            BackendSource::Pods(rules) => {
                Self::Pods(pods::evaluate(view, name, rules, published, timers))
            }
            BackendSource::External(rules) => {
                let ports = external::ports(view.service, rules)
                    .map_err(|why| format!("backend {name}: {why}"))?;
                Self::External(external::evaluate(
                    view, name, rules, &ports, allowed, published,
                ))
            }
        })
    }

    fn count_ready(&self) -> usize {
        match self {
            Self::Pods(it) => it.count_ready(),
            Self::External(it) => it.count_ready(),
        }
    }

    fn is_undecided(&self) -> bool {
        match self {
            Self::Pods(it) => it.is_undecided,
            Self::External(it) => it.is_undecided,
        }
    }

    fn routing(&self, backend: &Backend) -> Routing {
        let (pods, hosts) = match self {
            Self::Pods(it) => (it.routed(), Vec::new()),
            Self::External(it) => (Vec::new(), it.hosts.clone()),
        };
        Routing {
            backend: backend.name.clone(),
            pods,
            hosts,
        }
    }

    fn last_ready(&self, backend: &Backend, published: &Published) -> Routing {
        let (pods, hosts) = match self {
            Self::Pods(it) => (it.last_ready(published, backend.limit()), Vec::new()),
            Self::External(it) => (Vec::new(), it.last_ready(published)),
        };
        Routing {
            backend: backend.name.clone(),
            pods,
            hosts,
        }
    }

    fn status(&self, backend: &Backend) -> BackendStatus {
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
