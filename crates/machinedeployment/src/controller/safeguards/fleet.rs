//! Builds the safeguards' views from the caches, and plans the queue.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use trimtab_common::{Collection, Key, reconciler::Stale, watch::Source};

use crate::{
    controller::{
        context::Context,
        state::{
            Kind, State, children, cluster_of,
            safeguards::{Namespace, PlannedQueue},
        },
        watches::handlers,
    },
    model::{MachineDeployment, names, owners},
    plan::{
        safeguards::{Standing, View, policy, queue, status},
        settings::Controller,
    },
};

/// The safeguards need no pause mark, since they are meant to share a deployment with Cluster API's manager.
pub fn covers(state: &State, deployment: &MachineDeployment) -> bool {
    match &state.scope.filter {
        Some(filter) => deployment.labels().get(names::WATCH_FILTER) == Some(filter),
        None => !is_held_back(state),
    }
}

/// Whether the process has promised to write nothing, because its other controllers would fight the manager.
pub fn is_held_back(state: &State) -> bool {
    state.scope.beside_manager && state.scope.filter.is_none()
}

pub fn view<'a>(
    context: &Context,
    state: &'a State,
    deployment: &'a MachineDeployment,
    now: Timestamp,
) -> View<'a> {
    let cluster_name = &deployment.spec.group.cluster_name;
    let policies = state.safeguards.policies.all().map(|it| &**it);
    let namespace = state.safeguards.namespace_labels(&Key::of(deployment));
    View {
        deployment,
        cluster: state.cluster(&cluster_of(deployment, cluster_name)),
        sets: children(&state.sets, deployment)
            .into_iter()
            .map(|set| (set, children(&state.machines, set)))
            .collect(),
        revisions: children(&state.revisions, deployment),
        policies: policy::bindings(policies, deployment, namespace),
        is_readable: !context.depends_on_unreadable(deployment, cluster_name),
        is_run_here: context.settings.runs(Controller::MachineDeployment)
            && state.scope.covers(&deployment.metadata),
        now,
    }
}

/// Starts watching namespaces once a policy needs their labels, and fails until that has been tried.
pub fn watch_namespaces(context: &Context, state: &mut State) -> Result<(), Stale> {
    if !state
        .safeguards
        .policies
        .all()
        .any(|it| it.needs_namespaces())
    {
        return Ok(());
    }
    let watch = state.safeguards.namespace_watch.get_or_insert_with(|| {
        let mut namespaces = Collection::of::<core::Namespace>();
        if !context.settings.namespace.is_empty() {
            namespaces = namespaces.named(&context.settings.namespace);
        }
        let state = context.state.clone();
        let process = &context.process;
        process.watch_while_held(
            process.api(),
            Source::json(namespaces, Namespace::slim),
            move |event| {
                handlers::on_namespace(&mut state.lock(), event);
            },
        )
    });
    let status = watch.status().borrow();
    if status.synced || status.problem.is_some() {
        Ok(())
    } else {
        Err(Stale("the namespaces".into()))
    }
}

/// Plans the queue anew, and enqueues each deployment whose verdict has changed.
pub fn plan_queue(context: &Context, state: &mut State, now: Timestamp) {
    let previous = state.safeguards.queue.take().unwrap_or_default().verdicts;
    let deployments = || {
        let all = state.deployments.all().map(|it| &**it);
        all.filter(|it| covers(state, it) && !owners::is_deleting(*it))
    };
    let mut standings: Vec<_> = deployments()
        .map(|it| view(context, state, it, now))
        .filter(|view| !view.policies.is_empty())
        .map(|view| Standing::of(&view))
        .collect();
    let verdicts = queue::plan(&mut standings, &previous, now);
    let statuses = state.safeguards.policies.all().map(|policy| {
        let is_blind = policy.needs_namespaces()
            && deployments().any(|it| {
                policy
                    .selects(it, state.safeguards.namespace_labels(&Key::of(it)))
                    .is_none()
            });
        (
            Key::of(&policy.stored),
            status::of(policy, &standings, &verdicts, is_blind, now),
        )
    });
    let statuses = statuses.collect();
    for key in verdicts
        .by_deployment
        .keys()
        .chain(previous.by_deployment.keys())
    {
        if verdicts.by_deployment.get(key) != previous.by_deployment.get(key) {
            state.queue(Kind::Gate).add(key.clone());
        }
    }
    state.safeguards.queue = Some(PlannedQueue {
        verdicts,
        statuses,
        ..PlannedQueue::default()
    });
}

pub fn time_until(time: Option<Timestamp>) -> Option<Duration> {
    time.map(|time| {
        time.duration_since(Timestamp::now())
            .try_into()
            .unwrap_or_default()
    })
}
