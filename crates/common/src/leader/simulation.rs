//! Two electors on one modelled Lease, each under its own seeded faults.

use std::{cell::RefCell, time::Duration};

use fastrand::Rng;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use super::{Elector, Leadership, election::Record, elector::Store};
use crate::{
    ApiError,
    cli::Timing,
    client::Refusal,
    health::Health,
    schedule::{PROMISE, Schedule, for_each_seed},
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Down,
    Frozen,
    /// Every request takes 1.5 s.
    Slow,
    /// A write takes effect, and its answer is lost.
    LostAnswers,
    WritesForbidden,
    /// Its caches are stale, so it cannot do the work.
    Unfit,
}

struct Model<'a> {
    /// The Lease and its revision.
    lease: &'a RefCell<(Option<Record>, u64)>,
    schedule: &'a Schedule<Fault>,
    seen: u64,
}

impl Model<'_> {
    async fn request(&self) -> Result<(), ApiError> {
        match self.schedule.now() {
            Some(Fault::Down) => return Err(ApiError::Unreachable("refused".into())),
            Some(Fault::Frozen) => std::future::pending().await,
            Some(Fault::Slow) => sleep(Duration::from_millis(1500)).await,
            _ => {}
        }
        Ok(())
    }
}

fn refusal(code: u16) -> ApiError {
    ApiError::Refused(Refusal {
        code,
        ..Refusal::default()
    })
}

impl Store for Model<'_> {
    fn name(&self) -> &'static str {
        "lease"
    }

    async fn read(&mut self) -> Result<Option<Record>, ApiError> {
        self.request().await?;
        let (record, revision) = self.lease.borrow().clone();
        self.seen = revision;
        Ok(record)
    }

    async fn write(&mut self, holder: &str, duration: Duration) -> Result<(), ApiError> {
        self.request().await?;
        let (record, revision) = &mut *self.lease.borrow_mut();
        if self.schedule.now() == Some(Fault::WritesForbidden) {
            return Err(refusal(403));
        }
        if *revision != self.seen {
            return Err(refusal(409));
        }
        *revision += 1;
        *record = Some(Record {
            holder: holder.into(),
            duration,
            stamp: revision.to_string(),
        });
        if self.schedule.now() == Some(Fault::LostAnswers) {
            return Err(ApiError::Interrupted("reset".into()));
        }
        self.seen = *revision;
        Ok(())
    }
}

struct Candidate {
    schedule: Schedule<Fault>,
    health: Health,
    leaderships: watch::Sender<Option<Leadership>>,
    obstacles: watch::Sender<Option<String>>,
}

impl Candidate {
    fn leads(&self) -> bool {
        self.leaderships
            .borrow()
            .as_ref()
            .is_some_and(Leadership::is_valid)
    }

    fn is_unfit(&self) -> bool {
        self.obstacles.borrow().is_some()
    }
}

/// Returns the longest time in which nobody has led.
async fn simulate(rng: &mut Rng, kinds: &[Fault], timing: Timing) -> Result<Duration, String> {
    let lease = RefCell::default();
    let candidates = [(); 2].map(|()| Candidate {
        schedule: Schedule::new(rng, kinds),
        health: Health::default(),
        leaderships: watch::Sender::default(),
        obstacles: watch::Sender::default(),
    });
    let run = async |number: usize| {
        let own = &candidates[number];
        let store = Model {
            lease: &lease,
            schedule: &own.schedule,
            seen: 0,
        };
        let mut elector = Elector::new(
            store,
            number.to_string(),
            timing,
            own.health.check("starting"),
        );
        elector
            .run(
                &own.leaderships,
                own.obstacles.subscribe(),
                &CancellationToken::new(),
            )
            .await;
    };
    let start = Instant::now();
    let end = candidates[0].schedule.end.max(candidates[1].schedule.end) + Duration::from_secs(22);
    let observe = async {
        let mut last_fine = start;
        let mut last_led = start;
        let mut longest_gap = Duration::ZERO;
        while Instant::now() < end {
            sleep(Duration::from_secs(1)).await;
            if candidates.iter().all(Candidate::leads) {
                return Err(format!("two leaders at {:?}", start.elapsed()));
            }
            let is_led = candidates.iter().any(|it| it.leads() && !it.is_unfit());
            if is_led {
                last_led = Instant::now();
            }
            longest_gap = longest_gap.max(last_led.elapsed());
            if is_led
                || candidates
                    .iter()
                    .any(|it| it.is_unfit() || !it.health.problems().is_empty())
            {
                last_fine = Instant::now();
            }
            // A second fault starts the promise's clock again.
            let newest = candidates
                .iter()
                .flat_map(|it| it.schedule.starts())
                .map(|(time, _)| time)
                .filter(|time| *time <= Instant::now())
                .max();
            if last_fine.max(newest.unwrap_or(start)).elapsed() > PROMISE {
                return Err(format!(
                    "nobody has led or been unready since {:?}",
                    last_fine - start
                ));
            }
            for candidate in &candidates {
                let is_unfit = candidate.schedule.now() == Some(Fault::Unfit);
                if is_unfit
                    && candidate.is_unfit()
                    && candidate.leads()
                    && (1..=5).all(|ago| {
                        candidate
                            .schedule
                            .at(Instant::now() - Duration::from_secs(ago))
                            == Some(Fault::Unfit)
                    })
                {
                    return Err(format!("an unfit leader at {:?}", start.elapsed()));
                }
                candidate.obstacles.send_replace(if is_unfit {
                    Some("stale".into())
                } else {
                    None
                });
            }
        }
        Ok(longest_gap)
    };
    let longest_gap = tokio::select! {
        biased;
        _ = async { tokio::join!(run(0), run(1)) } => unreachable!(),
        outcome = observe => outcome?,
    };
    if candidates.iter().any(Candidate::leads) {
        Ok(longest_gap)
    } else {
        Err("nobody leads at the end".into())
    }
}

#[test]
fn there_is_never_a_second_leader_and_never_none_in_silence() {
    use Fault::*;
    for_each_seed(async |rng| {
        let short = Timing {
            lease_duration: Duration::from_secs(4),
            renew_deadline: Duration::from_secs(3),
            retry_period: Duration::from_secs(1),
        };
        let timing = if rng.bool() { short } else { Timing::default() };
        simulate(
            rng,
            &[Down, Frozen, Slow, LostAnswers, WritesForbidden, Unfit],
            timing,
        )
        .await
        .map(drop)
    });
}

#[test]
fn a_slow_server_interrupts_no_leader() {
    for_each_seed(
        async |rng| match simulate(rng, &[Fault::Slow], Timing::default()).await? {
            gap if gap > Duration::from_secs(3) => Err(format!("nobody has led for {gap:?}")),
            _ => Ok(()),
        },
    );
}
