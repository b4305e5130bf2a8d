//! Decides a policy before its Service's slices are planned, and announces the decision once they are written.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;
use trimtab_common::{ApiError, Key, Writer, events, events::Event};

use super::observers::Observers;
use crate::{
    controller::{metrics, policy_record::PolicyRecord, state::State},
    model::{Manager, collections::POLICIES, policy::Policy},
    plan::{
        Controller,
        policy::{
            self, AllowedRanges, Decision, Now, Switch, View,
            status::{Readiness, Report},
        },
        reason::Reason,
    },
};

pub struct Router {
    pub observers: Observers,
    pub allowed: AllowedRanges,
}

/// A decision whose slices are about to be written.
pub struct Routed {
    policy: Arc<Policy>,
    report: Report,
    switch: Option<Switch>,
    changes_at: Option<Instant>,
}

impl Router {
    /// Stores the Service's routing in the cluster's cache, where the planners find it. None if it has no policy.
    pub fn route(&self, state: &mut State, key: &Key) -> Option<Routed> {
        let policy = state.cluster.policy(key)?.clone();
        let record = state
            .policies
            .entry(key.clone())
            .or_insert_with(|| PolicyRecord::new(&policy));
        let cluster = &state.cluster;
        let Decision {
            routing,
            report,
            switch,
            checks,
            timers,
            changes_at,
            ..
        } = match cluster.service(key) {
            Some(service) => {
                let now = Now {
                    instant: Instant::now(),
                    wall: jiff::Timestamp::now(),
                };
                policy::decide(
                    View {
                        cluster,
                        service,
                        observed: &record.observed,
                        now,
                    },
                    &policy,
                    &self.allowed,
                )
            }
            None => Decision::not_in_force(&policy, Readiness::ServiceNotFound),
        };
        record.observed.timers = timers;
        if report.readiness.is_in_force() {
            self.observers.start_and_stop(record, &policy, &checks);
        } else {
            *record = PolicyRecord {
                report: record.report.take(),
                ..PolicyRecord::new(&policy)
            };
        }
        if cluster.routing(key) != routing.as_ref() {
            record.is_published = false;
            state.cluster.set_routing(key, routing);
        }
        Some(Routed {
            policy,
            report,
            switch,
            changes_at,
        })
    }
}

impl Routed {
    /// Lets the Endpoints and the status follow, so that `kubectl wait` ends only when the slices are right.
    /// Returns when to decide again.
    pub fn conclude(
        mut self,
        state: &mut State,
        outcome: &anyhow::Result<()>,
        writer: &Writer,
    ) -> Option<Duration> {
        let key = &self.policy.key;
        if let Err(error) = outcome {
            // Anything but a refusal passes by itself, or would stop the status from being written too.
            let refusal = error
                .downcast_ref::<ApiError>()
                .filter(|it| matches!(it.code(), Some(400 | 403 | 413 | 422 | 500)))?;
            let backends = self.report.backends;
            self.report = Report {
                backends,
                ..Report::without_choice(&self.policy, Readiness::WriteFailed(refusal.to_string()))
            };
        } else if let Some(switch) = self.switch.filter(|_| !writer.is_dry_run()) {
            metrics::count_switch(&switch);
            let subject = events::reference(&POLICIES, key, &self.policy.uid);
            writer.record(match switch {
                Switch::Backend(message) => {
                    Event::normal(subject, Reason::BackendChanged.as_str(), message)
                }
                Switch::Pod(message) => {
                    Event::normal(subject, Reason::ActivePodChanged.as_str(), message)
                }
            });
        }
        let record = state.policies.get_mut(key)?;
        if record.report.as_ref() != Some(&self.report) {
            record.report = Some(self.report);
            state.status_queue.add(key.clone());
        }
        if outcome.is_ok() && !std::mem::replace(&mut record.is_published, true) {
            state.enqueue(Controller::Endpoints, key);
        }
        if !state.cluster.slices(key, Manager::Mirror).is_empty() {
            state.enqueue(Controller::Mirror, key);
        }
        self.changes_at
            .map(|time| time.saturating_duration_since(Instant::now()))
    }
}
