//! The tasks that tell a policy of its Leases, names and checks. A standby runs them too, so that it can stand in.

use std::{io, sync::Arc, time::Duration};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};
use trimtab_common::{
    Key, Process, Text,
    hosts::Host,
    process::WatchHandle,
    text::one_line,
    watch::{Event, Source},
};

use super::resolver::Resolver;
use crate::{
    controller::{
        metrics,
        policy_record::{Observation, RunningCheck, Task},
        state::State,
    },
    model::{Family, collections::LEASES, lease::Lease, policy::Rules},
    plan::{
        Controller,
        policy::{checks::CheckJob, observed::Observed, places},
    },
};

/// In milliseconds. It varies, so that thousands of names are not asked for at once.
const LOOKUP_PAUSE: std::ops::Range<u64> = 4000..5000;

#[derive(Clone)]
pub struct Observers {
    process: Process,
    state: Arc<Mutex<State>>,
    resolver: Resolver,
}

/// Where a task reports: to one spec of one Service's policy.
#[derive(Clone)]
struct Recipient {
    state: Arc<Mutex<State>>,
    service: Key,
    spec: Text,
}

impl Recipient {
    /// Has `note` change what is observed, and decides the policy again if it returns true.
    fn observe(&self, note: impl FnOnce(&mut Observed) -> bool) {
        let state = &mut *self.state.lock();
        if let Some(record) = state.policies.get_mut(&self.service)
            && let Some(observation) = record.observations.get_mut(&self.spec)
            && note(&mut observation.observed)
        {
            state.enqueue(Controller::Slices, &self.service);
        }
    }
}

impl Observers {
    pub fn new(process: &Process, state: &Arc<Mutex<State>>) -> io::Result<Self> {
        Ok(Self {
            process: process.clone(),
            state: state.clone(),
            resolver: Resolver::start()?,
        })
    }

    fn recipient(&self, service: &Key, spec: &Text) -> Recipient {
        Recipient {
            state: self.state.clone(),
            service: service.clone(),
            spec: spec.clone(),
        }
    }

    /// Begins to follow the Leases and names of `rules`, going on from `observed`.
    pub(super) fn start(&self, service: &Key, rules: &Rules, observed: Observed) -> Observation {
        let recipient = || self.recipient(service, &rules.text);
        let leases: HashSet<_> = rules.leases().collect();
        let names: HashSet<_> = rules
            .hosts()
            .filter(|it| matches!(it, Host::Name(_)))
            .collect();
        let watch = |name: &Text| (name.clone(), self.watch_lease(recipient(), name.clone()));
        let look_up = |name: &Host| self.look_up(recipient(), name.clone());
        Observation {
            observed,
            lease_watches: leases.into_iter().map(watch).collect(),
            lookups: names.into_iter().map(look_up).collect(),
            ..Observation::default()
        }
    }

    /// Runs the checks that have a place, and no others.
    pub(super) fn assign_checks(&self, state: &mut State) {
        let mut all = Vec::new();
        for (service, record) in &mut state.policies {
            all.extend(
                record
                    .observations
                    .iter_mut()
                    .map(|(spec, it)| (service, spec, it)),
            );
        }
        let claims: Vec<_> = all.iter().map(|(_, _, it)| it.claim()).collect();
        let mut changed = Vec::new();
        for ((service, spec, own), places) in all.into_iter().zip(places::allot(&claims)) {
            let (placed, left_out) = own.wanted_checks.split_at(places);
            let unchecked = left_out.iter().map(|job| job.key.clone()).collect();
            if own.observed.unchecked != unchecked {
                own.observed.unchecked = unchecked;
                changed.push(service.clone());
            }
            if own.running_checks.iter().map(|(job, _)| job).eq(placed) {
                continue;
            }
            let mut running: HashMap<_, _> = own.running_checks.drain(..).collect();
            for job in placed {
                let start = || self.check(self.recipient(service, spec), job.clone());
                let task = running.remove(job).unwrap_or_else(start);
                own.running_checks.push((job.clone(), task));
            }
            for ended in running.keys() {
                own.observed.checks.remove(&ended.key);
            }
        }
        changed
            .iter()
            .for_each(|key| state.enqueue(Controller::Slices, key));
    }

    /// Notes the Leases that cannot be read, and hands on the places of checks that have ended.
    pub fn review(&self, state: &mut State) {
        let mut changed = Vec::new();
        for (service, record) in &mut state.policies {
            for own in record.observations.values_mut() {
                let problems = own.lease_watches.iter().filter_map(|(name, watch)| {
                    let problem = one_line(watch.status().borrow().problem.as_ref()?);
                    Some((name.clone(), problem))
                });
                let unreadable = problems.collect();
                if own.observed.unreadable_leases != unreadable {
                    own.observed.unreadable_leases = unreadable;
                    changed.push(service.clone());
                }
            }
        }
        changed
            .iter()
            .for_each(|key| state.enqueue(Controller::Slices, key));
        self.assign_checks(state);
    }

    /// By name, so that no other Lease's renewals reach us.
    fn watch_lease(&self, recipient: Recipient, name: Text) -> WatchHandle {
        let leases = LEASES.within(&recipient.service.namespace);
        let source = Source::json(leases.named(&name), Lease::from_resource);
        let mut listed = None;
        self.process
            .watch_while_held(self.process.api(), source, move |event| {
                let lease = match event {
                    Event::Init => return listed = None,
                    Event::InitApply(lease) => return listed = Some(lease),
                    Event::InitDone => listed.take(),
                    Event::Apply(lease) => Some(lease),
                    Event::Delete(_) => None,
                };
                recipient.observe(|observed| {
                    let was_unreadable = observed.unreadable_leases.remove(&name).is_some();
                    let wall = jiff::Timestamp::now();
                    observed.see_lease(&name, lease, Instant::now(), wall) || was_unreadable
                });
            })
    }

    fn look_up(&self, recipient: Recipient, host: Host) -> Task {
        let resolver = self.resolver.clone();
        self.process.spawn_while_held(async move {
            let name = host.to_string();
            let follow = async |family| {
                loop {
                    // Boxed, since a lookup is large and its task mostly sleeps.
                    let outcome = Box::pin(resolver.look_up(&name, family)).await;
                    recipient.observe(|observed| observed.see_addresses(&host, family, outcome));
                    sleep(Duration::from_millis(fastrand::u64(LOOKUP_PAUSE))).await;
                }
            };
            tokio::join!(follow(Family::V4), follow(Family::V6));
        })
    }

    fn check(&self, recipient: Recipient, job: CheckJob) -> RunningCheck {
        let hurry = Arc::new(Notify::new());
        let hurried = hurry.clone();
        let task = self.process.spawn_while_held(async move {
            let schedule = job.check.schedule;
            let began = Mutex::new(Instant::now());
            let once = || {
                *began.lock() = Instant::now();
                job.check
                    .probe
                    .run(&job.host, job.address, schedule.deadline)
            };
            let record = |outcome: Result<(), _>| {
                metrics::count_check(outcome.is_ok());
                let began = *began.lock();
                recipient.observe(|it| it.see_check(&job, outcome, began, Instant::now()));
            };
            schedule.repeat(once, || hurried.notified(), record).await;
        });
        RunningCheck { hurry, task }
    }
}
