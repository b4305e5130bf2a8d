//! One reconcile of one Service: plan under the lock, then check and write outside it.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ObjectReference;
use parking_lot::Mutex;
use tokio::time::Instant;
use trimtab_common::{Key, Reconciler, Role, Writer, events, events::Event};

use super::{
    confirm::{CachedInputs, CachedLease, Doubt},
    controller_state::{ControllerState, ServiceRecord},
    metrics,
    policy::{Routed, Router},
    state::State,
    write,
};
use crate::{
    model::{
        Cluster, Manager,
        collections::{ENDPOINTS, PODS, SERVICES},
        order::Order,
    },
    plan,
    plan::{Controller, Plan, Scope, Settings, reason::Reason, upstream, upstream::Next},
};

/// For a Service that is left as it is. No watch event need mark the end of that.
const LOOK_AGAIN: Duration = Duration::from_secs(5);

/// How long a stand-in leaves a change to the leader, which may be alive and only slow to renew.
const LEADERS_HEAD_START: Duration = Duration::from_millis(200);

pub struct ServiceReconciler {
    controller: Controller,
    state: Arc<Mutex<State>>,
    /// The slice controller's alone.
    router: Option<Router>,
    /// Held while [`Self::note_start`] asks, so that one worker asks for all.
    asking: tokio::sync::Mutex<()>,
}

/// A plan, and what carrying it out needs from the caches.
struct Work {
    plan: Plan,
    inputs: CachedInputs,
    trigger: Option<i64>,
    order: Order,
    subject: ObjectReference,
    again: Option<Duration>,
    routed: Option<Routed>,
}

enum Prepared {
    Work(Box<Work>),
    /// This process is to write nothing now, and may have to look again.
    Rest(Option<Duration>),
}

impl Reconciler for ServiceReconciler {
    type Key = Key;

    fn keys(&self) -> Vec<Key> {
        self.state.lock().cluster.keys()
    }

    fn unfinished(&self) -> Vec<Key> {
        let mut state = self.state.lock();
        let own = state.of(self.controller).into_iter();
        own.flat_map(|(own, _)| own.differing.keys().cloned())
            .collect()
    }

    fn on_started_leading(&self) {
        let mut state = self.state.lock();
        if self.router.is_some() {
            state
                .policies
                .values_mut()
                .for_each(|it| it.is_published = false);
        }
        let Some((own, cluster)) = state.of(self.controller) else {
            return;
        };
        own.records
            .keys()
            .cloned()
            .collect::<Vec<_>>()
            .iter()
            .for_each(|key| own.forget(key));
        own.differing.clear();
        own.pods_at_start = None;
        own.orphans = cluster
            .keys()
            .into_iter()
            .filter(|key| cluster.service(key).is_none())
            .collect();
    }

    async fn reconcile(&self, key: &Key, writer: &Writer) -> anyhow::Result<Option<Duration>> {
        let _timer = match self.controller {
            Controller::Mirror if writer.role() != Role::Standby => {
                Some(metrics::MIRROR_DURATION.start_timer())
            }
            _ => None,
        };
        if is_set_aside(key, writer) {
            return Ok(Some(LOOK_AGAIN));
        }
        self.note_start(key, writer).await?;
        let work = match self.prepare(key, writer) {
            Some(Prepared::Work(work)) => *work,
            Some(Prepared::Rest(again)) => return Ok(again),
            None => return Ok(None),
        };
        let tally = work.plan.tally;
        let changes = work.plan.changes.len();
        let trigger = work.trigger;
        let again = work.again;
        let distribution = work
            .inputs
            .service
            .as_ref()
            .map(|service| service.distribution)
            .unwrap_or_default();
        let confirmed = if writer.is_dry_run() {
            Ok(())
        } else {
            work.inputs.confirm(writer.api(), key).await
        };
        let outcome = match confirmed {
            Ok(()) => write::carry_out(
                self.controller,
                work.plan.changes,
                trigger,
                work.order,
                &work.subject,
                writer,
            )
            .await
            .map_err(Into::into),
            Err(error) => Err(error),
        };
        metrics::observe_sync(self.controller, distribution, tally, changes, &outcome);
        if outcome.is_err()
            && let Some((own, _)) = self.state.lock().of(self.controller)
        {
            // After a failed write, the event that follows may be another writer's and yet look like ours.
            if let Some(record) = own.records.get_mut(key) {
                record.is_verified = false;
                record.overwritten.clear();
            }
            own.remember_trigger(key, trigger);
        }
        let decide_again = work.routed.as_ref().and_then(Routed::decide_again);
        if let Some(routed) = work.routed {
            routed.conclude(&mut self.state.lock(), &outcome, writer);
        }
        outcome.map(|()| again.into_iter().chain(decide_again).min())
    }
}

