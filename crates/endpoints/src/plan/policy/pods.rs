//! A backend of Pods: which are ready by its rules, and which of those take traffic.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use foldhash::HashMap;
use tokio::time::Instant;
use trimtab_common::Text;

use super::{
    leader::Election,
    observed::Timers,
    published::Published,
    view::{View, earliest},
};
use crate::{
    model::{Cluster, Pod, names, policy::PodRules, routing::RoutedPod},
    plan::{
        members::Member,
        membership::{self, Absence},
    },
};

/// Why a selected Pod takes no traffic, even while its backend is active.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Exclusion {
    #[error(transparent)]
    Absent(Absence),
    #[error("it has none of the Service's named ports")]
    NoPort,
    #[error("it is terminating")]
    Terminating,
    #[error("it is not ready")]
    NotReady,
    #[error("it has no container {0}")]
    NoContainer(Text),
    #[error("its container {0} is not ready")]
    ContainerNotReady(Text),
    #[error("its readiness gate {0} is not True")]
    Gate(Text),
    #[error("its Node is not Ready, or the Node controller has marked it unready")]
    NodeLost,
    #[error("it has been ready for less than minReadySeconds")]
    TooNew,
    #[error("it is on standby: it does not hold the Lease {0}")]
    NotLeader(Text),
    #[error("it is on standby: maxActive is {0}, and Pods that were chosen earlier are ready")]
    BeyondMaxActive(usize),
}

pub struct Candidate<'a> {
    pub pod: &'a Arc<Pod>,
    pub exclusion: Option<Exclusion>,
    /// It could serve, though it may be terminating.
    pub(super) serving: bool,
    /// The slices list it while the backend is active.
    pub(super) is_listed: bool,
}

#[derive(Default)]
pub struct PodBackend<'a> {
    pub candidates: Vec<Candidate<'a>>,
    /// Its Lease has not been read yet.
    pub is_undecided: bool,
    /// It goes on with its last choice, which its Lease has not confirmed.
    pub is_assumed: bool,
    pub problem: Option<String>,
    pub expired_lease: Option<String>,
    /// When a Lease runs out, or a Pod has been ready for long enough.
    pub changes_at: Option<Instant>,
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
    if backend.problem.is_none() {
        backend.problem = backend.missing_container();
    }
    backend
}

fn revision(pod: &Pod) -> Option<&Text> {
    names::REVISIONS
        .iter()
        .find_map(|label| pod.labels.get(label))
}

fn judge<'a>(view: View, rules: &PodRules, pod: &'a Arc<Pod>) -> Candidate<'a> {
    let service = view.service;
    let node = pod.node.as_ref().and_then(view.cluster.nodes());
    let member = Member {
        pod,
        ready: pod.ready,
    };
    let placements = service
        .families
        .iter()
        .map(|&family| membership::endpoint(service, member, node, family).err());
    // It has a place if it has one in any family.
    let absence = placements.reduce(|first, next| next.and(first)).flatten();
    let has_port = service.ports.is_empty()
        || service
            .ports
            .iter()
            .any(|port| membership::resolve(port, pod).is_some());
    let unready = readiness(view.cluster, rules, pod).err();
    let is_listed = absence.is_none() && (has_port || rules.limit().is_none());
    let serving = unready.is_none();
    let exclusion = match absence {
        Some(absence) => Some(Exclusion::Absent(absence)),
        None if !has_port => Some(Exclusion::NoPort),
        None if pod.terminating => Some(Exclusion::Terminating),
        None => unready,
    };
    Candidate {
        pod,
        exclusion,
        serving,
        is_listed,
    }
}

fn readiness(cluster: &Cluster, rules: &PodRules, pod: &Pod) -> Result<(), Exclusion> {
    if rules.ready_containers.is_empty() {
        return if cluster.is_ready(pod) {
            Ok(())
        } else {
            Err(Exclusion::NotReady)
        };
    }
    // The kubelet gives every container a status at once.
    let health = &pod.health;
    if health.containers.is_empty() {
        return Err(Exclusion::NotReady);
    }
    for wanted in &rules.ready_containers {
        match health.containers.iter().find(|(name, _)| name == wanted) {
            None => return Err(Exclusion::NoContainer(wanted.clone())),
            Some((_, false)) => return Err(Exclusion::ContainerNotReady(wanted.clone())),
            Some((_, true)) => {}
        }
    }
    if pod.ready {
        return Ok(());
    }
    if let Some(gate) = &health.closed_gate {
        return Err(Exclusion::Gate(gate.clone()));
    }
    // The containers of a lost Node go on reading as ready. A Pod that a sidecar had made unready is not even marked.
    let has_faulty_node = pod
        .node
        .as_ref()
        .is_some_and(|node| cluster.is_faulty(node));
    if (has_faulty_node || health.passes()) && !cluster.is_guarded(pod) {
        return Err(Exclusion::NodeLost);
    }
    Ok(())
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
                candidate.serving = false;
                candidate.exclusion.get_or_insert(Exclusion::TooNew);
                self.changes_at = earliest(self.changes_at, Some(available_at));
            }
        }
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
