//! A deployment as a subject of the core.

use trimtab_cluster_api::{
    conditions::Reason, names, problem::Problem, progress, rollback, values::int32,
};
use trimtab_common::Text;

use super::{
    skew,
    view::{Family, View},
};
use crate::{
    model::{format2, record::Approved},
    plan::subject::{self, Kind, Overview, Progress, Shortfall, Subject, Work},
};

/// None if it is not guarded: no policy has ever selected it, somebody has released it, or it is being deleted.
pub fn observe(view: &View) -> Option<Subject> {
    let deployment = view.deployment;
    let change = deployment.change(view.now);
    if deployment.meta.is_deleting || view.is_released() {
        return None;
    }
    let record = match view.record() {
        None if view.policies.is_empty() && view.parent.is_none() => return None,
        record => record.unwrap_or_default(),
    };
    // A canary keeps its place in the queue, although its topology gives the others their version first.
    let (work, obstacle) = match (view.work(&record), skew::awaited_version(view)) {
        (Work::Nothing, Some(version)) => {
            let message = format!("its topology has yet to give it version {version}");
            (
                Work::Rollout,
                Some(Problem::new(Reason::AwaitingVersion, message)),
            )
        }
        (work, _) => (work, None),
    };
    let most_outdated = view.old().max_by_key(|it| it.machines.len());
    Some(Subject {
        key: Kind::Deployment.key(&deployment.meta.key),
        parent: view.parent.cloned(),
        policies: view.policies.iter().map(|it| it.name().into()).collect(),
        change,
        origin: most_outdated
            .map(|it| it.set.template.fingerprint())
            .unwrap_or_default(),
        work,
        progress: record.turn.as_ref().map(|_| measure(view)),
        is_recorded: view.is_recorded(),
        approval: deployment
            .annotation(names::APPROVED)
            .and_then(Approved::parse),
        is_rolled_back: view.is_rolled_back(&record),
        order: subject::order(&deployment.annotations),
        deadline: progress::deadline(&deployment.annotations).ok().flatten(),
        pause: pause(view),
        obstacle,
        checked: None,
        unknown_work: None,
        stops_if_stalled: stops_if_stalled(view),
        held_since: view.status().held_since(),
        shortfall: match work {
            Work::Nothing => Shortfall::default(),
            Work::Harmless(_) | Work::Rollout => shortfall(view),
        },
        overview: overview(view),
        record,
    })
}

pub fn overview(view: &View) -> Overview {
    let template = &view.deployment.template;
    let target = skew::awaited_version(view).or(template.version.as_deref());
    Overview {
        cluster_name: view.deployment.cluster_name.clone(),
        version: view.version().map(Text::from),
        target: target
            .filter(|it| Some(*it) != view.version())
            .map(Text::from),
        deployments: 1,
        groups: template
            .references()
            .map(|it| it.api_group.as_str().into())
            .collect(),
        uncovered: Vec::new(),
        is_left_behind: skew::is_left_behind(view),
    }
}

fn measure(view: &View) -> Progress {
    let current = view.current();
    if view.is_finished() {
        let times = current.into_iter().flat_map(Family::live);
        return Progress::Finished {
            available_since: times.filter_map(|it| it.available_since).max(),
        };
    }
    let available = current.map_or(0, |it| it.available().min(it.set.replicas));
    let left: usize = view
        .old()
        .map(|it| it.set.replicas + it.machines.len())
        .sum();
    Progress::UnderWay {
        size: view.deployment.bounds.replicas,
        score: i64::from(int32(available)) - i64::from(int32(left)),
        available,
        waits_for_a_person: view.deployment.is_on_delete
            && current.is_some()
            && view.blocker().is_none(),
    }
}

fn pause(view: &View) -> Option<Problem> {
    let deployment = view.deployment;
    let cluster_name = &deployment.cluster_name;
    let (reason, message) = match view.cluster {
        _ if !view.is_readable => (
            Reason::Unreadable,
            "its Cluster, a set or a Machine cannot be read: the log says which".into(),
        ),
        None => return Some(Problem::no_cluster(cluster_name)),
        Some(cluster) if cluster.is_paused => (
            Reason::ClusterPaused,
            format!("the Cluster {cluster_name} has spec.paused"),
        ),
        _ if view.pause_annotation().is_some() => (
            Reason::PausedBySomebodyElse,
            format!("it has the annotation {}", names::PAUSED),
        ),
        _ if format2::is_held_by_pause(deployment) => (
            Reason::TakingCharge,
            "it stays paused until the admission policies are seen to hold it: its RolloutPolicy's condition Ready says more".into(),
        ),
        _ if deployment.is_paused() => (
            Reason::PausedBySomebodyElse,
            format!(
                "spec.paused is set: `rollout resume {}` leaves it to the policy",
                deployment.meta.key
            ),
        ),
        _ => return None,
    };
    Some(Problem::new(reason, message))
}

/// A topology would put a rollback back, so its deployment is held in place of one.
fn stops_if_stalled(view: &View) -> Option<Problem> {
    let deployment = view.deployment;
    if !deployment.is_topology_owned() || !rollback::is_asked_for(&deployment.annotations) {
        return None;
    }
    let message = "it has stalled, and its topology would put a rollback back: correct the Cluster or its ClusterClass";
    Some(Problem::new(Reason::ProgressDeadlineExceeded, message))
}

pub fn shortfall(view: &View) -> Shortfall {
    let live = || view.sets.iter().flat_map(Family::live);
    let with_node = live().filter(|it| it.has_node).count();
    Shortfall {
        unhealed: live().filter(|it| it.sickness.is_some()).count(),
        missing: view.deployment.bounds.replicas.saturating_sub(with_node),
    }
}
