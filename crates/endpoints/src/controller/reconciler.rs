//! One reconcile of one Service: plan under the lock, then check and write outside it.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ObjectReference;
use parking_lot::Mutex;
use tokio::time::Instant;
use trimtab_common::{
    Key, Pass, Reconciler,
    events::{self, Event},
};

use super::{
    confirm::Premises,
    metrics,
    state::{Lane, Memo, Rival, State},
    write,
};
use crate::{
    cluster::Cluster,
    model::{Manager, order::Order},
    plan::{self, Part, Plan, Scope, Settings, hints},
    sources::{ENDPOINTS, PODS, SERVICES},
};

/// How long a difference must stand before a rival is taken to have gone.
const RIVALS_TURN: Duration = Duration::from_secs(10);

/// For a Service that is left as it is. No watch event need mark the end of that.
const LOOK_AGAIN: Duration = Duration::from_secs(5);

pub struct PartReconciler {
    part: Part,
    state: Arc<Mutex<State>>,
    /// Held while [`Self::note_start`] asks, so that one worker asks for all.
    asking: tokio::sync::Mutex<()>,
}

/// A plan, and what carrying it out needs from the caches.
struct Work {
    plan: Plan,
    premises: Premises,
    trigger: Option<i64>,
    order: Order,
    subject: ObjectReference,
    again: Option<Duration>,
}

impl Reconciler for PartReconciler {
    type Key = Key;

    fn keys(&self) -> Vec<Key> {
        self.state.lock().cluster.keys()
    }

    fn begin_term(&self) {
        let mut state = self.state.lock();
        let Some((lane, cluster)) = state.lane(self.part) else {
            return;
        };
        lane.memos
            .keys()
            .cloned()
            .collect::<Vec<_>>()
            .iter()
            .for_each(|key| lane.forget(key));
        lane.differing.clear();
        lane.pods_at_start = None;
        lane.orphans = cluster
            .keys()
            .into_iter()
            .filter(|key| cluster.service(key).is_none())
            .collect();
    }

    async fn reconcile(&self, key: &Key, pass: &Pass) -> anyhow::Result<Option<Duration>> {
        let _timer = (self.part == Part::Mirror).then(|| metrics::MIRROR_DURATION.start_timer());
        if is_set_aside(key, pass) {
            return Ok(Some(LOOK_AGAIN));
        }
        self.note_start(key, pass).await?;
        let Some(work) = self.prepare(key, pass) else {
            return Ok(None);
        };
        let tally = work.plan.tally;
        let changes = work.plan.changes.len();
        let trigger = work.trigger;
        let again = work.again;
        let distribution = work
            .premises
            .service
            .as_ref()
            .map(|service| service.distribution)
            .unwrap_or_default();
        let confirmed = if pass.is_dry_run() {
            Ok(())
        } else {
            work.premises.confirm(pass.api(), key).await
        };
        let outcome = match confirmed {
            Ok(()) => write::carry_out(
                self.part,
                work.plan.changes,
                trigger,
                work.order,
                &work.subject,
                pass,
            )
            .await
            .map_err(Into::into),
            Err(error) => Err(error),
        };
        metrics::observe_sync(self.part, distribution, tally, changes, &outcome);
        if let Some((lane, _)) = self.state.lock().lane(self.part) {
            // After a failed write, the event that follows may be a rival's and yet look like ours.
            if let Some(memo) = lane.memos.get_mut(key).filter(|_| outcome.is_err()) {
                memo.is_proven = false;
                memo.overwritten.clear();
            }
            if outcome.is_err() {
                lane.remember_trigger(key, trigger);
            }
        }
        outcome.map(|()| again)
    }
}

impl PartReconciler {
    pub fn new(part: Part, state: Arc<Mutex<State>>) -> Self {
        Self {
            part,
            state,
            asking: tokio::sync::Mutex::new(()),
        }
    }

    /// Learns, once in a term, the cluster's release and how far the Pods had got.
    async fn note_start(&self, key: &Key, pass: &Pass) -> anyhow::Result<()> {
        let _asking = self.asking.lock().await;
        let is_unknown = self
            .state
            .lock()
            .lane(self.part)
            .is_some_and(|(lane, _)| lane.pods_at_start.is_none());
        if is_unknown {
            let version = pass.api().document("/version").await?;
            self.state.lock().cluster.order = Order::of(&version);
            let now = match self.part {
                Part::Mirror => 0,
                _ => {
                    pass.api()
                        .revision_now(&PODS.within(&key.namespace).named(&key.name))
                        .await?
                }
            };
            self.state
                .lock()
                .lane(self.part)
                .map(|(lane, _)| lane.pods_at_start.get_or_insert(now));
        }
        Ok(())
    }

