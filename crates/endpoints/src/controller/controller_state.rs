//! What each of the three controllers remembers for itself.

use foldhash::{HashMap, HashSet};
use tokio::time::Instant;
use tracing::{info, warn};
use trimtab_common::{
    Key, Queue,
    upstream::{Transition, UpstreamGuard},
    watch::Revision,
};

use super::metrics;
use crate::plan::{Controller, Notice, Plan, Tally, upstream, upstream::Interventions};

/// One controller's queue, and what it remembers.
pub struct ControllerState {
    pub controller: Controller,
    pub queue: Queue<Key>,
    pub records: HashMap<Key, ServiceRecord>,
    /// Since when each Service has had changes planned that nobody has made.
    pub differing: HashMap<Key, Instant>,
    /// Names whose Endpoints is to go if it has no Service. One that is made later may precede its Service.
    pub orphans: HashSet<Key>,
    /// The evidence is the Service that upstream has last written for.
    pub upstream: UpstreamGuard<Key>,
    pub interventions: Interventions,
    /// The Pods' revision when this process began to lead. Until the watch gets there, it may lack what a former leader knew.
    pub pods_at_start: Option<Revision>,
}

/// What is remembered of a Service from one reconcile to the next. There is none before the first.
#[derive(Default)]
pub struct ServiceRecord {
    /// The earliest change of readiness that has yet to be written, in Unix seconds.
    pub trigger: Option<i64>,
    /// Nobody else has written its objects since a plan agreed with them, or was confirmed.
    pub is_verified: bool,
    /// In a dry run: its last plan would give traffic to a Pod, or take it from one.
    pub is_misrouted: bool,
    pub reported: Vec<Notice>,
    pub tally: Tally,
    /// The revisions that the last plan writes over. The event that follows each is our own write, or one
    /// that makes ours fail and be planned again, so it needs no reconcile of its own.
    pub overwritten: Vec<String>,
}

impl ServiceRecord {
    /// Takes in a plan that is the leader's to carry out and to report.
    pub fn follow_leader(&mut self, plan: &Plan) {
        self.reported.clone_from(&plan.notices);
        self.overwritten.clear();
        if plan.changes.is_empty() {
            self.trigger = None;
        }
    }
}

impl ControllerState {
    pub fn new(controller: Controller) -> Self {
        metrics::declare(controller);
        let queue = Queue::new(match controller {
            Controller::Slices => "endpoint_slice",
            Controller::Endpoints => "endpoint",
            Controller::Mirror => "endpoint_slice_mirroring",
        });
        Self {
            controller,
            queue,
            records: HashMap::default(),
            differing: HashMap::default(),
            orphans: HashSet::default(),
            upstream: UpstreamGuard::default(),
            interventions: Interventions::default(),
            pods_at_start: None,
        }
    }

    pub fn remember_trigger(&mut self, service: &Key, time: Option<i64>) {
        if let (Some(record), Some(time)) = (self.records.get_mut(service), time) {
            record.trigger = Some(record.trigger.map_or(time, |earlier| earlier.min(time)));
        }
    }

    pub fn forget(&mut self, service: &Key) {
        self.differing.remove(service);
        if let Some(record) = self.records.remove(service) {
            metrics::move_gauges(self.controller, record.tally, Tally::default());
        }
    }

    pub fn set_upstream(&mut self, evidence: Option<Key>) {
        match self.upstream.update(evidence) {
            Transition::Appeared => {
                metrics::set_upstream_running(self.controller, true);
                warn!("{}", upstream::advice(self.controller));
            }
            Transition::Left => {
                self.interventions = Interventions::default();
                metrics::set_upstream_running(self.controller, false);
                let name = upstream::upstream_name(self.controller);
                info!("kube-controller-manager's {name} has stopped correcting things: resuming");
                self.differing
                    .keys()
                    .for_each(|key| self.queue.add(key.clone()));
            }
            Transition::Unchanged => {}
        }
    }
}