impl ServiceReconciler {
    pub fn new(controller: Controller, state: Arc<Mutex<State>>, router: Option<Router>) -> Self {
        Self {
            controller,
            state,
            router,
            asking: tokio::sync::Mutex::new(()),
        }
    }

    /// Learns, once for each leadership, the cluster's release and how far the Pods had got.
    async fn note_start(&self, key: &Key, writer: &Writer) -> anyhow::Result<()> {
        let _asking = self.asking.lock().await;
        let is_unknown = self
            .state
            .lock()
            .of(self.controller)
            .is_some_and(|(own, _)| own.pods_at_start.is_none());
        if is_unknown {
            let version = writer.api().document("/version").await?;
            self.state.lock().cluster.order = Order::of(&version);
            let now = match self.controller {
                Controller::Mirror => 0,
                // A stand-in doubts its caches in any case.
                _ if !writer.role().leads() => 0,
                _ => {
                    writer
                        .api()
                        .revision_now(&PODS.within(&key.namespace).named(&key.name))
                        .await?
                }
            };
            self.state
                .lock()
                .of(self.controller)
                .map(|(own, _)| own.pods_at_start.get_or_insert(now));
        }
        Ok(())
    }

    fn prepare(&self, key: &Key, writer: &Writer) -> Option<Prepared> {
        let state = &mut *self.state.lock();
        let role = writer.role();
        state.role = Some(role);
        if self.controller == Controller::Endpoints && state.awaits_slices(key) {
            return None;
        }
        let routed = self
            .router
            .as_ref()
            .and_then(|it| it.route(state, key, role));
        let settings = state.settings;
        let (own, cluster) = state.of(self.controller)?;
        let may_delete_orphan = role.leads() && own.orphans.contains(key);
        if self.controller == Controller::Endpoints
            && cluster.service(key).is_none()
            && !may_delete_orphan
        {
            return None;
        }
        let plan = plan::plan(self.controller, cluster, key, settings);
        let mut head_start = None;
        if plan.changes.is_empty() {
            own.differing.remove(key);
            own.orphans.remove(key);
        } else {
            let since = own
                .differing
                .entry(key.clone())
                .or_insert_with(Instant::now);
            head_start = LEADERS_HEAD_START.checked_sub(since.elapsed());
        }
        let look_again = match role {
            Role::Standby => None,
            Role::StandIn if head_start.is_some() => head_start,
            _ => return self.prepare_work(state, key, plan, routed, writer),
        };
        if cluster.service(key).is_some() {
            own.records
                .entry(key.clone())
                .or_default()
                .follow_leader(&plan);
        }
        let decide_again = routed.as_ref().and_then(Routed::decide_again);
        match routed {
            Some(routed) if plan.changes.is_empty() => routed.conclude(state, &Ok(()), writer),
            Some(routed) => routed.leave_to_leader(state, role),
            None => {}
        }
        Some(Prepared::Rest(
            look_again.into_iter().chain(decide_again).min(),
        ))
    }

    fn prepare_work(
        &self,
        state: &mut State,
        key: &Key,
        mut plan: Plan,
        routed: Option<Routed>,
        writer: &Writer,
    ) -> Option<Prepared> {
        let settings = state.settings;
        let routing = state.cluster.policies.routing(key);
        let observed = routing.and_then(|it| state.policies.get(key)?.observed_for(it));
        let leases = observed.map(CachedLease::all).unwrap_or_default();
        let (own, cluster) = state.of(self.controller)?;
        let service = cluster.service(key).cloned();
        let subject = subject(self.controller, cluster, key);
        let again = yield_to_upstream(own, cluster, key, settings, &mut plan);
        if service.is_some() && own.upstream.take_announcement() {
            writer.record(Event::warning(
                subject.clone(),
                Reason::UpstreamControllerRunning.as_str(),
                upstream::advice(self.controller),
            ));
        }

        let is_first = !own.records.contains_key(key);
        let doubt = self.doubt(own, key, writer);
        let inputs = CachedInputs::of(&plan, self.controller, cluster, key, leases, doubt);
        let trigger = service.as_ref().and_then(|service| {
            let record = own.records.entry(key.clone()).or_default();
            record.is_verified = true;
            self.record_notices(record, is_first, &plan, &subject, writer);
            record.is_misrouted = writer.is_dry_run()
                && self.controller == Controller::Slices
                && plan.moves_traffic();
            // The totals are the leader's, so that they can be summed over the replicas.
            if writer.role().leads() {
                let old = std::mem::replace(&mut record.tally, plan.tally);
                metrics::move_gauges(self.controller, old, plan.tally);
            }
            // A hand-over takes its next step when the last one shows.
            let is_one_step = !plan.changes.is_empty()
                && !writer.is_dry_run()
                && cluster.slices(key, Manager::Trimtab).is_empty();
            record.overwritten.clear();
            if is_one_step {
                let revisions = plan
                    .changes
                    .iter()
                    .filter_map(|change| change.edit.overwrites());
                record.overwritten.extend(revisions.map(String::from));
            }
            if is_first {
                service.created
            } else if again.is_some() {
                // The write that this time belongs to is still to come.
                record.trigger
            } else {
                record.trigger.take()
            }
        });
        Some(Prepared::Work(Box::new(Work {
            plan,
            inputs,
            trigger,
            order: cluster.order,
            subject,
            again,
            routed,
        })))
    }