    fn prepare(&self, key: &Key, pass: &Pass) -> Option<Work> {
        let mut state = self.state.lock();
        let settings = state.settings;
        let (lane, cluster) = state.lane(self.part)?;
        let service = cluster.service(key).cloned();
        if self.part == Part::Endpoints && service.is_none() && !lane.orphans.contains(key) {
            return None;
        }
        let mut plan = plan::plan(self.part, cluster, key, settings);
        if plan.changes.is_empty() {
            lane.differing.remove(key);
            lane.orphans.remove(key);
        } else {
            lane.differing
                .entry(key.clone())
                .or_insert_with(Instant::now);
        }
        let subject = subject(self.part, cluster, key);
        let again = defer_to_rival(lane, cluster, key, settings, &mut plan);
        if lane.rival == Rival::Seen && service.is_some() {
            lane.rival = Rival::Announced;
            pass.record(Event::warning(
                subject.clone(),
                "UpstreamControllerRunning",
                lane.advice(),
            ));
        }

        let is_first = !lane.memos.contains_key(key);
        let in_doubt = self.part != Part::Mirror
            && lane.pods_at_start.is_some_and(|start| {
                pass.api().revision_seen(&PODS) < start
                    || lane.memos.get(key).is_none_or(|memo| !memo.is_proven)
            });
        let premises = Premises::of(&plan, self.part, cluster, key, in_doubt);
        let trigger = service.as_ref().and_then(|service| {
            let memo = lane.memos.entry(key.clone()).or_default();
            memo.is_proven = true;
            self.tell(memo, is_first, &plan, &subject, pass);
            metrics::move_gauges(
                self.part,
                std::mem::replace(&mut memo.tally, plan.tally),
                plan.tally,
            );
            // A hand-over takes its next step when the last one shows.
            let is_one_step = !plan.changes.is_empty()
                && !pass.is_dry_run()
                && cluster.slices(key, Manager::Trimtab).is_empty();
            memo.overwritten = plan
                .changes
                .iter()
                .filter(|_| is_one_step)
                .filter_map(|change| change.edit.overwrites())
                .map(String::from)
                .collect();
            if is_first {
                service.created
            } else {
                memo.trigger.take()
            }
        });
        Some(Work {
            plan,
            premises,
            trigger,
            order: cluster.order,
            subject,
            again,
        })
    }

    /// Records each notice when it first applies, and not at every reconcile.
    fn tell(
        &self,
        memo: &mut Memo,
        is_first: bool,
        plan: &Plan,
        subject: &ObjectReference,
        pass: &Pass,
    ) {
        for notice in plan
            .notices
            .iter()
            .filter(|notice| !memo.told.contains(notice))
        {
            let event = match notice.reason {
                // Hints that were there when we started are no news.
                hints::ENABLED if is_first && plan.changes.is_empty() => continue,
                hints::ENABLED => Event::normal(subject.clone(), notice.reason, &notice.message),
                _ => Event::warning(subject.clone(), notice.reason, &notice.message),
            };
            pass.record(event.from_component(write::component(self.part)));
        }
        memo.told.clone_from(&plan.notices);
    }
}

/// Whether the Service or its Endpoints cannot be read. The cache's lack of one would pass for its deletion.
fn is_set_aside(key: &Key, pass: &Pass) -> bool {
    let is_own = |kind: &str| ["Service", "Endpoints"].contains(&kind);
    pass.api()
        .unreadable()
        .iter()
        .any(|object| object.key == *key && is_own(&object.kind.resource().kind))
}

/// What a controller's Events are about: the Service for slices, otherwise the Endpoints.
fn subject(part: Part, cluster: &Cluster, key: &Key) -> ObjectReference {
    if part == Part::Slices {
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
fn defer_to_rival(
    lane: &mut Lane,
    cluster: &Cluster,
    key: &Key,
    settings: Settings,
    plan: &mut Plan,
) -> Option<Duration> {
    if lane.rival == Rival::Absent {
        return None;
    }
    let own = plan::plan(
        lane.part,
        cluster,
        key,
        Settings {
            scope: Scope::Annotated,
            ..settings
        },
    );
    let stood = lane
        .differing
        .get(key)
        .filter(|_| own.changes.len() < plan.changes.len())
        .map(Instant::elapsed);
    if stood.is_some_and(|stood| stood >= RIVALS_TURN) {
        lane.resume();
        return None;
    }
    *plan = Plan {
        tally: plan.tally,
        ..own
    };
    stood.map(|stood| RIVALS_TURN.saturating_sub(stood))
}
