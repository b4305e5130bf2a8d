//! What the controller knows, and which Services each watch event concerns.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use tokio::time::Instant;
use tracing::{info, warn};
use trimtab_common::{Delta, Key, Queue, Role, Text, watch::Event};

use super::{controller_state::ControllerState, metrics, policy_record::PolicyRecord};
use crate::{
    model::{
        Cluster, Endpoints, Manager, Meta, Node, Pod, Service, Slice, in_use, in_use::InUse, names,
        policy::Policy,
    },
    plan::{
        Controller, Scope, Settings,
        delay::endpoints_delay,
        outage::{Guard, GuardSettings, Phase},
        upstream,
        upstream::Author,
    },
};

/// A difference younger than this is taken for a change in flight.
const IN_FLIGHT: Duration = Duration::from_secs(2);

/// Counting the dependent Services reads them all, so changes share one count.
const IN_USE_DELAY: Duration = Duration::from_millis(250);

pub struct State {
    pub cluster: Cluster,
    pub settings: Settings,
    pub controller_states: Vec<ControllerState>,
    pub policies: HashMap<Key, PolicyRecord>,
    pub status_queue: Queue<Key>,
    /// Has one key, which is added when the Services that depend on Trimtab may have changed.
    pub in_use_queue: Queue<Key>,
    /// As last seen. None while the reconcilers rest.
    pub role: Option<Role>,
    pub is_listing_nodes: bool,
    guard: Guard,
    guard_settings: Option<GuardSettings>,
    batch_period: Duration,
    /// Only a process that writes upstream's objects can conflict with upstream.
    watches_for_upstream: bool,
}

