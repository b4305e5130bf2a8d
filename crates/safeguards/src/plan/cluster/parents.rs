//! What a decision about a Cluster means to each of its deployments: its turn, then its control plane, then its pools.

use std::sync::Arc;

use trimtab_cluster_api::{conditions::Reason, problem::Problem};
use trimtab_common::Key;

use super::{
    concurrency,
    control_plane::{self, State},
    view::{View, has_rollout},
};
use crate::plan::{
    deployment::{self, skew},
    policy,
    subject::{self, Decision, Parent, ParentRules, Subject},
};

pub fn parents(view: &View, subject: &Subject, decision: &Decision) -> Vec<(Key, Parent)> {
    let rules = Arc::new(ParentRules {
        policies: decision.record.policies.clone(),
        safety: decision.record.safety.clone(),
        deadline: decision.deadline,
        max_machine_age: policy::max_machine_age(&view.policies)
            .map(|(age, name)| (age, name.into())),
    });
    // Only a turn that is stored counts, or the next leader might give it to another.
    let stored = view.stored().map(|it| &it.record);
    let turn = stored.and_then(|it| it.turn.as_ref());
    let has_turn = turn.is_some_and(|it| it.change == subject.change);
    let is_allowed = has_turn && decision.verdict.allows();
    let state = control_plane::state(view);
    let is_control_plane_next = state == State::Outdated
        || view.target().is_some()
        || view.control_plane().is_some_and(|it| !it.is_observed);
    let places = places(view);
    let hold = |part: &deployment::View| {
        let key = &subject.key;
        let message = if !is_allowed {
            format!("it rolls in its Cluster's turn: see `rollout status {key}`")
        } else if is_control_plane_next
            || skew::awaited_version(part).is_some() && !skew::is_upgrading(part)
        {
            "it is its Cluster's turn, and the control plane goes first".into()
        } else if skew::is_upgrading(part) && !places.contains(&&part.deployment.meta.key) {
            "it is its Cluster's turn, and another pool goes first".into()
        } else {
            return None;
        };
        Some(Problem::new(Reason::AwaitingCluster, message))
    };
    let members = view.control_plane_machines.iter();
    let mut running = members.filter_map(|it| it.control_plane.as_ref()?.version.as_ref());
    let asked = view.control_plane().and_then(|it| it.version.as_ref());
    let holds_control_plane_upgrade = state == State::Outdated
        && !is_allowed
        && !control_plane::has_begun(view)
        && running.any(|it| asked.is_some_and(|asked| asked != it));
    let parent = |part: &deployment::View| Parent {
        rules: rules.clone(),
        hold: hold(part),
        may_heal_forward: has_turn && decision.verdict.is_only_a_matter_of_time(),
        holds_control_plane_upgrade,
    };
    let all = view.deployments.iter();
    all.map(|it| (it.deployment.meta.key.clone(), parent(it)))
        .collect()
}

/// The pools that may upgrade now. Trimtab has the topology give all of them the version, so it keeps the Cluster's own
/// `upgrade-concurrency` here. Those that have begun come first.
fn places<'a>(view: &View<'a>) -> Vec<&'a Key> {
    // An upgrade over several minor versions has steps, and a pool that has the present one waits for the control plane.
    let step = view.control_plane().and_then(|it| it.version.as_deref());
    let is_due = |it: &&deployment::View| {
        skew::awaited_version(it).is_some() && it.deployment.template.version.as_deref() != step
            || skew::is_upgrading(it) && has_rollout(it)
    };
    let mut pools: Vec<_> = view.parts().filter(is_due).collect();
    pools.sort_by_key(|it| {
        let deployment = it.deployment;
        let has_turn = it
            .stored_record()
            .is_some_and(|it| it.record.turn.is_some());
        let has_begun = has_turn && skew::is_upgrading(it);
        let order = subject::order(&deployment.annotations).unwrap_or(i64::MIN);
        let listed = deployment
            .labels
            .get(trimtab_cluster_api::names::TOPOLOGY_POOL);
        let topology = view.cluster.topology.as_ref();
        let position =
            topology.and_then(|it| it.pools.iter().position(|name| Some(name) == listed));
        (!has_begun, order, position)
    });
    let first = pools.into_iter().take(concurrency::own(view.cluster));
    first.map(|it| &it.deployment.meta.key).collect()
}
