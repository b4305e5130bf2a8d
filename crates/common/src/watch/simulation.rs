//! The watch loop against a model of an API server, under seeded faults.

use std::{cell::RefCell, collections::BTreeMap, time::Duration};

use fastrand::Rng;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

use super::{
    Liveness, WatchStatus,
    audit::{AuditQuery, AuditResult},
    driver::{Interruption, Interruptions, Server, Tracker, drive},
    state::{Restart, WatchState},
    wire::{Change, Identity},
};
use crate::{
    ApiError,
    client::Refusal,
    schedule::{PROMISE, Schedule, for_each_seed},
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Down,
    /// Nothing answers, and no connection breaks.
    Frozen,
    /// Watches open, and then bring nothing.
    Mute,
    Refusing(u16),
    Compacted,
    /// Down, and back with the older half of its history.
    Restored,
    Slow,
    /// Every other request gets a 429.
    Throttled,
}

/// What the objects' revisions are, by name.
type Objects = BTreeMap<u8, u64>;

struct World {
    schedule: Schedule<Fault>,
    /// Each entry's revision is its position, from 1.
    history: Vec<(u8, Change)>,
    compacted: usize,
    cache: Objects,
    lists: usize,
    requests: usize,
}

impl World {
    fn objects(&self) -> Objects {
        let mut objects = Objects::new();
        for (revision, (name, change)) in (1..).zip(&self.history) {
            apply(&mut objects, *name, *change, revision);
        }
        objects
    }

    fn write(&mut self, rng: &mut Rng) {
        let name = rng.u8(..6);
        let change = match self.objects().contains_key(&name) {
            false => Change::Added,
            true if rng.u8(..4) == 0 => Change::Deleted,
            true => Change::Modified,
        };
        self.history.push((name, change));
    }
}

fn apply(objects: &mut Objects, name: u8, change: Change, revision: u64) {
    if change == Change::Deleted {
        objects.remove(&name);
    } else {
        objects.insert(name, revision);
    }
}

fn identity(name: u8, revision: u64) -> Identity<'static> {
    Identity {
        name: name.to_string().into(),
        resource_version: revision.to_string().into(),
        ..Identity::default()
    }
}

fn refusal(code: u16) -> ApiError {
    let retry_after = (code == 429).then_some(Duration::from_secs(1));
    ApiError::Refused(Refusal {
        code,
        retry_after,
        ..Refusal::default()
    })
}

struct Model<'a>(&'a RefCell<World>);

impl Model<'_> {
    async fn request(&self) -> Result<(), ApiError> {
        self.0.borrow_mut().requests += 1;
        let fault = self.0.borrow().schedule.now();
        match fault {
            Some(Fault::Down | Fault::Restored) => {
                return Err(ApiError::Unreachable("refused".into()));
            }
            Some(Fault::Refusing(code)) => return Err(refusal(code)),
            Some(Fault::Throttled) if self.0.borrow().requests.is_multiple_of(2) => {
                return Err(refusal(429));
            }
            Some(Fault::Slow) => sleep(Duration::from_secs(4)).await,
            Some(Fault::Frozen) => {
                sleep(crate::client::READ_DEADLINE).await;
                return Err(ApiError::timed_out(crate::client::READ_DEADLINE));
            }
            _ => {}
        }
        Ok(())
    }
}

