//! Starts the watches and the reconcilers that the chosen controllers need.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::warn;
use trimtab_common::{
    Process, cli, metrics::level, permissions, reconciler::WorkerOptions, watch::Source,
};

use super::{
    metrics,
    policy::{self, Observers, Router, StatusReconciler},
    reconciler::ServiceReconciler,
    state::State,
};
use crate::{
    model::{
        Endpoints, Node, Pod, Service, Slice,
        collections::{ENDPOINTS, NODES, PODS, SERVICES, SLICES},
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
    pub allowed: AllowedRanges,
    pub workers: WorkerOptions,
    pub batch_period: Duration,
    pub dry_run: bool,
}

pub fn set_up(process: &Process, config: &Config) {
    let controllers = &config.controllers;
    let state = Arc::new(Mutex::new(State::new(
        controllers,
        config.settings,
        config.guard,
        config.batch_period,
        config.dry_run,
    )));
    let needs = NeededKinds(controllers);
    if needs.pods() {
        process.watch(
            Source::protobuf(PODS.clone(), Pod::decode).allow_stale_start(),
            &state,
            State::on_pod,
        );
    }
    process.watch(
        Source::protobuf(SERVICES.clone(), Service::decode),
        &state,
        State::on_service,
    );
    if needs.nodes() || config.guard.is_some() {
        process.watch(
            Source::protobuf(NODES.clone(), Node::decode),
            &state,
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
            &state,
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
            &state,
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

    if needs.policies() {
        keep_policies(process, &state, config);
    }

    let queues: Vec<_> = state
        .lock()
        .controller_states
        .iter()
        .map(|own| (own.controller, own.queue.clone()))
        .collect();
    for (controller, queue) in queues {
        let router = (controller == Controller::Slices).then_some(Router {
            observers: Observers {
                process: process.clone(),
                state: state.clone(),
            },
            allowed: config.allowed.clone(),
        });
        process.reconcile(
            &queue,
            ServiceReconciler::new(controller, state.clone(), router),
            config.workers,
        );
    }
    process.report_mode(format!(
        "--services={} --controllers={}",
        cli::list_of(&[config.settings.scope]),
        cli::list_of(controllers)
    ));
    let reporter = process.clone();
    process.repeat(Duration::from_secs(1), &state, move |state| {
        state.review_guard();
        reporter.report_upstream(state.review_upstream());
        metrics::DIFFERING.set(level(state.services_differing()));
        metrics::SELECTOR_FAULTS.set(level(state.cluster.count_selector_faults()));
    });
}

fn keep_policies(process: &Process, state: &Arc<Mutex<State>>, config: &Config) {
    process.watch(Policy::source(""), state, State::on_policy);
    let queue = state.lock().status_queue.clone();
    process.reconcile(&queue, StatusReconciler(state.clone()), config.workers);
    process.repeat(Duration::from_secs(1), state, policy::review);
    // Each check in flight holds a socket, and the usual soft limit is 1,024.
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
