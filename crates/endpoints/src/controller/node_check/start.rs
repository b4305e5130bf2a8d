//! Starts the checks, their review and their record.

use std::{io, sync::Arc};

use parking_lot::Mutex;
use trimtab_common::{Key, Process, permissions, reconciler::WorkerOptions, watch::Source};

use super::{checker::Checker, record::RecordReconciler};
use crate::{
    controller::{state::State, thread},
    model::{collections::LEASES, silent_nodes::LEASE},
    plan::{
        node_check::{NodeCheck, timing::REVIEW_PERIOD},
        outage::GuardSettings,
    },
};

/// A dry run has no `workers`, and records nothing.
pub fn start(
    process: &Process,
    state: &Arc<Mutex<State>>,
    guard: Option<GuardSettings>,
    workers: Option<WorkerOptions>,
) -> io::Result<()> {
    let rules = NodeCheck::new(guard.map(|it| it.percent));
    let checker = Checker::new(rules, state.clone(), thread::start("node-check")?);
    let queue = checker.record_queue.clone();
    let checker = Arc::new(Mutex::new(checker));
    let namespace = process.lease_namespace();
    let record = LEASES.within(namespace).named(LEASE);
    process.watch(
        Source::objects(record.clone()),
        &checker,
        Checker::on_record,
    );
    // Without these, a live Node that only we cannot reach would stay withdrawn.
    process.require(permissions::on(
        &LEASES.within("kube-node-lease"),
        &["list", "watch"],
    ));
    if let Some(workers) = workers {
        process.require(permissions::on(&record, &["get", "patch"]));
        let reconciler = RecordReconciler {
            checker: checker.clone(),
            lease: Key::new(namespace, LEASE),
        };
        process.reconcile(&queue, reconciler, workers);
    }
    let own = Arc::downgrade(&checker);
    let watcher = process.clone();
    process.repeat(REVIEW_PERIOD, &checker, move |it| it.review(&watcher, &own));
    Ok(())
}
