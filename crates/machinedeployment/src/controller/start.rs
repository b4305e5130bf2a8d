//! Starts the watches and the reconcilers that the settings call for.

use std::time::Duration;

use serde::de::DeserializeOwned;
use trimtab_common::{
    Collection, Key, Process, Reconciler, cli, permissions, reconciler::WorkerOptions,
    watch::Source,
};
use trimtab_safeguards::Safeguards;

use super::{
    binding::BindingReconciler,
    cluster::ClusterReconciler,
    context::Context,
    deployment::DeploymentReconciler,
    health_check::HealthCheckReconciler,
    machine::MachineReconciler,
    metrics,
    resource_set::ResourceSetReconciler,
    set::SetReconciler,
    state::Kind,
    unreadable,
    watches::{handlers, manager},
};
use crate::{
    model::{
        BINDINGS, CLUSTERS, Cluster, Crd, DEPLOYMENTS, DRAIN_RULES, EXTENSIONS, HEALTH_CHECKS,
        HOW_TO_INSTALL, MACHINES, POOLS, RESOURCE_SETS, REVISIONS, SETS, Unsupported,
        managed_fields, managed_fields::Child, owners, owners::Object,
    },
    plan::settings::{Controller, Settings},
};

pub fn set_up(process: &Process, settings: Settings) {
    process.report_mode(mode(&settings));
    let safeguards = if settings.runs(Controller::Safeguards) {
        Some(start_safeguards(process, &settings))
    } else {
        None
    };
    if settings.runs_machine_controllers() {
        start_machine_controllers(process, settings, safeguards);
    }
}

fn start_safeguards(process: &Process, settings: &Settings) -> Safeguards {
    let own = trimtab_safeguards::Settings {
        namespace: settings.namespace.clone(),
        watch_filter: settings.watch_filter.clone(),
        workers: settings.workers,
        prometheus: settings.prometheus.clone(),
        // `all` also runs on clusters that have no use for RolloutPolicies.
        needs_crd: settings.controllers.contains(&Controller::Safeguards),
    };
    Safeguards::start(process, own)
}

fn start_machine_controllers(
    process: &Process,
    settings: Settings,
    safeguards: Option<Safeguards>,
) {
    metrics::declare();
    let context = Context::new(process, settings);
    watch_deployments(&context);
    watch_the_rest(&context);
    manager::watch_for_manager(&context, safeguards);
    process.require(permissions::for_events(&context.settings.namespace));
    process.repeat(Duration::from_secs(1), &context.state, |state| {
        metrics::count_clusters(state);
    });
    unreadable::watch_for_unreadable(&context);
    start_reconcilers(&context);
}

/// The flags that decide what this process keeps.
fn mode(settings: &Settings) -> String {
    let mut flags = vec![format!(
        "--controllers={}",
        cli::list_of(&settings.controllers)
    )];
    if !settings.namespace.is_empty() {
        flags.push(format!("--namespace={}", settings.namespace));
    }
    flags.extend(
        settings
            .watch_filter
            .iter()
            .map(|it| format!("--watch-filter={it}")),
    );
    if settings.webhooks_only {
        flags.push("--upstream-manager=webhooks-only".into());
    }
    flags.join(" ")
}

/// `parent` is the kind that passes fields down to the objects, if any does.
fn source<K: Object + DeserializeOwned + 'static>(
    kind: Collection,
    parent: Option<(&'static str, Child)>,
) -> Source<K> {
    let keep = move |mut object: K| {
        let owner = owners::controller(object.meta()).map(|owner| &*owner.kind);
        let child = parent
            .filter(|(kind, _)| owner == Some(kind))
            .map(|(_, child)| child);
        managed_fields::shrink(object.meta_mut(), child);
        object
    };
    Source::json(kind, keep).if_missing(HOW_TO_INSTALL)
}

fn scoped(context: &Context, kind: &Collection) -> Collection {
    kind.within(&context.settings.namespace)
}

