//! A backend of Pods: which are ready by its rules, and which of those take traffic.

use std::{cmp::Reverse, time::Duration};

use foldhash::{HashMap, HashSet};
use tokio::time::Instant;
use trimtab_common::Text;

use super::{
    candidate::{Candidate, Exclusion, judge},
    leader::Election,
    observed::Timers,
    pod_checks::{Checked, PodChecks},
    published::Published,
    view::{LastResort, View, earliest},
};
use crate::{
    model::{Pod, names, policy::PodRules, routing::RoutedPod},
    plan::members::routes,
};

#[derive(Default)]
pub struct PodBackend<'a> {
    pub candidates: Vec<Candidate<'a>>,
    /// Its Lease has not been read yet, or a Pod not been checked.
    pub is_undecided: bool,
    /// It goes on with its last choice, which its Lease or its check has not confirmed.
    pub is_assumed: bool,
    pub problem: Option<String>,
    pub expired_lease: Option<String>,
    /// When a Lease runs out, or a Pod has been ready for long enough.
    pub changes_at: Option<Instant>,
    pub(super) checked: Checked,
}

/// `timers` takes the backend's times for the next decision.
pub(super) fn evaluate<'a>(
    view: View<'a, '_>,
    name: &Text,
    rules: &PodRules,
    timers: &mut Timers,
) -> PodBackend<'a> {
    let selected = view
        .cluster
        .select(&view.service.key.namespace, &rules.selector);
    let mut backend = PodBackend {
        candidates: selected
            .iter()
            .filter_map(|pod| view.cluster.pod(&pod.key))
            .map(|pod| judge(view, rules, pod))
            .collect(),
        ..PodBackend::default()
    };
    if !rules.min_ready_time.is_zero() {
        backend.hold_back_new_pods(view, name, rules.min_ready_time, timers);
    }
    let checks = rules.check.as_ref().map(|check| PodChecks {
        view,
        backend: name,
        check,
    });
    if let Some(checks) = &checks {
        backend.checked = checks.apply(&mut backend.candidates, timers);
    }
    backend.avoid_where_possible(view, rules);
    backend.rank(view.published);
    match (&rules.lease, rules.max_active) {
        (Some(lease), _) => {
            let ranked: Vec<_> = backend.candidates.iter().map(|it| &**it.pod).collect();
            let election = Election {
                view,
                backend: name,
                rules,
                lease,
                pods: &ranked,
            };
            backend.keep_leader(&election, timers);
        }
        (None, Some(most)) => backend.keep_at_most(most),
        (None, None) => {}
    }
    if let Some(checks) = &checks {
        checks.report(&backend.candidates, &mut backend.checked, timers);
    }
    let checked = &backend.checked;
    backend.is_undecided |= checked.is_undecided;
    backend.is_assumed |= checked.is_assumed;
    backend.changes_at = earliest(backend.changes_at, checked.changes_at);
    if backend.problem.is_none() {
        backend.problem = backend
            .missing_container()
            .or_else(|| checked.problem.clone())
            .or_else(|| backend.drained_but_needed())
            .or_else(|| backend.unmatched_selector(rules));
    }
    backend
}

fn revision(pod: &Pod) -> Option<&Text> {
    names::REVISIONS
        .iter()
        .find_map(|label| pod.labels.get(label))
}

