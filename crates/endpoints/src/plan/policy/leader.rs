//! Which Pod holds a backend's Lease.

use tokio::time::Instant;
use trimtab_common::Text;

use super::{
    holder,
    observed::{FirstSight, Holder, LeaseSight, Process, SeenLease, Timers},
    view::View,
};
use crate::model::{Pod, policy::PodRules};

#[derive(Default)]
pub(super) struct Leader<'a> {
    pub pod: Option<&'a Pod>,
    pub problem: Option<String>,
    /// The Lease has yet to be read, and what is published may not be a leader.
    pub is_undecided: bool,
    /// `pod` is the last choice, and the Lease has not confirmed it.
    pub is_assumed: bool,
    /// The renewal that counts no longer.
    pub expired_lease: Option<String>,
    pub changes_at: Option<Instant>,
}

/// One backend's Lease, and the Pods that it selects.
pub(super) struct Election<'a, 'b> {
    pub view: View<'a, 'b>,
    pub backend: &'b Text,
    pub rules: &'b PodRules,
    pub lease: &'b Text,
    pub pods: &'b [&'a Pod],
}

impl<'a> Election<'a, '_> {
    pub fn leader(&self, timers: &mut Timers) -> Leader<'a> {
        let name = self.lease;
        let observed = self.view.observed;
        if let Some(known) = observed.timers.holders.get(self.backend) {
            timers.holders.insert(self.backend.clone(), known.clone());
        }
        if let Some(why) = observed.unreadable_leases.get(name) {
            return Leader {
                problem: Some(format!("cannot read the Lease {name}: {why}")),
                is_undecided: !self.has_chosen(),
                ..self.last_choice()
            };
        }
        match observed.leases.get(name) {
            None => Leader {
                is_undecided: true,
                ..self.last_choice()
            },
            Some(LeaseSight::Missing) => nobody(format!("there is no Lease {name}")),
            Some(LeaseSight::Seen(seen)) if seen.lease.holder.is_empty() => {
                nobody(format!("nobody holds the Lease {name}"))
            }
            Some(LeaseSight::Seen(seen)) => self.holder(seen, timers),
        }
    }

    /// Whether what is published was chosen under this Lease, or by another backend.
    fn has_chosen(&self) -> bool {
        let published = self.view.published;
        let is_one_pod = |backend| backend != self.backend || published.ready_pods.len() <= 1;
        !self.view.is_trial && published.backend.is_some_and(is_one_pod)
    }

    fn last_choice(&self) -> Leader<'a> {
        let published = self.view.published;
        let is_active = self.has_chosen() && published.backend == Some(self.backend);
        let mut pods = self.pods.iter().copied();
        Leader {
            pod: pods.find(|pod| is_active && published.lists(pod)),
            is_assumed: true,
            ..Leader::default()
        }
    }

    fn holder(&self, seen: &SeenLease, timers: &mut Timers) -> Leader<'a> {
        let name = self.lease;
        let holder = seen.lease.printable_holder();
        let run_out = |problem| Leader {
            expired_lease: Some(seen.lease.renewal()),
            ..nobody(problem)
        };
        let named = holder::named_by(&seen.lease.holder, self.pods);
        let only = named.first().copied().filter(|_| named.len() == 1);
        let mut known = self.follow_process(seen, only);
        known.has_had_other_pod |= named.len() > 1;
        timers.holders.insert(self.backend.clone(), known.clone());
        let is_published = |pod: &Pod| {
            self.last_choice()
                .pod
                .is_some_and(|it| std::ptr::eq(it, pod))
        };
        let leader = match only {
            _ if seen.is_expired(self.view.now.instant) => {
                return run_out(format!("the Lease {name} has expired"));
            }
            // The holder's clock may be wrong, so this alone takes no traffic away.
            _ if seen.first_sight == Some(FirstSight::LooksExpired)
                && !only.is_some_and(is_published) =>
            {
                nobody(format!(
                    "the Lease {name} looks expired, and counts once it is renewed"
                ))
            }
            Some(pod) if is_successor(seen, &known, pod, is_published(pod)) => {
                timers.awaited_renewals.insert(name.clone());
                let pod = &pod.key.name;
                run_out(format!(
                    "Pod {pod} began after the Lease {name} was last renewed, so it is not the holder"
                ))
            }
            Some(pod) => Leader {
                pod: Some(pod),
                ..Leader::default()
            },
            None if named.is_empty() => nobody(format!(
                "the Lease {name} is held by {holder}, which is no Pod that the selector matches"
            )),
            None => {
                let mut pods: Vec<_> = named.iter().map(|it| &*it.key.name).collect();
                pods.sort_unstable();
                nobody(format!(
                    "the Lease {name} is held by {holder}, which is ambiguous: it names {} Pods, such as {}",
                    pods.len(),
                    pods[..2].join(" and ")
                ))
            }
        };
        Leader {
            changes_at: seen.expires_at(),
            ..leader
        }
    }

    /// Notes when the process that goes by the holder's name ends, and when another appears.
    fn follow_process(&self, seen: &SeenLease, pod: Option<&Pod>) -> Holder {
        let now = self.view.now.instant;
        let process = pod.map(|pod| Process {
            pod: pod.target.clone(),
            started: pod.started(&self.rules.ready_containers),
        });
        let known = self.view.observed.timers.holders.get(self.backend);
        let Some(known) = known.filter(|it| it.identity == seen.lease.holder) else {
            return Holder {
                identity: seen.lease.holder.clone(),
                process,
                since: now,
                predecessor_ended: None,
                has_had_other_pod: false,
            };
        };
        let mut next = known.clone();
        match (&known.process, &process) {
            (Some(old), Some(new)) if old.has_become(new) => {}
            (Some(old), new) => {
                next.has_had_other_pod |= new.as_ref().is_none_or(|it| it.pod != old.pod);
                next.since = now;
                next.predecessor_ended = Some(now);
            }
            (None, _) => next.since = now,
        }
        Holder { process, ..next }
    }
}

fn nobody<'a>(problem: String) -> Leader<'a> {
    Leader {
        problem: Some(problem),
        ..Leader::default()
    }
}

/// Whether `pod` runs a process that only has the name of the one that last renewed the Lease.
fn is_successor(seen: &SeenLease, holder: &Holder, pod: &Pod, is_published: bool) -> bool {
    let is_renewed_since = |time| seen.first_sight.is_none() && seen.since > time;
    if holder.has_had_other_pod && !is_renewed_since(holder.since) {
        return true;
    }
    // A container's start is stamped by the same clock as its renewals, and the Pod's creation is not.
    let started = holder.process.as_ref().and_then(|it| it.started);
    let began = started.or(Some(pod.created).filter(|_| !is_published));
    let lead = began
        .zip(seen.lease.renewed)
        .map(|(began, renewed)| began.saturating_sub(renewed.as_second()));
    match lead {
        Some(lead @ 1..) => {
            let duration = seen.lease.duration.unwrap_or_default();
            let was_clock_set_back =
                lead.unsigned_abs() > duration.as_secs() && is_renewed_since(holder.since);
            !was_clock_set_back
        }
        Some(..0) => false,
        // A start has whole seconds, so only what we have watched can tell.
        Some(0) | None => holder
            .predecessor_ended
            .is_some_and(|it| !is_renewed_since(it)),
    }
}
