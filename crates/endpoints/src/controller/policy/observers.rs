//! The tasks that tell a policy of its Leases, names and hosts. They run only while this process leads.

use std::{future::pending, net::SocketAddr, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::Instant};
use trimtab_common::{
    Key, Process, Text,
    hosts::Host,
    process::WatchHandle,
    watch::{Event, Source},
};

use crate::{
    controller::{
        metrics,
        policy_record::{PolicyRecord, Task},
        state::State,
    },
    model::{collections::LEASES, lease::Lease, policy::Policy},
    plan::{
        Controller,
        policy::{
            CheckJob,
            observed::{LeaseSight, Observed},
        },
    },
};

const LOOKUP_PERIOD: Duration = Duration::from_secs(5);

/// Each address has one check in flight at most, and a place of its own, so none ever waits for another.
const MOST_CHECKED: usize = 4096;
static PLACES: Semaphore = Semaphore::const_new(MOST_CHECKED);

#[derive(Clone)]
pub struct Observers {
    pub process: Process,
    pub state: Arc<Mutex<State>>,
}

impl Observers {
    /// Gives `record` a task for exactly what `policy` names and for `checks`, and forgets the rest.
    pub(super) fn start_and_stop(
        &self,
        record: &mut PolicyRecord,
        policy: &Policy,
        checks: &[CheckJob],
    ) {
        let key = &policy.key;
        let has_lease = |name: &Text| policy.leases().any(|it| it == name);
        record.lease_watches.retain(|name, _| has_lease(name));
        record.observed.leases.retain(|name, _| has_lease(name));
        for name in policy.leases() {
            record
                .lease_watches
                .entry(name.clone())
                .or_insert_with(|| self.watch_lease(key, name));
        }

        let names = || policy.hosts().filter(|host| matches!(host, Host::Name(_)));
        record
            .lookups
            .retain(|host, _| names().any(|it| it == host));
        record
            .observed
            .names
            .retain(|host, _| names().any(|it| it == host));
        for host in names() {
            record
                .lookups
                .entry(host.clone())
                .or_insert_with(|| self.look_up(key, host));
        }

        record.checks.retain(|(job, _)| checks.contains(job));
        record
            .observed
            .checks
            .retain(|key, _| checks.iter().any(|job| job.key == *key));
        for job in checks {
            if record.checks.iter().all(|(running, _)| running != job) {
                record.checks.push((job.clone(), self.check(key, job)));
            }
        }
    }

    /// Has `note` change what is observed for a policy, and decides that again if it returns true.
    fn observe(&self, key: &Key, note: impl FnOnce(&mut Observed, &Policy) -> bool) {
        let state = &mut *self.state.lock();
        if let (Some(record), Some(policy)) =
            (state.policies.get_mut(key), state.cluster.policy(key))
            && note(&mut record.observed, policy)
        {
            state.enqueue(Controller::Slices, key);
        }
    }

    /// By name, so that no other Lease's renewals reach us.
    fn watch_lease(&self, key: &Key, name: &Text) -> WatchHandle {
        let source = Source::json(
            LEASES.within(&key.namespace).named(name),
            Lease::from_resource,
        );
        let observers = self.clone();
        let key = key.clone();
        let name = name.clone();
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
                observers.observe(&key, |observed, policy| {
                    observed.see_lease(policy, &name, lease, Instant::now())
                });
            })
    }

    fn look_up(&self, key: &Key, host: &Host) -> Task {
        let observers = self.clone();
        let key = key.clone();
        let host = host.clone();
        self.process.spawn_while_held(async move {
            let record = |found: anyhow::Result<_>| {
                let outcome = found.map(Vec::from_iter).map_err(|error| error.to_string());
                observers.observe(&key, |observed, _| observed.see_addresses(&host, outcome));
            };
            host.follow(LOOKUP_PERIOD, record).await;
        })
    }

    fn check(&self, key: &Key, job: &CheckJob) -> Task {
        let observers = self.clone();
        let key = key.clone();
        let CheckJob {
            key: checked,
            host,
            check,
        } = job.clone();
        self.process.spawn_while_held(async move {
            let record = |outcome: Result<(), String>| {
                metrics::count_check(outcome.is_ok());
                observers.observe(&key, |observed, _| {
                    observed
                        .checks
                        .entry(checked.clone())
                        .or_default()
                        .observe(outcome, &check)
                });
            };
            if PLACES.available_permits() == 0 {
                let refusal =
                    format!("not checked: the controller checks {MOST_CHECKED} addresses already");
                (0..check.failure_threshold).for_each(|_| record(Err(refusal.clone())));
            }
            let _place = PLACES.acquire().await;
            let address = SocketAddr::new(checked.ip, check.port);
            let once = || check.probe.run(&host, address, check.schedule.deadline);
            check.schedule.repeat(once, pending::<()>, record).await;
        })
    }
}

/// Ends every task of a process that no longer leads, and notes the Leases that cannot be listed.
pub fn review(state: &mut State) {
    if !state.is_leading() {
        state.forget_policies();
    }
    let mut changed = Vec::new();
    for (key, record) in &mut state.policies {
        for (name, watch) in &record.lease_watches {
            let status = watch.status().borrow();
            if let (false, Some(problem)) = (status.synced, &status.problem)
                && !record.observed.leases.contains_key(name)
            {
                record
                    .observed
                    .leases
                    .insert(name.clone(), LeaseSight::Unreadable(problem.clone()));
                changed.push(key.clone());
            }
        }
    }
    changed
        .iter()
        .for_each(|key| state.enqueue(Controller::Slices, key));
    let reports: Vec<_> = state
        .policies
        .values()
        .filter_map(|it| it.report.as_ref())
        .collect();
    metrics::count_policies(&reports);
}