impl PodBackend<'_> {
    fn hold_back_new_pods(&mut self, view: View, name: &Text, wait: Duration, timers: &mut Timers) {
        let published = view.published;
        let now = view.now;
        for candidate in self.candidates.iter_mut().filter(|it| it.serving) {
            let pod = candidate.pod;
            let key = (name.clone(), pod.target.clone());
            let by_its_condition = || {
                // The stamp is cut to whole seconds, and is the Pod's own only if the whole Pod is ready.
                let since = pod
                    .ready_changed
                    .filter(|_| pod.ready)
                    .map(|it| it.saturating_add(1));
                let age = since.and_then(|since| {
                    u64::try_from(now.wall.as_second().saturating_sub(since)).ok()
                });
                now.instant + wait.saturating_sub(Duration::from_secs(age.unwrap_or(0)))
            };
            let available_at = match view.observed.timers.available_at.get(&key) {
                // Another replica may have seen it turn ready before we did.
                _ if published.has_ready(pod) => now.instant,
                Some(&time) => time,
                None if pod.terminating && published.lists(pod) => now.instant,
                None => by_its_condition(),
            };
            timers.available_at.insert(key, available_at);
            if now.instant < available_at {
                candidate.withdraw(Exclusion::TooNew);
                self.changes_at = earliest(self.changes_at, Some(available_at));
            }
        }
    }

    fn avoid_where_possible(&mut self, view: View, rules: &PodRules) {
        if view.last_resort < LastResort::DrainedPods {
            for candidate in self.candidates.iter_mut().filter(|it| it.pod.drained) {
                candidate.withdraw(Exclusion::Drained);
            }
        }
        let is_suspect = |it: &Candidate| view.cluster.is_on_silent_node(it.pod);
        if view.last_resort == LastResort::SilentNodes || !self.candidates.iter().any(is_suspect) {
            return;
        }
        let others = self
            .candidates
            .iter()
            .filter(|it| it.exclusion.is_none() && !is_suspect(it));
        let covered: HashSet<_> = others.flat_map(|it| routes(view.service, it.pod)).collect();
        // Where other Pods keep the backend in use, each port and IP family keeps an endpoint.
        let keeps_routes = rules.limit().is_none() && !covered.is_empty();
        for candidate in self.candidates.iter_mut().filter(|it| is_suspect(it)) {
            if !keeps_routes || routes(view.service, candidate.pod).all(|it| covered.contains(&it))
            {
                candidate.withdraw(Exclusion::NodeSilent);
            }
        }
    }

    /// Whether it has a Pod that would serve as a last resort.
    pub(super) fn avoids_any(&self) -> bool {
        let mut reasons = self
            .candidates
            .iter()
            .filter_map(|it| it.exclusion.as_ref());
        reasons.any(|it| matches!(it, Exclusion::Drained | Exclusion::NodeSilent))
    }

    fn drained_but_needed(&self) -> Option<String> {
        let mut chosen = self.candidates.iter().filter(|it| it.exclusion.is_none());
        let name = &chosen.find(|it| it.pod.drained)?.pod.key.name;
        Some(format!(
            "Pod {name} is drained, and takes traffic only because nothing else can"
        ))
    }

    /// Whoever takes traffic keeps it. Next is the newest revision, which a rollout will not replace, and in that the
    /// Pod that has been ready longest.
    fn rank(&mut self, published: &Published) {
        let mut began = HashMap::default();
        let mut leaving = None;
        for pod in self.candidates.iter().map(|it| it.pod) {
            let first = began.entry(revision(pod)).or_insert(pod.created);
            *first = pod.created.min(*first);
            if pod.terminating {
                leaving = revision(pod);
            }
        }
        self.candidates.sort_by_cached_key(|it| {
            let pod = it.pod;
            (
                it.exclusion.is_some(),
                !it.serving,
                !published.has_ready(pod),
                !published.was_chosen(pod),
                !published.lists(pod),
                Reverse(began[&revision(pod)]),
                revision(pod) == leaving,
                pod.ready_changed,
                &pod.key.name,
            )
        });
    }

    fn keep_leader(&mut self, election: &Election, timers: &mut Timers) {
        let lease = election.lease;
        let leader = election.leader(timers);
        self.problem = leader.problem;
        self.is_undecided = leader.is_undecided;
        self.is_assumed = leader.is_assumed;
        self.expired_lease = leader.expired_lease;
        self.changes_at = earliest(self.changes_at, leader.changes_at);
        for candidate in &mut self.candidates {
            let key = &candidate.pod.key;
            if leader.pod.is_none_or(|it| it.key != *key) {
                candidate.is_listed = false;
                candidate
                    .exclusion
                    .get_or_insert_with(|| Exclusion::NotLeader(lease.clone()));
            } else if let (Some(why), false) = (&candidate.exclusion, leader.is_assumed) {
                self.problem = Some(format!("{} holds the Lease {lease}, but {why}", key.name));
            }
        }
    }

    /// With no Pod ready, as many others are listed, since kube-proxy then falls back on one that is terminating.
    fn keep_at_most(&mut self, most: usize) {
        let has_ready = self.count_ready() > 0;
        let mut room = most;
        for candidate in self.candidates.iter_mut().filter(|it| it.is_listed) {
            if room > 0 && (candidate.exclusion.is_none() || !has_ready) {
                room -= 1;
            } else {
                candidate.is_listed = false;
                candidate
                    .exclusion
                    .get_or_insert(Exclusion::BeyondMaxActive(most));
            }
        }
    }

    /// Most likely a misspelling.
    fn missing_container(&self) -> Option<String> {
        self.candidates.iter().find_map(|it| match &it.exclusion {
            Some(Exclusion::NoContainer(name)) => {
                Some(format!("Pod {} has no container {name}", it.pod.key.name))
            }
            _ => None,
        })
    }

    fn unmatched_selector(&self, rules: &PodRules) -> Option<String> {
        if self.candidates.is_empty() {
            Some(format!("no Pod matches the selector {}", rules.selector))
        } else {
            None
        }
    }

    pub fn count_ready(&self) -> usize {
        self.candidates
            .iter()
            .filter(|it| it.exclusion.is_none())
            .count()
    }

    pub fn count_standby(&self) -> usize {
        let is_standby = |it: &&Candidate| {
            matches!(
                it.exclusion,
                Some(Exclusion::NotLeader(_) | Exclusion::BeyondMaxActive(_))
            )
        };
        self.candidates.iter().filter(is_standby).count()
    }

    pub(super) fn routed(&self) -> Vec<RoutedPod> {
        let listed = self.candidates.iter().filter(|it| it.is_listed);
        listed
            .map(|it| RoutedPod {
                pod: it.pod.clone(),
                ready: it.serving,
            })
            .collect()
    }

    /// For `failOpen`: the Pods that take traffic now and still have their addresses.
    pub(super) fn last_ready(&self, published: &Published, limit: Option<usize>) -> Vec<RoutedPod> {
        let present = self.candidates.iter().filter(|it| {
            !matches!(
                it.exclusion,
                Some(Exclusion::Absent(_) | Exclusion::Terminating)
            )
        });
        let kept = present
            .filter(|it| published.has_ready(it.pod))
            .take(limit.unwrap_or(usize::MAX));
        kept.map(|it| RoutedPod {
            pod: it.pod.clone(),
            ready: true,
        })
        .collect()
    }
}