/// Deployments, with all that is above and below them.
fn watch_deployments(context: &Context) {
    let process = &context.process;
    let state = &context.state;
    let read_cluster = |object| {
        let mut cluster = Cluster::from_json(object)?;
        managed_fields::shrink(&mut cluster.metadata, None);
        Ok(cluster)
    };
    process.watch(
        source(scoped(context, &DEPLOYMENTS), None),
        state,
        handlers::on_deployment,
    );
    process.watch(
        source(
            scoped(context, &SETS),
            Some(("MachineDeployment", Child::Set)),
        ),
        state,
        handlers::on_set,
    );
    process.watch(
        source(
            scoped(context, &MACHINES),
            Some(("MachineSet", Child::Machine)),
        ),
        state,
        handlers::on_machine,
    );
    process.watch(
        Source::try_json(scoped(context, &CLUSTERS), read_cluster).if_missing(HOW_TO_INSTALL),
        state,
        handlers::on_cluster,
    );
    process.watch(
        Source::objects(scoped(context, &REVISIONS)),
        state,
        handlers::on_revision,
    );
}

fn watch_the_rest(context: &Context) {
    let process = &context.process;
    let state = &context.state;
    process.watch(Crd::source(), state, handlers::on_crd);
    process.watch(
        Source::objects(scoped(context, &DRAIN_RULES)).optional(),
        state,
        |state, event| {
            state.drain_rules.apply(event);
        },
    );
    if context.settings.runs(Controller::Cluster) {
        process.watch(
            Unsupported::source(scoped(context, &POOLS)),
            state,
            handlers::on_pool,
        );
        process.watch(
            Unsupported::source(EXTENSIONS.clone()),
            state,
            handlers::on_extension,
        );
    }
    let checks = source(scoped(context, &HEALTH_CHECKS), None);
    if context.settings.runs(Controller::MachineHealthCheck) {
        process.watch(checks, state, handlers::on_health_check);
    } else if context.settings.checks_health() {
        process.watch(checks.optional(), state, handlers::on_health_check);
    }
    if context.settings.runs(Controller::ClusterResourceSet) {
        process.watch(
            source(scoped(context, &RESOURCE_SETS), None),
            state,
            handlers::on_resource_set,
        );
        process.watch(
            source(scoped(context, &BINDINGS), None),
            state,
            handlers::on_binding,
        );
    }
}

fn start_reconcilers(context: &Context) {
    let runs = |controller| context.settings.runs(controller);
    if runs(Controller::MachineDeployment) {
        require_writes(context, &DEPLOYMENTS, &[&SETS, &REVISIONS]);
        start(
            context,
            Kind::Deployment,
            DeploymentReconciler(context.clone()),
        );
    }
    if runs(Controller::MachineSet) {
        require_writes(context, &SETS, &[&MACHINES]);
        start(context, Kind::Set, SetReconciler(context.clone()));
    }
    if runs(Controller::Machine) {
        require_writes(context, &MACHINES, &[]);
        start(context, Kind::Machine, MachineReconciler(context.clone()));
    }
    if runs(Controller::Cluster) {
        require_writes(context, &CLUSTERS, &[]);
        start(context, Kind::Cluster, ClusterReconciler(context.clone()));
    }
    if runs(Controller::MachineHealthCheck) {
        require_writes(context, &HEALTH_CHECKS, &[]);
    }
    if context.settings.checks_health() {
        start(
            context,
            Kind::HealthCheck,
            HealthCheckReconciler(context.clone()),
        );
    }
    if runs(Controller::ClusterResourceSet) {
        require_writes(context, &RESOURCE_SETS, &[&BINDINGS]);
        start(
            context,
            Kind::ResourceSet,
            ResourceSetReconciler(context.clone()),
        );
        start(context, Kind::Binding, BindingReconciler(context.clone()));
    }
}

fn require_writes(context: &Context, own: &Collection, children: &[&Collection]) {
    let own = scoped(context, own);
    context.process.require(permissions::on(&own, &["patch"]));
    context
        .process
        .require(permissions::on_subresource(&own, "status", "patch"));
    for kind in children {
        context.process.require(permissions::on(
            &scoped(context, kind),
            &["create", "patch", "delete"],
        ));
    }
}

fn start(context: &Context, kind: Kind, reconciler: impl Reconciler<Key = Key>) {
    let queue = context.state.lock().queue(kind).clone();
    let worker_options = WorkerOptions {
        workers: context.settings.workers,
        resync: Duration::from_mins(10),
    };
    context
        .process
        .reconcile(&queue, reconciler, worker_options);
}
