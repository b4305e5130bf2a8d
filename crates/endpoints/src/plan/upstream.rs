//! Whether kube-controller-manager still runs the same controller, and what Trimtab writes meanwhile.

use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;
use trimtab_common::Key;

use super::Controller;
use crate::model::Meta;

/// The controller's name in kube-controller-manager's `--controllers`.
pub fn upstream_name(controller: Controller) -> &'static str {
    match controller {
        Controller::Slices => "endpointslice-controller",
        Controller::Endpoints => "endpoints-controller",
        Controller::Mirror => "endpointslice-mirroring-controller",
    }
}

/// How long a change is left to upstream. One that runs and is not throttled needs a few milliseconds.
const HEAD_START: Duration = Duration::from_millis(400);
/// How long a Service is left alone after upstream has undone our write. It doubles each time.
const FIRST_BACKOFF: Duration = Duration::from_secs(10);
const LONGEST_BACKOFF: Duration = Duration::from_mins(10);
/// How long upstream must stay silent after we have done its work, before it is taken to have stopped.
const RESUME_AFTER: Duration = Duration::from_secs(10);

/// Who has made a change to one of the objects that both would keep.
#[derive(Debug, PartialEq, Eq)]
pub enum Author {
    Upstream,
    Trimtab,
    Other,
}

pub fn author_of(old: Option<&Meta>, new: &Meta) -> Author {
    let upstream_before = old.and_then(|old| old.upstream_wrote);
    let trimtab_before = old.and_then(|old| old.trimtab_wrote);
    // Stamps are whole seconds, so a quick undo leaves upstream's as it was. It takes our fields, and our stamp with them.
    let is_undone =
        trimtab_before.is_some() && new.trimtab_wrote.is_none() && new.upstream_wrote.is_some();
    if new.upstream_wrote > upstream_before || is_undone {
        Author::Upstream
    } else if new.trimtab_wrote > trimtab_before {
        Author::Trimtab
    } else {
        Author::Other
    }
}

/// What to do about a Service while upstream counts as running.
#[derive(Debug, PartialEq, Eq)]
pub enum Next {
    /// Write only what upstream never would, and see after this long whether it has done the rest.
    HoldBack(Duration),
    /// Upstream has left its part undone, so write it all.
    StepIn,
}

/// The times that Trimtab has done upstream's work while upstream counted as running.
///
/// A stopped upstream cannot be told from a slow one, so traffic waits for neither. Where the two disagree,
/// upstream has the last word until the Service or its Pods change.
#[derive(Default)]
pub struct Interventions {
    services: HashMap<Key, Intervention>,
    unanswered_since: Option<Instant>,
}

#[derive(Default)]
struct Intervention {
    is_last_write: bool,
    times_overruled: u32,
}

impl Interventions {
    /// `waited` is how long upstream's part of the plan has been left undone.
    pub fn next(&mut self, service: &Key, waited: Duration, now: Instant) -> Next {
        let overruled = self.services.get(service).map(|it| it.times_overruled);
        let delay = match overruled {
            None | Some(0) => HEAD_START,
            Some(times) => LONGEST_BACKOFF.min(FIRST_BACKOFF * 2_u32.saturating_pow(times - 1)),
        };
        if waited < delay {
            return Next::HoldBack(delay.saturating_sub(waited));
        }
        self.services
            .entry(service.clone())
            .or_default()
            .is_last_write = true;
        self.unanswered_since.get_or_insert(now);
        Next::StepIn
    }

    pub fn note_upstream_write(&mut self, service: &Key) {
        self.unanswered_since = None;
        if let Some(own) = self.services.get_mut(service)
            && std::mem::take(&mut own.is_last_write)
        {
            own.times_overruled += 1;
        }
    }

    /// What the Service's objects are made from has changed.
    pub fn note_new_input(&mut self, service: &Key) {
        self.services.remove(service);
    }

    pub fn has_upstream_stopped(&self, now: Instant) -> bool {
        self.unanswered_since
            .is_some_and(|since| now - since >= RESUME_AFTER)
    }
}

/// What to tell whoever runs the cluster.
pub fn advice(controller: Controller) -> String {
    let name = upstream_name(controller);
    format!(
        "kube-controller-manager still runs its {name}, so Trimtab holds back. Add -{name} to its --controllers flag"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn web() -> Key {
        Key::new("shop", "web")
    }

    /// Lets the whole delay pass, steps in, and returns that delay.
    fn step_in(own: &mut Interventions, now: Instant) -> Duration {
        let Next::HoldBack(delay) = own.next(&web(), Duration::ZERO, now) else {
            panic!("upstream had no head start");
        };
        assert_eq!(own.next(&web(), delay, now), Next::StepIn);
        delay
    }

    #[test]
    fn each_time_that_upstream_undoes_a_write_the_next_waits_longer() {
        let mut own = Interventions::default();
        let delays = [(); 9].map(|()| {
            let delay = step_in(&mut own, Instant::now());
            own.note_upstream_write(&web());
            delay.as_secs()
        });
        assert_eq!(delays, [0, 10, 20, 40, 80, 160, 320, 600, 600]);
    }

    #[test]
    fn a_new_change_waits_for_no_earlier_dispute() {
        let mut own = Interventions::default();
        step_in(&mut own, Instant::now());
        own.note_upstream_write(&web());
        own.note_new_input(&web());
        assert_eq!(step_in(&mut own, Instant::now()), HEAD_START);
    }

    #[test]
    fn upstream_has_stopped_if_it_writes_nothing_after_leaving_work_undone() {
        let start = Instant::now();
        let mut own = Interventions::default();
        assert!(!own.has_upstream_stopped(start + RESUME_AFTER));
        step_in(&mut own, start);
        assert!(!own.has_upstream_stopped(start + RESUME_AFTER / 2));
        assert!(own.has_upstream_stopped(start + RESUME_AFTER));
        own.note_upstream_write(&Key::new("shop", "other"));
        assert!(!own.has_upstream_stopped(start + RESUME_AFTER));
    }

    #[test]
    fn a_stamp_that_has_not_moved_is_no_evidence() {
        let stamped = |time| Meta {
            upstream_wrote: Some(time),
            ..Meta::default()
        };
        assert_eq!(author_of(Some(&stamped(1)), &stamped(2)), Author::Upstream);
        assert_eq!(author_of(Some(&stamped(2)), &stamped(2)), Author::Other);
    }

    #[test]
    fn upstream_is_seen_to_undo_a_write_within_the_second_of_its_last() {
        let stamped = |trimtab_wrote| Meta {
            upstream_wrote: Some(1),
            trimtab_wrote,
            ..Meta::default()
        };
        let upstreams = stamped(None);
        let ours = stamped(Some(1));
        assert_eq!(author_of(Some(&upstreams), &ours), Author::Trimtab);
        assert_eq!(author_of(Some(&ours), &upstreams), Author::Upstream);
        assert_eq!(author_of(Some(&ours), &Meta::default()), Author::Other);
    }
}
