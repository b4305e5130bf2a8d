//! One version of a policy: each backend is evaluated, one is chosen, and its endpoints become the routing.

use std::net::IpAddr;

use tokio::time::Instant;
use trimtab_common::Text;

use super::{
    backend::Evaluated,
    checks::CheckJob,
    choice::{self, Choice, Standing},
    conflicts,
    external::AllowedRanges,
    observed::Timers,
    pods::PodBackend,
    published::Published,
    status::Readiness,
    view::{LastResort, View, earliest},
};
use crate::model::{
    Pod,
    policy::{Backend, BackendSource, Rules},
    policy_status::{BackendStatus, EndpointPolicyStatus},
    routing::Routing,
};

pub struct Evaluation<'a> {
    /// None if there is no choice yet, and no policy has published anything.
    pub routing: Option<Routing>,
    pub readiness: Readiness,
    pub backends: Vec<BackendStatus>,
    pub switch: Option<Switch>,
    /// The backends of Pods, for `explain`.
    pub pods: Vec<(Text, PodBackend<'a>)>,
    pub checks: Vec<CheckJob>,
    /// For the next evaluation.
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

/// A backend, and what has been found of it.
struct Entry<'a, 'b> {
    rules: &'b Backend,
    found: Evaluated<'a>,
    status: BackendStatus,
}

/// `status` is what the policy has last reported.
pub fn evaluate<'a>(
    view: View<'a, '_>,
    rules: &Rules,
    status: &EndpointPolicyStatus,
    allowed: &AllowedRanges,
) -> Evaluation<'a> {
    let (entries, mut timers) = evaluate_backends(view, rules, status, allowed);
    let standings: Vec<_> = entries
        .iter()
        .map(|it| it.standing(view, &mut timers))
        .collect();
    // The status stands in for slices that somebody has deleted.
    let published = view.published.backend.map(|it| &**it);
    let current_name = published.or(status.active_backend.as_deref());
    let current = entries
        .iter()
        .position(|it| Some(&*it.rules.name) == current_name);

    let mut switch = None;
    let mut changes_at = None;
    let (mut routing, readiness) =
        match choice::choose(&standings, current, rules.failback, view.now.instant) {
            Choice::WaitFor(position) => {
                let serves = |pod: &Pod| {
                    let by_its_backend = current.and_then(|it| entries[it].serves(pod));
                    let stays_anyway = rules.fail_open && !pod.terminating;
                    stays_anyway || by_its_backend.unwrap_or_else(|| view.cluster.is_ready(pod))
                };
                let is_allowed = |ip| allowed.admit(ip).is_ok();
                let remainder =
                    view.published
                        .remainder(view.cluster, view.service, serves, is_allowed);
                (remainder, entries[position].waiting())
            }
            Choice::Active(position, failback_at) => {
                let (routing, readiness) = route(view, rules, &entries, position);
                switch = switch_to(entries[position].rules, &routing, view.published);
                changes_at = failback_at;
                (Some(routing), readiness)
            }
        };
    if let Some(routing) = &mut routing {
        routing.spec = Some(rules.text.clone());
    }
    let mismatch = entries.iter().find_map(Entry::mismatch);
    // That a Service has no endpoint at all is the more urgent news.
    let conflict = conflicts::first(view, rules, routing.as_ref())
        .filter(|_| view.is_trial || readiness.holds());
    let mut evaluation = Evaluation {
        routing,
        readiness: mismatch.or(conflict).unwrap_or(readiness),
        backends: Vec::new(),
        switch,
        pods: Vec::new(),
        checks: Vec::new(),
        timers,
        changes_at,
    };
    for entry in entries {
        evaluation.backends.push(entry.status);
        match entry.found {
            Evaluated::Pods(mut pods) => {
                evaluation.checks.append(&mut pods.checked.jobs);
                evaluation.changes_at = earliest(evaluation.changes_at, pods.changes_at);
                evaluation.pods.push((entry.rules.name.clone(), pods));
            }
            Evaluated::External(external) => evaluation.checks.extend(external.checks),
        }
    }
    evaluation
}

/// Drained Pods count only if nothing is ready without them, and after those the Pods of silent Nodes.
fn evaluate_backends<'a, 'b>(
    view: View<'a, '_>,
    rules: &'b Rules,
    status: &EndpointPolicyStatus,
    allowed: &AllowedRanges,
) -> (Vec<Entry<'a, 'b>>, Timers) {
    let attempt = |last_resort| {
        let view = View {
            last_resort,
            ..view
        };
        let mut timers = Timers::default();
        let entry = |backend| Entry::of(view, backend, status, allowed, &mut timers);
        let entries: Vec<_> = rules.backends.iter().map(entry).collect();
        (entries, timers)
    };
    let mut outcome = attempt(view.last_resort);
    for last_resort in [LastResort::DrainedPods, LastResort::SilentNodes] {
        let found = || outcome.0.iter().map(|it| &it.found);
        if found().all(|it| it.count_ready() == 0) && found().any(Evaluated::avoids_any) {
            outcome = attempt(last_resort);
        }
    }
    outcome
}

