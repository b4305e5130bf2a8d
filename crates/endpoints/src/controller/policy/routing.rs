//! Decides a policy before its Service's slices are planned, and announces the decision once they are written.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ObjectReference;
use tokio::time::Instant;
use trimtab_common::{ApiError, Key, Role, Writer, events, events::Event};

use super::observers::Observers;
use crate::{
    controller::{metrics, policy_record::PolicyRecord, state::State},
    model::{
        Cluster, Manager, Service,
        collections::{POLICIES, SERVICES},
        policy::{Backend, Policy, Rules},
        policy_status::EndpointPolicyStatus,
    },
    plan::{
        Controller,
        policy::{
            self, AllowedRanges, Now, Switch, Versions, observed::Observed, published::Published,
            status::Report,
        },
        reason::Reason,
    },
};

/// Twice the time after which a standby stands in, with the default flags.
const DISAGREEMENT: Duration = Duration::from_secs(5);

pub struct Router {
    pub observers: Observers,
    pub allowed: AllowedRanges,
}

/// A decision whose slices are about to be written.
pub struct Routed {
    service: Key,
    /// None if it has been deleted.
    policy: Option<Arc<Policy>>,
    report: Report,
    switch: Option<Switch>,
    changes_at: Option<Instant>,
}

impl Router {
    /// Stores the Service's routing in the cluster's cache, where the planners find it. None if it has no policy.
    pub fn route(&self, state: &mut State, key: &Key, role: Role) -> Option<Routed> {
        if state.mark_to_write(key).is_some() {
            state.status_queue.add(key.clone());
        }
        if !state.cluster.policies.concern(key) {
            state.policies.remove(key);
            state.cluster.policies.set_routing(key, None);
            return None;
        }
        let cluster = &state.cluster;
        let record = state.policies.entry(key.clone()).or_default();
        self.follow_versions(cluster, key, record, role);
        let observed = |rules: &Rules| Some(&record.observations.get(&rules.text)?.observed);
        let decision = policy::decide(cluster, key, observed, Now::read(), &self.allowed);

        let mut wants_other_checks = false;
        for followup in decision.followups {
            if let Some(own) = record.observations.get_mut(&followup.rules.text) {
                wants_other_checks |= own.wanted_checks != followup.checks;
                own.wanted_checks = followup.checks;
                own.observed.timers = followup.timers;
                own.hurry_awaited_checks();
            }
        }
        let routed = Routed {
            service: key.clone(),
            policy: cluster.policies.declared(key).cloned(),
            report: decision.report,
            switch: decision.switch,
            changes_at: decision.changes_at,
        };
        let routing = decision.routing;
        if cluster.policies.routing(key) != routing.as_ref() {
            record.is_published = false;
            state.cluster.policies.set_routing(key, routing);
        }
        if wants_other_checks {
            self.observers.assign_checks(state);
        }
        Some(routed)
    }

    /// Gives `record` an observation for the spec in force and for the one on trial, and for no other.
    fn follow_versions(&self, cluster: &Cluster, key: &Key, record: &mut PolicyRecord, role: Role) {
        let Some(service) = cluster.service(key) else {
            return record.observations.clear();
        };
        let declared = cluster.policies.declared(key);
        let versions = Versions::of(cluster, service);
        record
            .observations
            .retain(|spec, _| versions.both().any(|it| it.text == *spec));
        if let Some(rules) = &versions.in_force {
            if !record.observations.contains_key(&rules.text) {
                let status = declared.map_or(&[][..], |it| &it.status.backends);
                let observed = Observed::restore(rules, status, &Published::of(cluster, service));
                let observation = self.observers.start(key, rules, observed);
                record.observations.insert(rules.text.clone(), observation);
            } else if role.has_rival() {
                defer_to_rival(cluster, service, rules, record, role);
            }
        }
        record.has_new_slices = false;
        let observations = &mut record.observations;
        if let Some(rules) = &versions.on_trial
            && !observations.contains_key(&rules.text)
        {
            let in_force = observations.values().next();
            let observed = in_force
                .map(|it| it.observed.for_edit(rules))
                .unwrap_or_default();
            observations.insert(
                rules.text.clone(),
                self.observers.start(key, rules, observed),
            );
        }
        for (spec, own) in observations {
            own.is_trial = versions
                .on_trial
                .as_ref()
                .is_some_and(|it| it.text == *spec);
            // A policy that is deleted and applied again keeps its age.
            let created = declared.and_then(|it| it.created).or(service.created);
            own.created = own.created.into_iter().chain(created).min();
        }
    }
}