    /// Why the caches may be older than what is written for a Service.
    fn doubt(&self, own: &ControllerState, key: &Key, writer: &Writer) -> Doubt {
        let lags = |start| writer.api().revision_seen(&PODS) < start;
        let is_verified = own.records.get(key).is_some_and(|it| it.is_verified);
        if writer.role().has_rival() {
            Doubt::Rival
        } else if self.controller != Controller::Mirror
            && own.pods_at_start.is_some_and(|it| lags(it) || !is_verified)
        {
            Doubt::Unverified
        } else {
            Doubt::None
        }
    }

    /// Records each notice when it first applies, and not at every reconcile.
    fn record_notices(
        &self,
        record: &mut ServiceRecord,
        is_first: bool,
        plan: &Plan,
        subject: &ObjectReference,
        writer: &Writer,
    ) {
        for notice in plan
            .notices
            .iter()
            .filter(|notice| !record.reported.contains(notice))
        {
            let event = match notice.reason {
                // Hints that were there when we started have been reported by an earlier process.
                Reason::TopologyAwareHintsEnabled if is_first && plan.changes.is_empty() => {
                    continue;
                }
                Reason::TopologyAwareHintsEnabled => {
                    Event::normal(subject.clone(), notice.reason.as_str(), &notice.message)
                }
                _ => Event::warning(subject.clone(), notice.reason.as_str(), &notice.message),
            };
            writer.record(event.from_component(write::component(self.controller)));
        }
        record.reported.clone_from(&plan.notices);
    }
}

/// Whether the Service or its Endpoints cannot be read. The cache's lack of one would pass for its deletion.
fn is_set_aside(key: &Key, writer: &Writer) -> bool {
    let is_own = |kind: &str| ["Service", "Endpoints"].contains(&kind);
    writer
        .api()
        .unreadable()
        .iter()
        .any(|object| object.key == *key && is_own(&object.kind.resource().kind))
}

/// What a controller's Events are about: the Service for slices, otherwise the Endpoints.
fn subject(controller: Controller, cluster: &Cluster, key: &Key) -> ObjectReference {
    if controller == Controller::Slices {
        events::reference(
            &SERVICES,
            key,
            cluster.service(key).map_or("", |service| &service.uid),
        )
    } else {
        events::reference(
            &ENDPOINTS,
            key,
            cluster
                .endpoints(key)
                .map_or("", |endpoints| &endpoints.meta.uid),
        )
    }
}

/// While upstream's controller runs, cuts `plan` down to what only Trimtab writes, and says when to see
/// whether upstream has done the rest.
fn yield_to_upstream(
    own: &mut ControllerState,
    cluster: &Cluster,
    key: &Key,
    settings: Settings,
    plan: &mut Plan,
) -> Option<Duration> {
    if !own.upstream.is_running() {
        return None;
    }
    let annotated = Settings {
        scope: Scope::Annotated,
        ..settings
    };
    let only_ours = plan::plan(own.controller, cluster, key, annotated);
    let mut again = None;
    if let Some(since) = own.differing.get(key)
        && only_ours.changes.len() < plan.changes.len()
    {
        match own.interventions.next(key, since.elapsed(), Instant::now()) {
            Next::StepIn => return None,
            Next::HoldBack(delay) => again = Some(delay),
        }
    }
    *plan = Plan {
        tally: plan.tally,
        ..only_ours
    };
    again
}