impl<'a, 'b> Entry<'a, 'b> {
    fn of(
        view: View<'a, '_>,
        rules: &'b Backend,
        old: &EndpointPolicyStatus,
        allowed: &AllowedRanges,
        timers: &mut Timers,
    ) -> Self {
        let found = Evaluated::of(view, rules, allowed, timers);
        let mut status = found.status(rules);
        let old = old.backends.iter().find(|it| it.name == status.name);
        // After a restart, what was last found of the Pods is truer than that nothing is known of them.
        if let (Evaluated::Pods(pods), Some(old)) = (&found, old)
            && !view.is_trial
            && old
                .pods
                .iter()
                .any(|it| pods.checked.is_unsettled(&it.name))
        {
            status.clone_from(old);
        }
        // After a restart the status is written before a Lease has been read, and must not lose what that reading needs.
        if let BackendSource::Pods(pods) = &rules.source
            && let Some(lease) = &pods.lease
            && !view.observed.leases.contains_key(lease)
            && let Some(old) = old
        {
            status.expired_lease.clone_from(&old.expired_lease);
        }
        Self {
            rules,
            found,
            status,
        }
    }

    fn standing(&self, view: View, timers: &mut Timers) -> Standing {
        let name = &self.rules.name;
        let mut fit_since = None;
        if self.found.count_ready() >= self.rules.min_ready {
            let known = view.observed.timers.fit_since.get(name);
            let since = known.copied().unwrap_or(view.now.instant);
            timers.fit_since.insert(name.clone(), since);
            fit_since = Some(since);
        }
        Standing {
            has_any: self.found.count_ready() > 0,
            fit_since,
            is_undecided: self.found.is_undecided(),
        }
    }

    /// None if the Pod is not this backend's.
    fn serves(&self, pod: &Pod) -> Option<bool> {
        let Evaluated::Pods(pods) = &self.found else {
            return None;
        };
        let candidate = pods.candidates.iter().find(|it| it.pod.key == pod.key)?;
        Some(candidate.serving && candidate.is_listed)
    }

    fn waiting(&self) -> Readiness {
        Readiness::Waiting {
            backend: self.status.name.clone(),
            problem: self.status.message.clone(),
        }
    }

    fn problem(&self) -> Option<String> {
        Some(format!(
            "backend {}: {}",
            self.status.name,
            self.status.message.as_ref()?
        ))
    }

    fn mismatch(&self) -> Option<Readiness> {
        match &self.found {
            Evaluated::External(it) if it.is_mismatched => {
                self.problem().map(Readiness::InvalidSpec)
            }
            _ => None,
        }
    }
}

fn route(view: View, rules: &Rules, entries: &[Entry], position: usize) -> (Routing, Readiness) {
    let active = &entries[position];
    let routing = active.found.routing(active.rules);
    if active.found.count_ready() > 0 {
        let name = active.status.name.clone();
        let readiness = match active.problem() {
            _ if view.is_trial && !active.found.is_confirmed() => active.waiting(),
            // What is only undecided, as after a restart, is soon known.
            Some(problem) if !active.found.is_confirmed() && !active.found.is_undecided() => {
                Readiness::Unverified(problem)
            }
            _ if position == 0 => Readiness::Serving(name),
            _ if view.is_trial && !may_begin_on_fallback(view, entries, position, &routing) => {
                Readiness::WouldFailOver {
                    backend: name,
                    problems: entries[..position]
                        .iter()
                        .filter_map(Entry::problem)
                        .collect(),
                }
            }
            _ => Readiness::FailedOver(name),
        };
        return (routing, readiness);
    }
    let problems = entries.iter().filter_map(Entry::problem).collect();
    let last_ready = active.found.last_ready(active.rules, view.published);
    if rules.fail_open && !view.is_trial && last_ready.count_ready() > 0 {
        return (last_ready, Readiness::FailingOpen(problems));
    }
    let is_refused = |it: &Entry| matches!(&it.found, Evaluated::External(it) if it.is_refused);
    if entries.iter().any(is_refused) {
        (routing, Readiness::AddressNotAllowed(problems))
    } else {
        (routing, Readiness::NoReadyEndpoints(problems))
    }
}

/// A mistake in a preferred backend looks like its failure, and would keep the traffic on the fallback for good.
fn may_begin_on_fallback(
    view: View,
    entries: &[Entry],
    position: usize,
    routing: &Routing,
) -> bool {
    let Some(last_good) = view.last_good else {
        return !displaces_working_endpoints(view, entries, routing);
    };
    let has_worked =
        |it: &Entry| it.found.count_ready() > 0 || last_good.backends.contains(it.rules);
    entries[..position].iter().all(has_worked)
}

/// Whether `routing` leaves out an endpoint that takes traffic now, and is not known to have failed.
fn displaces_working_endpoints(view: View, entries: &[Entry], routing: &Routing) -> bool {
    let published = view.published;
    let mut pods = published.ready_pods.iter().filter_map(|target| {
        view.cluster
            .pod(&view.service.key.sibling(target.name.as_ref()?))
    });
    let has_failed = |ip: IpAddr| {
        let mut hosts = entries.iter().flat_map(|it| &it.status.hosts);
        hosts.any(|it| it.ready == Some(false) && it.address == Some(ip.to_string()))
    };
    let mut hosts = published
        .hosts
        .values()
        .filter(|it| it.ready && !has_failed(it.ip));
    pods.any(|pod| {
        view.cluster.is_ready(pod) && routing.pods.iter().all(|it| it.pod.key != pod.key)
    }) || hosts.any(|host| routing.hosts.iter().all(|it| it.ip != host.ip))
}

/// A policy's first choice is no switch.
fn switch_to(backend: &Backend, routing: &Routing, published: &Published) -> Option<Switch> {
    let before = published.backend?;
    if *before != routing.backend {
        return Some(Switch::Backend(format!(
            "traffic moves from backend {before} to {}",
            routing.backend
        )));
    }
    backend.limit()?;
    let ready = routing.pods.iter().filter(|it| it.takes_traffic());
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
