//! What the controller knows, and which Services each watch event concerns.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use tokio::time::Instant;
use tracing::{info, warn};
use trimtab_common::{
    Delta, Key, Queue,
    upstream::{Transition, UpstreamGuard},
    watch::{Event, Revision},
};

use super::metrics;
use crate::{
    model::{Cluster, Endpoints, Manager, Meta, Node, Pod, Service, Slice, names},
    plan::{
        Controller, Notice, Scope, Settings, Tally, upstream,
        upstream::{Author, Interventions},
    },
};

/// A difference younger than this is taken for a change in flight.
const IN_FLIGHT: Duration = Duration::from_secs(2);

pub struct State {
    pub cluster: Cluster,
    pub settings: Settings,
    pub controller_states: Vec<ControllerState>,
    batch_period: Duration,
    /// Only a process that writes upstream's objects can conflict with upstream.
    watches_for_upstream: bool,
}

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
    pub reported: Vec<Notice>,
    pub tally: Tally,
    /// The revisions that the last plan writes over. The event that follows each is our own write, or one
    /// that makes ours fail and be planned again, so it needs no reconcile of its own.
    pub overwritten: Vec<String>,
}

impl State {
    pub fn new(
        controllers: &[Controller],
        settings: Settings,
        batch_period: Duration,
        dry_run: bool,
    ) -> Self {
        let controller_states = controllers
            .iter()
            .map(|&controller| ControllerState::new(controller))
            .collect();
        Self {
            cluster: Cluster::default(),
            settings,
            controller_states,
            batch_period,
            watches_for_upstream: settings.scope == Scope::All && !dry_run,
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
                    let is_trigger = advanced || !before.contains(key);
                    concerned.insert(key, if is_trigger { new.ready_changed } else { None });
                }
            }
            for own in self
                .controller_states
                .iter_mut()
                .filter(|own| own.controller != Controller::Mirror)
            {
                for (&key, &trigger) in &concerned {
                    own.remember_trigger(key, trigger);
                    own.interventions.note_new_input(key);
                    own.queue.add_after(key.clone(), self.batch_period);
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
            for own in self
                .controller_states
                .iter_mut()
                .filter(|own| own.queue.is_open())
            {
                if ended {
                    own.forget(key);
                    own.orphans.insert(key.clone());
                }
                own.interventions.note_new_input(key);
                own.queue.add(key.clone());
            }
        }
    }

    pub fn on_node(&mut self, event: Event<Node>) {
        if !self.is_leading() {
            self.cluster.apply_node(event);
            return;
        }
        let capacity = self.cluster.capacity().clone();
        let deltas = self.cluster.apply_node(event);
        let Some(own) = self
            .controller_states
            .iter()
            .find(|it| it.controller == Controller::Slices)
        else {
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
                    .for_each(|service| own.queue.add(service.key.clone()));
            }
        }
        if capacity != *self.cluster.capacity() {
            own.queue.sweep(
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
            let written = if live && is_upstreams_kind { new } else { None };
            self.on_output(Controller::Endpoints, key, old, written);
            self.on_output(Controller::Mirror, key, None, None);
            if let Some((own, _)) = self.of(Controller::Mirror) {
                own.interventions.note_new_input(key);
            }
            // A hand-made Endpoints ends the last good selector.
            if let Some((own, cluster)) = self.of(Controller::Slices)
                && cluster
                    .service(key)
                    .is_some_and(|it| it.selector().is_none())
            {
                own.queue.add(key.clone());
            }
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
                let controller = if manager == Manager::Mirror {
                    Controller::Mirror
                } else {
                    Controller::Slices
                };
                self.on_output(
                    controller,
                    &service,
                    old,
                    (live && is_new && manager != Manager::Trimtab).then_some(&slice.meta),
                );
            }
        }
    }

    /// An object of `service` has changed. `written` is its metadata if we watched that happen, and it is
    /// one that upstream's controller would keep too.
    fn on_output(
        &mut self,
        controller: Controller,
        service: &Key,
        old: Option<&Meta>,
        written: Option<&Meta>,
    ) {
        let Some(own) = self
            .controller_states
            .iter_mut()
            .find(|own| own.controller == controller)
        else {
            return;
        };
        own.differing.remove(service);
        let is_expected = |old: &Meta| {
            own.records
                .get(service)
                .is_some_and(|record| record.overwritten.contains(&old.revision))
        };
        if !(old.is_some_and(is_expected) && written.is_some_and(|new| new.trimtab_wrote.is_some()))
        {
            own.records
                .entry(service.clone())
                .and_modify(|record| record.is_verified = false);
            own.queue.add(service.clone());
        }
        if !self.watches_for_upstream {
            return;
        }
        match written.map(|new| upstream::author_of(old, new)) {
            Some(Author::Upstream) => {
                own.interventions.note_upstream_write(service);
                own.set_upstream(Some(service.clone()));
            }
            // A standby learns from the leader's writes that upstream has stopped.
            Some(Author::Trimtab) if !own.queue.is_open() => own.set_upstream(None),
            _ => {}
        }
    }

    pub fn of(&mut self, controller: Controller) -> Option<(&mut ControllerState, &Cluster)> {
        Some((
            self.controller_states
                .iter_mut()
                .find(|own| own.controller == controller)?,
            &self.cluster,
        ))
    }

    pub fn services_differing(&self) -> usize {
        let differing = self
            .controller_states
            .iter()
            .filter(|own| own.queue.is_open())
            .flat_map(|own| &own.differing);
        differing
            .filter(|(_, since)| since.elapsed() >= IN_FLIGHT)
            .map(|(key, _)| key)
            .collect::<HashSet<_>>()
            .len()
    }

    /// Resumes each controller whose upstream has stopped, and names those that have not.
    pub fn review_upstream(&mut self) -> Option<String> {
        let mut running = Vec::new();
        for own in &mut self.controller_states {
            if own.interventions.has_upstream_stopped(Instant::now()) {
                own.set_upstream(None);
            }
            if own.upstream.is_running() {
                running.push(upstream::upstream_name(own.controller));
            }
        }
        if running.is_empty() {
            return None;
        }
        Some(format!("kube-controller-manager's {}", running.join(", ")))
    }

    fn is_leading(&self) -> bool {
        self.controller_states.iter().any(|own| own.queue.is_open())
    }
}

impl ControllerState {
    fn new(controller: Controller) -> Self {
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
