//! Starts the watches and the reconcilers that the chosen controllers need.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::warn;
use trimtab_common::{
    Process, cli, metrics::level, permissions, reconciler::WorkerOptions, watch::Source,
};

use super::{
    in_use::InUseReconciler,
    metrics, node_check,
    policy::{Observers, Router, StatusReconciler},
    reconciler::ServiceReconciler,
    state::State,
    unkept,
};
use crate::{
    model::{
        Endpoints, Node, Pod, Service, Slice,
        collections::{ENDPOINTS, LEASES, NODES, PODS, SERVICES, SLICES},
        in_use,
        policy::Policy,
    },
    plan::{
        Controller, Settings, needs::NeededKinds, outage::GuardSettings, policy::AllowedRanges,
    },
};

/// What the command line tells the running controllers.
pub struct Config {
    pub controllers: Vec<Controller>,
    pub settings: Settings,
    pub guard: Option<GuardSettings>,
    pub checks_nodes: bool,
    pub allowed: AllowedRanges,
    pub workers: WorkerOptions,
    pub batch_period: Duration,
    pub dry_run: bool,
    pub is_elected: bool,
}

pub fn set_up(process: &Process, config: &Config) -> anyhow::Result<()> {
    let controllers = &config.controllers;
    let state = Arc::new(Mutex::new(State::new(
        controllers,
        config.settings,
        config.guard,
        config.batch_period,
        config.dry_run,
    )));
    let needs = NeededKinds(controllers);
    watch_kinds(process, &state, config);
    raise_file_limit();
    let observers =
        Observers::new(process, &state).context("cannot start the thread for lookups")?;
    if needs.policies() {
        keep_policies(process, &state, observers.clone(), config);
    }
    if config.dry_run {
        process.spawn(unkept::report(process.api().clone(), state.clone()));
    } else if needs.policies() && config.is_elected {
        guard_uninstall(process, &state, config);
    }
    if config.checks_nodes {
        let workers = Some(config.workers).filter(|_| !config.dry_run);
        node_check::start(process, &state, config.guard, workers)
            .context("cannot start the thread for the Node check")?;
    }
    process.let_standbys_stand_in();

    let queues: Vec<_> = state
        .lock()
        .controller_states
        .iter()
        .map(|own| (own.controller, own.queue.clone()))
        .collect();
    for (controller, queue) in queues {
        let router = (controller == Controller::Slices).then_some(Router {
            observers: observers.clone(),
            allowed: config.allowed.clone(),
        });
        process.reconcile(
            &queue,
            ServiceReconciler::new(controller, state.clone(), router),
            config.workers,
        );
    }
    process.report_mode(config.mode());
    let reporter = process.clone();
    process.repeat(Duration::from_secs(1), &state, move |state| {
        state.role = reporter.role();
        state.review_guard();
        reporter.report_upstream(state.review_upstream());
        metrics::DIFFERING.set(level(state.services_differing()));
        metrics::SELECTOR_FAULTS.set(level(state.cluster.count_selector_faults()));
    });
    Ok(())
}

/// Also requires the rights that go with each kind.
fn watch_kinds(process: &Process, state: &Arc<Mutex<State>>, config: &Config) {
    let controllers = &config.controllers;
    let needs = NeededKinds(controllers);
    if needs.pods() {
        process.watch(
            Source::protobuf(PODS.clone(), Pod::decode).allow_stale_start(),
            state,
            State::on_pod,
        );
    }
    process.watch(
        Source::protobuf(SERVICES.clone(), Service::decode),
        state,
        State::on_service,
    );
    if needs.nodes() || config.guard.is_some() || config.checks_nodes {
        process.watch(
            Source::protobuf(NODES.clone(), Node::decode),
            state,
            State::on_node,
        );
    }
    if needs.endpoints() {
        let known = state.clone();
        let decode = move |object: &[u8]| {
            Endpoints::decode_beside(object, |key| known.lock().cluster.endpoints(key).cloned())
        };
        process.watch(
            Source::protobuf(ENDPOINTS.clone(), decode),
            state,
            State::on_endpoints,
        );
    }
    if needs.slices() {
        let known = state.clone();
        let decode = move |object: &[u8]| {
            Slice::decode_beside(object, |key| known.lock().cluster.slice(key).cloned())
        };
        process.watch(
            Source::protobuf(SLICES.clone(), decode),
            state,
            State::on_slice,
        );
        process.require(permissions::on(&SLICES, &["create", "update", "delete"]));
    }
    if controllers.contains(&Controller::Endpoints) {
        process.require(permissions::on(&ENDPOINTS, &["create", "update", "delete"]));
    }
    if needs.pods() {
        process.require(permissions::on(&PODS, &["get"]));
        process.require(permissions::on(&SERVICES, &["get"]));
    }
    process.require(permissions::for_events(""));
}

impl Config {
    /// The flags that the subcommands need to know of the leader.
    fn mode(&self) -> String {
        let mut flags = vec![
            format!("--services={}", cli::list_of(&[self.settings.scope])),
            format!("--controllers={}", cli::list_of(&self.controllers)),
        ];
        flags.extend(
            self.allowed
                .0
                .iter()
                .map(|range| format!("--external-cidr={range}")),
        );
        if let Some(GuardSettings { percent, timeout }) = self.guard {
            flags.push(format!("--node-outage-guard={percent}"));
            flags.push(format!("--node-outage-timeout={}s", timeout.as_secs()));
        }
        flags.extend(self.checks_nodes.then_some("--node-check".into()));
        flags.join(" ")
    }
}

fn guard_uninstall(process: &Process, state: &Arc<Mutex<State>>, config: &Config) {
    let namespace = process.lease_namespace();
    let lease = LEASES.within(namespace).named(in_use::LEASE);
    process.require(permissions::on(&lease, &["get", "patch"]));
    let queue = state.lock().in_use_queue.clone();
    process.reconcile(
        &queue,
        InUseReconciler::new(state, namespace),
        config.workers,
    );
}

fn keep_policies(
    process: &Process,
    state: &Arc<Mutex<State>>,
    observers: Observers,
    config: &Config,
) {
    process.watch(Policy::source(""), state, State::on_policy);
    process.require(permissions::on_subresource(&SERVICES, "status", "patch"));
    let queue = state.lock().status_queue.clone();
    process.reconcile(&queue, StatusReconciler(state.clone()), config.workers);
    process.repeat(Duration::from_secs(1), state, move |state| {
        if !state.is_planning() {
            state.forget_policies();
        }
        observers.review(state);
        let records = state.policies.iter().filter(|_| state.leads());
        let missing = records
            .clone()
            .filter(|(key, _)| state.cluster.policies.is_missing(key));
        let reports: Vec<_> = records.filter_map(|(_, it)| it.report.as_ref()).collect();
        metrics::count_policies(&reports, missing.count());
    });
}

/// Each check in flight holds a socket, and the usual soft limit is 1,024.
fn raise_file_limit() {
    let files = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: files.maximum,
            ..files
        },
    ) {
        warn!("cannot raise the limit on open files: {error}");
    }
}
