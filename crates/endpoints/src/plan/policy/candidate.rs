//! One selected Pod, and whether it is ready by its backend's rules.

use std::sync::Arc;

use trimtab_common::{Text, probe::Failure};

use super::view::View;
use crate::{
    model::{Cluster, Pod, policy::PodRules},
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
    #[error("it fails its check: {0}")]
    FailsCheck(Failure),
    #[error("it has yet to pass its check")]
    Unchecked,
    #[error("it has the annotation or label trimtab.dev/drain")]
    Drained,
    #[error("its Node does not answer the Node check")]
    NodeSilent,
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

impl Candidate<'_> {
    /// It keeps an earlier reason.
    pub(super) fn withdraw(&mut self, why: Exclusion) {
        self.serving = false;
        self.exclusion.get_or_insert(why);
    }
}

pub(super) fn judge<'a>(view: View, rules: &PodRules, pod: &'a Arc<Pod>) -> Candidate<'a> {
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
