//! Starts the watches and the reconcilers that the chosen controllers need.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use trimtab_common::{
    Process, cli, metrics::level, permissions, reconciler::WorkerOptions, watch::Source,
};

use super::{metrics, reconciler::ServiceReconciler, state::State};
use crate::{
    model::{
        Endpoints, Node, Pod, Service, Slice,
        collections::{ENDPOINTS, NODES, PODS, SERVICES, SLICES},
    },
    plan::{Controller, Settings, needs::NeededKinds},
};

/// What the command line tells the running controllers.
pub struct Config {
    pub controllers: Vec<Controller>,
    pub settings: Settings,
    pub workers: WorkerOptions,
    pub batch_period: Duration,
    pub dry_run: bool,
}

pub fn set_up(process: &Process, config: &Config) {
    let controllers = &config.controllers;
    let state = Arc::new(Mutex::new(State::new(
        controllers,
        config.settings,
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
    if needs.nodes() {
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

    let queues: Vec<_> = state
        .lock()
        .controller_states
        .iter()
        .map(|own| (own.controller, own.queue.clone()))
        .collect();
    for (controller, queue) in queues {
        process.reconcile(
            &queue,
            ServiceReconciler::new(controller, state.clone()),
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
        reporter.report_upstream(state.review_upstream());
        metrics::DIFFERING.set(level(state.services_differing()));
        metrics::SELECTOR_FAULTS.set(level(state.cluster.count_selector_faults()));
    });
}
