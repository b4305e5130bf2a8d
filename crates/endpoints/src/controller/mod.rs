//! The running controller: watches that fill the [`Cluster`] and say which Services to look at.

mod confirm;
mod metrics;
mod reconciler;
mod state;
mod write;

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use trimtab_common::{Process, metrics::level, permissions, reconciler::Pace, watch::Source};

use self::{reconciler::PartReconciler, state::State};
use crate::{
    cli::Options,
    model::{Endpoints, Node, Pod, Service, Slice},
    plan::Part,
    sources::{ENDPOINTS, NODES, Needs, PODS, SERVICES, SLICES},
};

pub fn set_up(process: &Process, options: &Options, dry_run: bool) {
    let parts = options.parts();
    let state = Arc::new(Mutex::new(State::new(
        &parts,
        options.settings(),
        options.batch_period,
        dry_run,
    )));
    let needs = Needs(&parts);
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
    if parts.contains(&Part::Endpoints) {
        process.require(permissions::on(&ENDPOINTS, &["create", "update", "delete"]));
    }
    if needs.pods() {
        process.require(permissions::on(&PODS, &["get"]));
        process.require(permissions::on(&SERVICES, &["get"]));
    }
    process.require(permissions::for_events(""));

    let pace = Pace {
        workers: options.workers(),
        resync: options.resync_period,
    };
    let queues: Vec<_> = state
        .lock()
        .lanes
        .iter()
        .map(|lane| (lane.part, lane.queue.clone()))
        .collect();
    for (part, queue) in queues {
        process.reconcile(&queue, PartReconciler::new(part, state.clone()), pace);
    }
    process.repeat(Duration::from_secs(1), &state, |state| {
        metrics::DIFFERING.set(level(state.services_differing()));
    });
}