/// Goes on from what another replica has published, where that may know better.
fn defer_to_rival(
    cluster: &Cluster,
    service: &Service,
    rules: &Rules,
    record: &mut PolicyRecord,
    role: Role,
) {
    let Some(own) = record.observations.get_mut(&rules.text) else {
        return;
    };
    if let Some(policy) = cluster.policies.declared(&service.key) {
        own.observed.defer_to_expiries(&policy.status);
    }
    // The leader has had time to find the same, and has not. The fault may be on our own way to the hosts.
    let is_old = |since: Instant| since.elapsed() >= DISAGREEMENT;
    let was_overruled = role == Role::StandIn && record.differs_since.take().is_some_and(is_old);
    if let Some(ours) = cluster.policies.routing(&service.key)
        && (record.has_new_slices || was_overruled)
    {
        let published = Published::of(cluster, service);
        let checks_pods = rules
            .backend(&ours.backend)
            .is_some_and(Backend::checks_pods);
        if ours.spec.as_ref() != Some(&rules.text)
            || published.has_other_hosts_than(ours)
            || (checks_pods && published.has_other_pods_than(ours))
        {
            own.observed.defer_to(rules, &published);
        }
    }
}

impl Routed {
    /// For a decision that is not published, and that is the leader's to publish.
    pub fn leave_to_leader(&self, state: &mut State, role: Role) {
        if let Some(record) = state.policies.get_mut(&self.service) {
            record.report = None;
            if role == Role::Standby {
                record.differs_since.get_or_insert_with(Instant::now);
            }
        }
    }

    /// When the passing of time alone may change the decision.
    pub fn decide_again(&self) -> Option<Duration> {
        Some(self.changes_at?.saturating_duration_since(Instant::now()))
    }

    /// Lets the Endpoints and the status follow, so that `kubectl wait` ends only when the slices are right.
    pub fn conclude(mut self, state: &mut State, outcome: &anyhow::Result<()>, writer: &Writer) {
        if let Err(error) = outcome {
            // Anything but a refusal passes by itself, or would stop the status from being written too.
            let cause = error.downcast_ref::<ApiError>();
            let Some(refusal) =
                cause.filter(|it| matches!(it.code(), Some(400 | 403 | 413 | 422 | 500)))
            else {
                return;
            };
            let none = EndpointPolicyStatus::default();
            let old = self.policy.as_ref().map_or(&none, |it| &it.status);
            self.report = self.report.refused(refusal.to_string(), old);
        } else if !writer.is_dry_run() && writer.role() != Role::Standby {
            self.announce_switch(&state.cluster, writer);
        }
        let key = &self.service;
        let is_current = match (&self.policy, state.cluster.policies.declared(key)) {
            (Some(decided), Some(declared)) => decided.has_spec_of(declared),
            (decided, declared) => decided.is_none() && declared.is_none(),
        };
        let Some(record) = state.policies.get_mut(key) else {
            return;
        };
        record.differs_since = None;
        if is_current && record.report.as_ref() != Some(&self.report) {
            record.report = Some(self.report);
            state.status_queue.add(key.clone());
        }
        if outcome.is_ok() && !std::mem::replace(&mut record.is_published, true) {
            state.enqueue(Controller::Endpoints, key);
        }
        if !state.cluster.slices(key, Manager::Mirror).is_empty() {
            state.enqueue(Controller::Mirror, key);
        }
    }

    fn announce_switch(&self, cluster: &Cluster, writer: &Writer) {
        let Some(switch) = &self.switch else { return };
        metrics::count_switch(switch);
        let (reason, message) = match switch {
            Switch::Backend(message) => (Reason::BackendChanged, message),
            Switch::Pod(message) => (Reason::ActivePodChanged, message),
        };
        writer.record(Event::normal(
            self.subject(cluster),
            reason.as_str(),
            message,
        ));
    }

    fn subject(&self, cluster: &Cluster) -> ObjectReference {
        let key = &self.service;
        match &self.policy {
            Some(policy) => events::reference(&POLICIES, key, &policy.uid),
            None => events::reference(
                &SERVICES,
                key,
                cluster.service(key).map_or("", |it| &it.uid),
            ),
        }
    }
}
