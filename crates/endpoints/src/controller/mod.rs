//! The running controller: watches that fill the [`Cluster`] and say which Services to look at.

mod metrics;
mod reconciler;
mod state;
mod write;

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Event as KubeEvent;
use parking_lot::Mutex;
use trimtab_common::{
    Collection, Process, permissions,
    reconciler::Pace,
    watch::{Event, Source},
};

use self::{reconciler::PartReconciler, state::State};
use crate::{
    cli::Options,
    model::{Endpoints, Node, Pod, Service, Slice},
    plan::Part,
    sources::{ENDPOINTS, NODES, Needs, PODS, SERVICES, SLICES},
};

pub fn set_up(process: &Process, options: &Options, dry_run: bool) {
    let parts = options.parts();
    let state = Arc::new(Mutex::new(State::new(&parts, options.settings(), options.batch_period, dry_run)));
    let needs = Needs(&parts);
    if needs.pods() {
        process.watch(
            Source::protobuf(PODS.clone(), Pod::decode).allow_stale_start(),
            feed(&state, State::on_pod),
        );
    }
    process.watch(Source::protobuf(SERVICES.clone(), Service::decode), feed(&state, State::on_service));
    if needs.nodes() {
        process.watch(Source::protobuf(NODES.clone(), Node::decode), feed(&state, State::on_node));
    }
    if needs.endpoints() {
        process
            .watch(Source::protobuf(ENDPOINTS.clone(), Endpoints::decode), feed(&state, State::on_endpoints));
    }
    if needs.slices() {
        process.watch(Source::protobuf(SLICES.clone(), Slice::decode), feed(&state, State::on_slice));
        process.require(permissions::on(&SLICES, &["create", "update", "delete"]));
    }
    if parts.contains(&Part::Endpoints) {
        process.require(permissions::on(&ENDPOINTS, &["create", "update", "delete"]));
    }
    if needs.pods() {
        process.require(permissions::on(&PODS, &["get"]));
        process.require(permissions::on(&SERVICES, &["get"]));
    }
    process.require(permissions::on(&Collection::of::<KubeEvent>(), &["create", "patch"]));

    let pace = Pace { workers: options.workers(), resync: options.resync_period };
    let queues: Vec<_> = state.lock().lanes.iter().map(|lane| (lane.part, lane.queue.clone())).collect();
    for (part, queue) in queues {
        process.reconcile(&queue, PartReconciler::new(part, state.clone()), pace);
    }
    process.spawn(async move {
        loop {
            metrics::DIFFERING.set(trimtab_common::metrics::level(state.lock().services_differing()));
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    });
}

fn feed<T>(state: &Arc<Mutex<State>>, handle: fn(&mut State, Event<T>)) -> impl FnMut(Event<T>) + use<T> {
    let state = state.clone();
    move |event| handle(&mut state.lock(), event)
}
