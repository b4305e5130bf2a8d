//! What the controller knows, and which Services each watch event concerns.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use tokio::time::Instant;
use tracing::{info, warn};
use trimtab_common::{
    Delta, Key, Queue,
    watch::{Event, Revision},
};

use super::metrics;
use crate::{
    cluster::Cluster,
    model::{Endpoints, Manager, Meta, Node, Pod, Service, Slice, names},
    plan::{Notice, Part, Scope, Settings, Tally},
};

/// A difference younger than this is taken for a change in flight.
const IN_FLIGHT: Duration = Duration::from_secs(2);

pub struct State {
    pub cluster: Cluster,
    pub settings: Settings,
    pub lanes: Vec<Lane>,
    batch_period: Duration,
    /// Only a process that writes upstream's objects can get into a duel over them.
    may_duel: bool,
}

/// One controller's queue, and what it remembers.
pub struct Lane {
    pub part: Part,
    pub queue: Queue<Key>,
    pub memos: HashMap<Key, Memo>,
    /// Since when each Service has had changes planned that nobody has made.
    pub differing: HashMap<Key, Instant>,
    /// Names whose Endpoints is to go if it has no Service. One that is made later may precede its Service.
    pub orphans: HashSet<Key>,
    pub rival: Rival,
    /// The Pods' revision when this term began. Until the watch gets there, it may lack what a former leader knew.
    pub pods_at_start: Option<Revision>,
}

/// What is remembered of a Service from one reconcile to the next. There is none before the first.
#[derive(Default)]
pub struct Memo {
    /// The earliest change of readiness that has yet to be written, in Unix seconds.
    pub trigger: Option<i64>,
    /// Nobody else has written its objects since a plan agreed with them, or was confirmed.
    pub is_proven: bool,
    pub told: Vec<Notice>,
    pub tally: Tally,
    /// The revisions that the last plan writes over. The event that follows each is our own write, or one
    /// that makes ours fail and be planned again, so it needs no reconcile of its own.
    pub overwritten: Vec<String>,
}

/// Whether kube-controller-manager still runs the same controller.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rival {
    Absent,
    Seen,
    /// Seen, and an Event has said so.
    Announced,
}

impl State {
    pub fn new(parts: &[Part], settings: Settings, batch_period: Duration, dry_run: bool) -> Self {
        let lanes = parts.iter().map(|&part| Lane::new(part)).collect();
        Self {
            cluster: Cluster::default(),
            settings,
            lanes,
            batch_period,
            may_duel: settings.scope == Scope::All && !dry_run,
        }
    }

    pub fn on_pod(&mut self, event: Event<Pod>) {
        let deltas = self.cluster.apply_pod(event);
        if !self.is_leading() {
            return;
        }
        for Delta { old, new } in deltas {
            let before: HashSet<_> = old
                .iter()
                .flat_map(|old| self.cluster.services_of(old))
                .map(|it| &it.key)
                .collect();
            let advanced = new.as_ref().map(|new| new.ready_changed)
                > old.as_ref().map(|old| old.ready_changed);
            let mut concerned: HashMap<_, _> = before.iter().map(|&key| (key, None)).collect();
            if let Some(new) = &new {
                for Service { key, .. } in self.cluster.services_of(new).map(|service| &**service) {
                    concerned.insert(
                        key,
                        new.ready_changed
                            .filter(|_| advanced || !before.contains(key)),
                    );
                }
            }
            for lane in self
                .lanes
                .iter_mut()
                .filter(|lane| lane.part != Part::Mirror)
            {
                for (&key, &trigger) in &concerned {
                    lane.remember_trigger(key, trigger);
                    lane.queue.add_after(key.clone(), self.batch_period);
                }
            }
        }
    }

    pub fn on_service(&mut self, event: Event<Service>) {
        for delta in self.cluster.apply_service(event) {
            metrics::count_distribution(&delta);
            let Some(key) = delta.both().next().map(|service| &service.key) else {
                continue;
            };
            let ended = delta
                .old
                .as_ref()
                .is_some_and(|old| delta.new.as_ref().is_none_or(|new| new.uid != old.uid));
            for lane in self.lanes.iter_mut().filter(|lane| lane.queue.is_open()) {
                if ended {
                    lane.forget(key);
                    lane.orphans.insert(key.clone());
                }
                lane.queue.add(key.clone());
            }
        }
    }

    pub fn on_node(&mut self, event: Event<Node>) {
        let capacity = self.is_leading().then(|| self.cluster.capacity().clone());
        let deltas = self.cluster.apply_node(event);
        let (Some(capacity), Some(lane)) = (
            capacity,
            self.lanes.iter().find(|lane| lane.part == Part::Slices),
        ) else {
            return;
        };
        for delta in deltas {
            if delta.old.as_ref().map(|node| &node.zone)
                != delta.new.as_ref().map(|node| &node.zone)
            {
                let pods = delta
                    .both()
                    .take(1)
                    .flat_map(|node| self.cluster.pods_on(&node.name));
                pods.flat_map(|pod| self.cluster.services_of(pod))
                    .for_each(|service| lane.queue.add(service.key.clone()));
            }
        }
        if capacity != *self.cluster.capacity() {
            lane.queue.sweep(
                self.cluster
                    .services_with_auto_hints()
                    .map(|service| service.key.clone()),
            );
        }
    }

