//! Starts the watches and the reconciler.

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

use ipnet::IpNet;
use parking_lot::Mutex;
use trimtab_common::{
    Process, Queue, permissions, proto, reconciler::WorkerOptions, watch::Source,
};

use super::{
    metrics,
    reconciler::RangeReconciler,
    state::{Context, State},
};
use crate::{
    model,
    model::{Address, DEFAULT, Node, POOLS, RANGES, Range, namespace::NAMESPACES},
};

const WORKER_OPTIONS: WorkerOptions = WorkerOptions {
    workers: NonZeroUsize::new(6).unwrap(),
    resync: Duration::from_mins(10),
};

pub async fn set_up(
    process: &Process,
    default: Option<Vec<IpNet>>,
    once: bool,
) -> anyhow::Result<()> {
    model::check_served(process.api()).await?;
    let queue = Queue::new("servicecidr");
    let state = State::new(queue.clone(), default, once, process.check("bootstrapping"));
    let context = Context {
        state: Arc::new(Mutex::new(state)),
    };
    process.watch(Range::source(), &context.state, State::on_range);
    process.watch(Address::source(), &context.state, State::on_address);
    let name =
        |namespace: &[u8]| proto::string_at(proto::message_at(namespace, 1)?, 1).map(String::from);
    process.watch(
        Source::protobuf(NAMESPACES.clone(), name),
        &context.state,
        State::on_namespace,
    );
    process.require(permissions::on(&RANGES.named(DEFAULT), &["get"]));
    process.require(permissions::on(&RANGES, &["create", "patch"]));
    process.require(permissions::on_subresource(&RANGES, "status", "patch"));
    process.require(permissions::on(&NAMESPACES, &["create"]));
    process.require(permissions::for_events("default"));
    if !once {
        process.watch(Node::source(), &context.state, State::on_node);
        process.watch(
            Source::objects(POOLS.clone()).optional(),
            &context.state,
            State::on_pool,
        );
        process.require(permissions::on_subresource(&POOLS, "status", "patch"));
        process.repeat(Duration::from_secs(1), &context.state, metrics::update);
    }
    process.reconcile(&queue, RangeReconciler(context), WORKER_OPTIONS);
    Ok(())
}