impl State {
    pub fn new(
        controllers: &[Controller],
        settings: Settings,
        guard_settings: Option<GuardSettings>,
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
            policies: HashMap::default(),
            status_queue: Queue::new("endpoint_policy"),
            in_use_queue: Queue::new("in_use"),
            role: None,
            guard: Guard::default(),
            is_listing_nodes: true,
            guard_settings,
            batch_period,
            watches_for_upstream: settings.scope == Scope::All && !dry_run,
        }
    }

    pub fn on_pod(&mut self, event: Event<Pod>) {
        let deltas = self.cluster.apply_pod(event);
        if !self.is_planning() {
            return;
        }
        for Delta { old, new } in deltas {
            if let (Some(old), Some(new)) = (&old, &new)
                && old.is_same_but_for_health(new)
            {
                if self.cluster.is_guarded(new) {
                    self.enqueue_services_of(new);
                } else {
                    self.enqueue_policies_of(new);
                }
                continue;
            }
            let before: HashSet<_> = old
                .iter()
                .flat_map(|old| selecting(&self.cluster, old))
                .collect();
            let advanced = new.as_ref().map(|new| new.ready_changed)
                > old.as_ref().map(|old| old.ready_changed);
            let mut concerned: HashMap<_, _> = before.iter().map(|&key| (key, None)).collect();
            if let Some(new) = &new {
                for key in selecting(&self.cluster, new) {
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
                    let delay = match own.controller {
                        Controller::Endpoints => endpoints_delay(&self.cluster, key),
                        _ => Duration::ZERO,
                    };
                    own.queue
                        .add_after(key.clone(), self.batch_period.max(delay));
                }
            }
        }
    }

    pub fn on_service(&mut self, event: Event<Service>) {
        for delta in self.cluster.apply_service(event) {
            metrics::count_distribution(&delta);
            self.review_in_use();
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

    pub fn on_policy(&mut self, event: Event<Policy>) {
        for Delta { old, new } in self.cluster.apply_policy(event) {
            let Some(key) = old.as_ref().or(new.as_ref()).map(|policy| &policy.key) else {
                continue;
            };
            // Only the leader answers a status, or two replicas could correct each other's for ever.
            if self.leads() {
                self.status_queue.add(key.clone());
            }
            match (&old, &new) {
                (Some(old), Some(new)) if old.has_spec_of(new) => continue,
                (Some(old), Some(new)) if old.uid == new.uid => {}
                _ => {
                    let record = self.policies.get_mut(key);
                    record.into_iter().for_each(|it| it.report = None);
                    self.review_in_use();
                }
            }
            Controller::ALL
                .iter()
                .for_each(|&controller| self.enqueue(controller, key));
        }
    }

    pub fn on_node(&mut self, event: Event<Node>) {
        self.is_listing_nodes = matches!(event, Event::Init | Event::InitApply(_));
        let is_list_end = matches!(event, Event::InitDone);
        let capacity = self.cluster.capacity().clone();
        let deltas = self.cluster.apply_node(event);
        let fault_changed: Vec<_> = deltas
            .iter()
            .filter(|delta| {
                delta.old.as_ref().and_then(|it| it.fault)
                    != delta.new.as_ref().and_then(|it| it.fault)
            })
            .filter_map(|delta| Some(delta.both().next()?.name.clone()))
            .collect();
        if is_list_end || !fault_changed.is_empty() {
            self.review_guard();
        }
        if !self.is_planning() {
            return;
        }
        for pod in fault_changed
            .iter()
            .flat_map(|node| self.cluster.pods_on(node))
        {
            self.enqueue_policies_of(pod);
        }
        let Some(own) = self
            .controller_states
            .iter()
            .find(|it| it.controller == Controller::Slices)
        else {
            return;
        };
        for delta in deltas {
            let has_moved = delta.old.as_ref().map(|node| &node.zone)
                != delta.new.as_ref().map(|node| &node.zone);
            let nodes = delta.both().take(1).filter(|_| has_moved);
            for pod in nodes.flat_map(|node| self.cluster.pods_on(&node.name)) {
                selecting(&self.cluster, pod).for_each(|service| own.queue.add(service.clone()));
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
            // A hand-made Endpoints ends the last good selector, and holds back a new policy.
            let service = self.cluster.service(key);
            if service.is_some_and(|it| it.selector().is_none()) || self.policies.contains_key(key)
            {
                self.enqueue(Controller::Slices, key);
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
                // Anybody's slice takes a share of the traffic, so a policy's status depends on it.
                if let Some(service) = slice.service()
                    && let Some(record) = self.policies.get_mut(&service)
                {
                    record.has_new_slices = true;
                    self.enqueue(Controller::Slices, &service);
                }
                let Some((service, manager)) = slice.kept_for() else {
                    continue;
                };
                if manager == Manager::Trimtab && (old.is_none() || !is_new) {
                    self.review_in_use();
                }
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
                let is_news = !own.upstream.is_running();
                own.set_upstream(Some(service.clone()));
                if is_news {
                    self.review_in_use();
                }
            }
            // A standby learns from the leader's writes that upstream has stopped.
            Some(Author::Trimtab) if matches!(self.role, None | Some(Role::Standby)) => {
                own.set_upstream(None);
            }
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

    pub fn enqueue(&self, controller: Controller, service: &Key) {
        if let Some(own) = self
            .controller_states
            .iter()
            .find(|own| own.controller == controller)
        {
            own.queue.add(service.clone());
        }
    }

    pub fn enqueue_services_on(&self, node: &Text) {
        let pods = self.cluster.pods_on(node);
        pods.for_each(|pod| self.enqueue_services_of(pod));
    }

    fn enqueue_services_of(&self, pod: &Pod) {
        for service in selecting(&self.cluster, pod) {
            self.enqueue(Controller::Slices, service);
            self.enqueue(Controller::Endpoints, service);
        }
    }

    fn enqueue_policies_of(&self, pod: &Pod) {
        self.cluster
            .policies
            .selecting(pod)
            .for_each(|service| self.enqueue(Controller::Slices, service));
    }

    /// What was observed and decided is of no use once it has not been kept current.
    pub fn forget_policies(&mut self) {
        for (key, _) in self.policies.drain() {
            self.cluster.policies.set_routing(&key, None);
        }
    }

    /// Whether the Service's status should say that it follows a policy. None if it says what it should.
    pub fn mark_to_write(&self, key: &Key) -> Option<bool> {
        let service = self.cluster.service(key)?;
        let has_just_begun = self.cluster.follows_policy(service) && !self.awaits_slices(key);
        let should = self.cluster.is_bound_by_policy(service) || has_just_begun;
        Some(should).filter(|&it| it != service.is_marked)
    }

    pub fn review_in_use(&self) {
        self.in_use_queue
            .add_after(Key::global(in_use::LEASE), IN_USE_DELAY);
    }

    pub fn in_use(&self) -> InUse {
        let replaces_upstream = |own: &ControllerState| {
            own.controller == Controller::Slices && !own.upstream.is_running()
        };
        InUse {
            services: self.cluster.dependents().count(),
            keeps_all: self.settings.scope == Scope::All
                && self.controller_states.iter().any(replaces_upstream),
        }
    }

    /// Whether the Service follows a policy whose choice is not in the slices yet.
    pub fn awaits_slices(&self, service: &Key) -> bool {
        self.cluster
            .service(service)
            .is_some_and(|it| self.cluster.follows_policy(it))
            && self
                .policies
                .get(service)
                .is_none_or(|record| !record.is_published)
    }

    /// Starts or ends the Node outage guard. A standby does so too, so that it can take over in the middle.
    pub fn review_guard(&mut self) {
        // A share of some of the Nodes would mean nothing.
        let Some(settings) = self.guard_settings.filter(|_| !self.is_listing_nodes) else {
            return;
        };
        let next = self
            .guard
            .next(&self.cluster, settings, jiff::Timestamp::now().as_second());
        let silent = format!(
            "{} of {} Nodes are Ready=Unknown",
            next.count_silent(),
            self.cluster.count_nodes()
        );
        match next.phase {
            phase if phase == self.guard.phase => {}
            Phase::Holding => warn!("{silent}: the outage guard keeps their Pods published"),
            Phase::TimedOut => {
                warn!("{silent}, but --node-outage-timeout has passed: their Pods are withdrawn");
            }
            Phase::Idle => info!("{silent}: the outage is over"),
        }
        metrics::GUARD_HOLDS.set((next.phase == Phase::Holding).into());
        for node in self.cluster.set_guarded_nodes(next.nodes()) {
            self.enqueue_services_on(&node);
        }
        self.guard = next;
    }

    pub fn services_differing(&self) -> usize {
        let differing = self
            .controller_states
            .iter()
            .filter(|_| self.leads())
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
        let mut has_stopped = false;
        for own in &mut self.controller_states {
            if own.interventions.has_upstream_stopped(Instant::now()) {
                own.set_upstream(None);
                has_stopped = true;
            }
            if own.upstream.is_running() {
                running.push(upstream::upstream_name(own.controller));
            }
        }
        if has_stopped {
            self.review_in_use();
        }
        if running.is_empty() {
            return None;
        }
        Some(format!("kube-controller-manager's {}", running.join(", ")))
    }

    /// Whether it holds the Lease, or needs none.
    pub fn leads(&self) -> bool {
        self.role.is_some_and(Role::leads)
    }

    /// Whether it leads, or stands by for a leader.
    pub fn is_planning(&self) -> bool {
        self.controller_states.iter().any(|own| own.queue.is_open())
    }
}

/// The Services that select `pod`, by their own selectors or their policies'.
fn selecting<'a>(cluster: &'a Cluster, pod: &'a Pod) -> impl Iterator<Item = &'a Key> {
    cluster
        .services_of(pod)
        .map(|service| &service.key)
        .chain(cluster.policies.selecting(pod))
}