    pub fn on_endpoints(&mut self, event: Event<Endpoints>) {
        let live = matches!(event, Event::Apply(_));
        for delta in self.cluster.apply_endpoints(event) {
            let Some(key) = delta.both().next().map(|endpoints| &endpoints.meta.key) else {
                continue;
            };
            let old = delta.old.as_ref().map(|it| &it.meta);
            let new = delta.new.as_ref().map(|it| &it.meta);
            let is_upstreams_kind =
                new.is_some_and(|new| !new.labels.has(names::ENDPOINTS_MANAGED_BY, names::TRIMTAB));
            self.on_output(
                Part::Endpoints,
                key,
                old,
                new.filter(|_| live && is_upstreams_kind),
            );
            self.on_output(Part::Mirror, key, None, None);
        }
    }

    pub fn on_slice(&mut self, event: Event<Slice>) {
        let live = matches!(event, Event::Apply(_));
        for delta in self.cluster.apply_slice(event) {
            let old = delta.old.as_ref().map(|slice| &slice.meta);
            let left = delta.old.iter().filter(|old| {
                delta
                    .new
                    .as_ref()
                    .is_none_or(|new| new.meta.labels != old.meta.labels)
            });
            for (slice, is_new) in left
                .map(|it| (it, false))
                .chain(delta.new.iter().map(|it| (it, true)))
            {
                let Some((service, manager)) = slice.kept_for() else {
                    continue;
                };
                let part = if manager == Manager::Mirror {
                    Part::Mirror
                } else {
                    Part::Slices
                };
                self.on_output(
                    part,
                    &service,
                    old,
                    (live && is_new && manager != Manager::Trimtab).then_some(&slice.meta),
                );
            }
        }
    }

    /// An object of `service` has changed. `written` is its metadata if we watched that happen, and it is
    /// one that upstream's controller would keep too.
    fn on_output(&mut self, part: Part, service: &Key, old: Option<&Meta>, written: Option<&Meta>) {
        let Some(lane) = self.lanes.iter_mut().find(|lane| lane.part == part) else {
            return;
        };
        lane.differing.remove(service);
        let is_expected = |old: &Meta| {
            lane.memos
                .get(service)
                .is_some_and(|memo| memo.overwritten.contains(&old.revision))
        };
        if !(old.is_some_and(is_expected) && written.is_some_and(|new| new.trimtab_wrote.is_some()))
        {
            lane.memos
                .entry(service.clone())
                .and_modify(|memo| memo.is_proven = false);
            lane.queue.add(service.clone());
        }
        let Some(new) = written.filter(|_| self.may_duel) else {
            return;
        };
        if new.upstream_wrote > old.and_then(|old| old.upstream_wrote) {
            lane.back_off();
        } else if new.trimtab_wrote > old.and_then(|old| old.trimtab_wrote) && !lane.queue.is_open()
        {
            // A standby learns from the leader's writes that the rival has gone.
            lane.resume();
        }
    }

    pub fn lane(&mut self, part: Part) -> Option<(&mut Lane, &Cluster)> {
        Some((
            self.lanes.iter_mut().find(|lane| lane.part == part)?,
            &self.cluster,
        ))
    }

    pub fn services_differing(&self) -> usize {
        let differing = self
            .lanes
            .iter()
            .filter(|lane| lane.queue.is_open())
            .flat_map(|lane| &lane.differing);
        differing
            .filter(|(_, since)| since.elapsed() >= IN_FLIGHT)
            .map(|(key, _)| key)
            .collect::<HashSet<_>>()
            .len()
    }

    fn is_leading(&self) -> bool {
        self.lanes.iter().any(|lane| lane.queue.is_open())
    }
}

impl Lane {
    fn new(part: Part) -> Self {
        metrics::declare(part);
        let queue = Queue::new(match part {
            Part::Slices => "endpoint_slice",
            Part::Endpoints => "endpoint",
            Part::Mirror => "endpoint_slice_mirroring",
        });
        let (memos, differing, orphans) = Default::default();
        Self {
            part,
            queue,
            memos,
            differing,
            orphans,
            rival: Rival::Absent,
            pods_at_start: None,
        }
    }

    pub fn remember_trigger(&mut self, service: &Key, time: Option<i64>) {
        if let (Some(memo), Some(time)) = (self.memos.get_mut(service), time) {
            memo.trigger = Some(memo.trigger.map_or(time, |earlier| earlier.min(time)));
        }
    }

    pub fn forget(&mut self, service: &Key) {
        self.differing.remove(service);
        if let Some(memo) = self.memos.remove(service) {
            metrics::move_gauges(self.part, memo.tally, Tally::default());
        }
    }

    /// What to tell whoever runs the cluster about the rival.
    pub fn advice(&self) -> String {
        let name = metrics::upstream_name(self.part);
        format!(
            "kube-controller-manager still runs its {name}, so Trimtab holds back. Add -{name} to its --controllers flag"
        )
    }

    fn back_off(&mut self) {
        if self.rival == Rival::Absent {
            self.rival = Rival::Seen;
            metrics::set_rival(self.part, true);
            warn!("{}", self.advice());
        }
    }

    pub fn resume(&mut self) {
        if self.rival != Rival::Absent {
            self.rival = Rival::Absent;
            metrics::set_rival(self.part, false);
            info!(
                "kube-controller-manager's {} has stopped correcting things: resuming",
                metrics::upstream_name(self.part)
            );
            self.differing
                .keys()
                .for_each(|key| self.queue.add(key.clone()));
        }
    }
}
