//! Starts the watches and the reconcilers that the settings call for.

use std::time::Duration;

use serde::de::DeserializeOwned;
use trimtab_common::{
    Collection, Key, Process, Reconciler, permissions, reconciler::Pace, watch::Source,
};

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
    settings::{Controller, Settings},
    state::{Kind, State},
};
use crate::model::{
    BINDINGS, CLUSTERS, Cluster, Crd, DEPLOYMENTS, DRAIN_RULES, EXTENSIONS, HEALTH_CHECKS,
    MACHINES, POOLS, RESOURCE_SETS, REVISIONS, SETS, Unsupported,
    managed_fields::{self, Child},
    owners::{self, Object},
};

const HOW_TO_INSTALL: &str =
    "install the chart with crds.install=true, or run `kubectl create -f crds/cluster-api/`";

pub fn set_up(process: &Process, settings: Settings) {
    metrics::declare();
    let context = Context::new(process, settings);
    context.start_watches();
    context.look_out_for_manager();
    process.require(permissions::for_events(&context.settings.namespace));
    process.repeat(Duration::from_secs(1), &context.state, |state| {
        metrics::count_clusters(state);
    });
    context.look_out_for_unreadable();
    context.start_reconcilers();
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

impl Context {
    fn scoped(&self, kind: &Collection) -> Collection {
        kind.within(&self.settings.namespace)
    }

    fn start_watches(&self) {
        let process = &self.process;
        let state = &self.state;
        let read_cluster = |object| {
            let mut cluster = Cluster::from_json(object)?;
            managed_fields::shrink(&mut cluster.metadata, None);
            Ok(cluster)
        };
        process.watch(
            source(self.scoped(&DEPLOYMENTS), None),
            state,
            State::on_deployment,
        );
        process.watch(
            source(self.scoped(&SETS), Some(("MachineDeployment", Child::Set))),
            state,
            State::on_set,
        );
        process.watch(
            source(self.scoped(&MACHINES), Some(("MachineSet", Child::Machine))),
            state,
            State::on_machine,
        );
        process.watch(
            Source::try_json(self.scoped(&CLUSTERS), read_cluster).if_missing(HOW_TO_INSTALL),
            state,
            State::on_cluster,
        );
        process.watch(
            Source::objects(self.scoped(&REVISIONS)),
            state,
            State::on_revision,
        );
        process.watch(Crd::source(), state, State::on_crd);
        process.watch(
            Source::objects(self.scoped(&DRAIN_RULES)).optional(),
            state,
            |state, event| {
                state.drain_rules.apply(event);
            },
        );
        if self.settings.runs(Controller::Cluster) {
            process.watch(
                Unsupported::source(self.scoped(&POOLS)),
                state,
                State::on_pool,
            );
            process.watch(
                Unsupported::source(EXTENSIONS.clone()),
                state,
                State::on_extension,
            );
        }
        let checks = source(self.scoped(&HEALTH_CHECKS), None);
        if self.settings.runs(Controller::MachineHealthCheck) {
            process.watch(checks, state, State::on_health_check);
        } else if self.settings.checks_health() {
            process.watch(checks.optional(), state, State::on_health_check);
        }
        if self.settings.runs(Controller::ClusterResourceSet) {
            process.watch(
                source(self.scoped(&RESOURCE_SETS), None),
                state,
                State::on_resource_set,
            );
            process.watch(
                source(self.scoped(&BINDINGS), None),
                state,
                State::on_binding,
            );
        }
    }

    fn start_reconcilers(&self) {
        let runs = |controller| self.settings.runs(controller);
        if runs(Controller::MachineDeployment) {
            self.require_writes(&DEPLOYMENTS, &[&SETS, &REVISIONS]);
            self.start(Kind::Deployment, DeploymentReconciler(self.clone()));
        }
        if runs(Controller::MachineSet) {
            self.require_writes(&SETS, &[&MACHINES]);
            self.start(Kind::Set, SetReconciler(self.clone()));
        }
        if runs(Controller::Machine) {
            self.require_writes(&MACHINES, &[]);
            self.start(Kind::Machine, MachineReconciler(self.clone()));
        }
        if runs(Controller::Cluster) {
            self.require_writes(&CLUSTERS, &[]);
            self.start(Kind::Cluster, ClusterReconciler(self.clone()));
        }
        if runs(Controller::MachineHealthCheck) {
            self.require_writes(&HEALTH_CHECKS, &[]);
        }
        if self.settings.checks_health() {
            self.start(Kind::HealthCheck, HealthCheckReconciler(self.clone()));
        }
        if runs(Controller::ClusterResourceSet) {
            self.require_writes(&RESOURCE_SETS, &[&BINDINGS]);
            self.start(Kind::ResourceSet, ResourceSetReconciler(self.clone()));
            self.start(Kind::Binding, BindingReconciler(self.clone()));
        }
    }

    fn require_writes(&self, own: &Collection, children: &[&Collection]) {
        let own = self.scoped(own);
        self.process.require(permissions::on(&own, &["patch"]));
        self.process
            .require(permissions::on_subresource(&own, "status", "patch"));
        for kind in children {
            self.process.require(permissions::on(
                &self.scoped(kind),
                &["create", "patch", "delete"],
            ));
        }
    }

    fn start(&self, kind: Kind, reconciler: impl Reconciler<Key = Key>) {
        let queue = self.state.lock().queue(kind).clone();
        let pace = Pace {
            workers: self.settings.workers,
            resync: Duration::from_mins(10),
        };
        self.process.reconcile(&queue, reconciler, pace);
    }
}
