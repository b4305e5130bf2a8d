//! Starts the watches and the reconcilers.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::{apps::v1::ControllerRevision, core::v1 as core};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use trimtab_cluster_api::{
    self as api,
    collections::{
        CLASSES, CLUSTERS, DEPLOYMENTS, HOW_TO_INSTALL, MACHINES, POOLS, REVISIONS, SETS,
    },
};
use trimtab_common::{Collection, Process, permissions, reconciler::WorkerOptions, watch::Source};

use super::{
    checks::CheckReconciler,
    cluster::ClusterReconciler,
    context::{Context, Settings},
    control_planes::Watches,
    deployment::DeploymentReconciler,
    handlers, metrics,
    policy::PolicyReconciler,
    repair::RepairReconciler,
    state::{State, TemplateWork},
    templates::TemplateReconciler,
};
use crate::{
    model::{Deployment, Machine, Revision, Set, admission::AdmissionObject, policy::POLICIES},
    plan::policy::Policy,
};

/// The running safeguards.
#[derive(Clone)]
pub struct Safeguards(Arc<Context>);

impl Safeguards {
    /// Starts them in `process`, for as long as that lives.
    pub fn start(process: &Process, settings: Settings) -> Self {
        let context = Arc::new(Context {
            process: process.clone(),
            state: Arc::new(Mutex::new(State::new(settings.watch_filter.clone()))),
            settings,
            caught_up: tokio::sync::Mutex::default(),
            probing: tokio::sync::Mutex::default(),
            kinds: Mutex::default(),
            control_planes: Watches::default(),
        });
        api::metrics::declare();
        watch(&context);
        require_rights(&context);
        reconcile(&context);
        let shared = context.clone();
        process.repeat(Duration::from_secs(1), &context.state, move |state| {
            metrics::update(state);
            shared.control_planes.review(state);
            // No event reaches the caches when a watch sets an object aside.
            let unreadable = shared.process.api().unreadable();
            if state.unreadable != unreadable {
                state.unreadable = unreadable;
                state.touch_all();
            }
        });
        Self(context)
    }

    /// Stops all their writes, or lets them go on. What is held stays so.
    pub fn suspend(&self, is_suspended: bool) {
        let mut state = self.0.state.lock();
        if std::mem::replace(&mut state.is_suspended, is_suspended) && !is_suspended {
            state.touch_all();
            state.template_queue.add(TemplateWork::All);
        }
    }
}

/// One of Cluster API's kinds, stored as `S`, of which `T` is kept.
fn source<S: DeserializeOwned + 'static, T: for<'a> From<&'a S> + 'static>(
    kind: Collection,
) -> Source<T> {
    Source::json(kind, |stored: S| T::from(&stored)).if_missing(HOW_TO_INSTALL)
}

fn watch(context: &Context) {
    let Context { process, state, .. } = context;
    let deployments = source::<api::MachineDeployment, Deployment>(context.scoped(&DEPLOYMENTS));
    process.watch(deployments, state, handlers::on_deployment);
    let sets = source::<api::MachineSet, Set>(context.scoped(&SETS));
    process.watch(sets, state, handlers::on_set);
    let machines = source::<api::Machine, Machine>(context.scoped(&MACHINES));
    process.watch(machines, state, handlers::on_machine);
    let clusters = Source::json(context.scoped(&CLUSTERS), |it| it).if_missing(HOW_TO_INSTALL);
    process.watch(clusters, state, handlers::on_cluster);
    let classes = Source::json(context.scoped(&CLASSES), |it| it).optional();
    process.watch(classes, state, handlers::on_class);
    let pools = Source::json(context.scoped(&POOLS), |it| it).optional();
    process.watch(pools, state, handlers::on_pool);
    let revisions = Source::json(context.scoped(&REVISIONS), |it: ControllerRevision| {
        Revision::from(it)
    });
    process.watch(revisions, state, handlers::on_revision);

    let mut namespaces = Collection::of::<core::Namespace>();
    if !context.settings.namespace.is_empty() {
        namespaces = namespaces.named(&context.settings.namespace);
    }
    process.watch(
        Source::json(namespaces, |it| it),
        state,
        handlers::on_namespace,
    );
    let policies = Source::json(POLICIES.clone(), Policy::new).optional();
    process.watch(policies, state, handlers::on_policy);
    process.watch(
        AdmissionObject::policies(),
        state,
        handlers::on_admission_policy,
    );
    process.watch(
        AdmissionObject::bindings(),
        state,
        handlers::on_admission_binding,
    );
    if context.settings.needs_crd {
        require_crd(process);
    }
}

/// Keeps the process unready while the CRD is missing. It goes on working, since the deployments that it guards still
/// have to scale, and to say what they wait for.
fn require_crd(process: &Process) {
    const MISSING: &str = "the CRD rolloutpolicies.trimtab.dev is not installed: install the chart with crds.install=true, or run `kubectl apply -f crds/`";
    let check = process.check("looking for the CRD of RolloutPolicy");
    let client = process.api().clone();
    process.spawn(async move {
        let kind = POLICIES.resource();
        loop {
            let mut pause = Duration::from_secs(1);
            if let Ok(served) = client.discover(&kind.api_version).await {
                let mut resources = served.iter().flat_map(|it| &it.resources);
                let is_served = resources.any(|it| it.name == kind.plural);
                if is_served {
                    check.report(None);
                } else if check.report(Some(MISSING.into())) {
                    tracing::error!("{MISSING}");
                }
                pause = Duration::from_secs(if is_served { 30 } else { 2 });
            }
            tokio::time::sleep(pause).await;
        }
    });
}

fn require_rights(context: &Context) {
    let deployments = context.scoped(&DEPLOYMENTS);
    for rights in [
        permissions::on(&deployments, &["patch"]),
        permissions::on_subresource(&deployments, "status", "patch"),
        permissions::on(&context.scoped(&CLUSTERS), &["patch"]),
        permissions::on_subresource(&context.scoped(&CLUSTERS), "status", "patch"),
        // It creates a set only as a dry run, to see that refused.
        permissions::on(&context.scoped(&SETS), &["create", "patch"]),
        permissions::on(&context.scoped(&MACHINES), &["patch"]),
        permissions::on(&context.scoped(&REVISIONS), &["create", "patch", "delete"]),
        permissions::on_subresource(&POLICIES, "status", "patch"),
        permissions::for_events(&context.settings.namespace),
    ] {
        context.process.require(rights);
    }
}

fn reconcile(context: &Arc<Context>) {
    let options = WorkerOptions {
        workers: context.settings.workers,
        resync: Duration::from_mins(10),
    };
    let templates = TemplateReconciler {
        context: context.clone(),
    };
    let deployments = DeploymentReconciler {
        context: context.clone(),
        templates: templates.clone(),
    };
    let policies = PolicyReconciler(context.clone());
    let state = context.state.lock();
    let process = &context.process;
    let repairs = RepairReconciler {
        context: context.clone(),
        summaries: Mutex::default(),
    };
    process.reconcile(
        &state.cluster_queue,
        ClusterReconciler(context.clone()),
        options,
    );
    process.reconcile(
        &state.check_queue,
        CheckReconciler(context.clone()),
        options,
    );
    process.reconcile(&state.repair_queue, repairs, options);
    process.reconcile(&state.deployment_queue, deployments, options);
    process.reconcile(&state.policy_queue, policies, options);
    process.reconcile(&state.template_queue, templates, options);
}