impl Server for Model<'_> {
    /// How much of the history has been sent, and when the watch ends.
    type Stream = (usize, Instant);

    async fn list(
        &mut self,
        _: Option<&str>,
        tracker: &Tracker<'_>,
    ) -> Result<Option<String>, ApiError> {
        self.request().await?;
        let mut world = self.0.borrow_mut();
        world.lists += 1;
        world.cache = world.objects();
        for (name, revision) in &world.cache {
            tracker.saw(&identity(*name, *revision), Some(Change::Listed));
        }
        Ok(Some(world.history.len().to_string()))
    }

    async fn ask(&mut self, query: &AuditQuery) -> Result<AuditResult, ApiError> {
        self.request().await?;
        let world = self.0.borrow();
        let objects = world.objects();
        let object = match query {
            AuditQuery::Object(record) => objects.get(&record.name.parse().unwrap()).copied(),
            AuditQuery::Count => None,
        };
        Ok(AuditResult {
            revision: Some(world.history.len() as u64),
            object,
            count: Some(objects.len()),
        })
    }

    async fn open(&mut self, revision: &str, lifetime: Duration) -> Result<Self::Stream, ApiError> {
        self.request().await?;
        let sent = revision.parse().unwrap();
        if sent < self.0.borrow().compacted {
            return Err(refusal(410));
        }
        Ok((sent, Instant::now() + lifetime))
    }

    async fn follow(
        &mut self,
        (mut sent, end): Self::Stream,
        tracker: &Tracker<'_>,
    ) -> Result<(), ApiError> {
        loop {
            let fault = self.0.borrow().schedule.now();
            match fault {
                Some(Fault::Down | Fault::Restored) => {
                    return Err(ApiError::Interrupted("reset".into()));
                }
                Some(Fault::Refusing(code)) => return Err(refusal(code)),
                Some(Fault::Frozen | Fault::Mute) => {}
                _ => {
                    let world = &mut *self.0.borrow_mut();
                    while let Some(&(name, change)) = world.history.get(sent) {
                        sent += 1;
                        apply(&mut world.cache, name, change, sent as u64);
                        tracker.saw(&identity(name, sent as u64), Some(change));
                    }
                    if Instant::now() >= end {
                        return Ok(());
                    }
                }
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    fn afford_audit(&self) -> bool {
        true
    }

    fn restarted(&mut self, _: &Restart) {}

    fn advice(&self) -> Option<String> {
        None
    }
}

struct NoInterruptions;

impl Interruptions for NoInterruptions {
    async fn next(&mut self) -> Interruption {
        std::future::pending().await
    }
}

/// What a run has come to.
struct Run {
    was_unready: bool,
    lists: usize,
}

/// Checks the promise, recovery and pacing under a schedule of `kinds`.
async fn simulate(rng: &mut Rng, kinds: &[Fault]) -> Result<Run, String> {
    let mut world = World {
        schedule: Schedule::new(rng, kinds),
        history: Vec::new(),
        compacted: 0,
        cache: Objects::new(),
        lists: 0,
        requests: 0,
    };
    (0..6).for_each(|_| world.write(rng));
    let start = Instant::now();
    // A request that was sent to a frozen server runs to its deadline.
    let end = world.schedule.end + crate::client::READ_DEADLINE + Duration::from_secs(10);
    let world = RefCell::new(world);
    let status = watch::Sender::new(WatchStatus::default());
    let tracker = Tracker::new(
        WatchState::new("things".into(), Liveness::Heartbeat, false, start),
        &status,
    );
    let observe = async {
        let mut was_unready = false;
        let mut last_fine = start;
        let mut now = start;
        while now < end {
            let before = now;
            now += Duration::from_secs(2);
            sleep_until(now).await;
            let world = &mut *world.borrow_mut();
            let is_unready = status.borrow().problem.is_some() || !status.borrow().synced;
            was_unready |= status.borrow().problem.is_some() && status.borrow().synced;
            if is_unready || world.cache == world.objects() {
                last_fine = now;
            } else if now - last_fine > PROMISE {
                return Err(format!(
                    "wrong and ready from {:?} to {:?}",
                    last_fine - start,
                    now - start
                ));
            }
            disturb(world, before..now, rng);
        }
        Ok(was_unready)
    };
    let mut server = Model(&world);
    let mut interruptions = NoInterruptions;
    let was_unready = tokio::select! {
        biased;
        () = drive(&mut server, &mut interruptions, &tracker) => unreachable!(),
        outcome = observe => outcome?,
    };
    let world = world.borrow();
    if world.cache != world.objects() || status.borrow().problem.is_some() {
        return Err(format!("no recovery: {:?}", status.borrow().problem));
    }
    if world.requests as u64 > (end - start).as_secs() + 30 {
        return Err(format!("{} requests in {:?}", world.requests, end - start));
    }
    Ok(Run {
        was_unready,
        lists: world.lists,
    })
}

/// Makes the changes that fall in `span`. The faults' own come while no watch can see them.
fn disturb(world: &mut World, span: std::ops::Range<Instant>, rng: &mut Rng) {
    let begun: Vec<_> = world
        .schedule
        .starts()
        .filter(|(time, _)| span.contains(time))
        .collect();
    for (_, fault) in begun {
        match fault {
            Fault::Restored
                if world.schedule.now() == Some(fault)
                    && world.schedule.at(span.end + Duration::from_secs(1)) == Some(fault) =>
            {
                world.history.truncate(world.history.len() / 2);
                world.compacted = world.compacted.min(world.history.len());
            }
            Fault::Compacted => world.compacted = world.history.len(),
            _ => {}
        }
    }
    if span.end < world.schedule.end
        && world.schedule.now() != Some(Fault::Restored)
        && rng.u8(..3) == 0
    {
        world.write(rng);
    }
}

#[test]
fn under_any_fault_a_cache_is_right_or_unready_within_30_s_and_then_recovers() {
    use Fault::*;
    let kinds = [
        Down,
        Frozen,
        Mute,
        Refusing(500),
        Refusing(403),
        Refusing(429),
        Compacted,
        Restored,
        Slow,
        Throttled,
    ];
    for_each_seed(async |rng| simulate(rng, &kinds).await.map(drop));
}

#[test]
fn a_slow_server_and_a_handled_429_are_no_faults() {
    for_each_seed(async |rng| {
        if simulate(rng, &[Fault::Slow, Fault::Throttled])
            .await?
            .was_unready
        {
            Err("it was unready".into())
        } else {
            Ok(())
        }
    });
}

#[test]
fn while_history_stands_nothing_is_listed_again() {
    let kinds = [
        Fault::Down,
        Fault::Frozen,
        Fault::Mute,
        Fault::Refusing(500),
        Fault::Refusing(504),
    ];
    for_each_seed(async |rng| match simulate(rng, &kinds).await?.lists {
        1 => Ok(()),
        lists => Err(format!("{lists} lists")),
    });
}
