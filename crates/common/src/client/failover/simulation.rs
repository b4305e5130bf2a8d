//! Failover among three modelled servers, each under its own seeded faults.

use std::{cell::Cell, time::Duration};

use tokio::time::{Instant, sleep, timeout};

use super::driver::{Failover, Servers};
use crate::{
    ApiError,
    client::Refusal,
    schedule::{Schedule, for_each_seed},
};

/// A server that has stopped answering is left within this, as the docs say.
const LEFT_WITHIN: Duration = Duration::from_secs(3);
const STEP: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Down,
    Frozen,
    /// It answers requests, but fails `/readyz`.
    Unready,
}

struct Model(Vec<Schedule<Fault>>);

impl Model {
    async fn request(&self, position: usize) -> Result<(), ApiError> {
        match self.0[position].now() {
            Some(Fault::Down) => Err(ApiError::Unreachable("refused".into())),
            Some(Fault::Frozen) => {
                sleep(Duration::from_millis(2500)).await;
                Err(ApiError::Interrupted("no answer to a ping".into()))
            }
            Some(Fault::Unready) | None => Ok(()),
        }
    }
}

impl Servers for Model {
    fn count(&self) -> usize {
        self.0.len()
    }

    fn name(&self, position: usize) -> String {
        position.to_string()
    }

    async fn probe(&self, position: usize, deadline: Duration) -> Result<(), ApiError> {
        if self.0[position].now() == Some(Fault::Unready) {
            return Err(ApiError::Refused(Refusal {
                code: 500,
                ..Refusal::default()
            }));
        }
        timeout(deadline, self.request(position))
            .await
            .map_err(|_| ApiError::timed_out(deadline))?
    }
}

#[test]
fn a_bad_server_is_left_for_a_good_one_no_write_is_repeated_and_changes_are_paced() {
    for_each_seed(async |rng| {
        let schedules: Vec<_> = (0..3)
            .map(|_| Schedule::new(rng, &[Fault::Down, Fault::Frozen, Fault::Unready]))
            .collect();
        let start = Instant::now();
        let end = schedules.iter().map(|it| it.end).max().unwrap() + Duration::from_secs(8);
        let failover = Failover::new(Model(schedules));
        let write = async {
            loop {
                let arrivals = Cell::new(0);
                let send_to = |position: usize| {
                    arrivals.set(
                        arrivals.get()
                            + u32::from(failover.servers.0[position].now() != Some(Fault::Down)),
                    );
                    failover.servers.request(position)
                };
                let _ = failover.send(false, send_to).await;
                if arrivals.get() > 1 {
                    return Err("a write has arrived twice".to_owned());
                }
                sleep(STEP).await;
            }
        };
        let mut changes = 0;
        let count = async {
            let mut active = failover.active.subscribe();
            while active.changed().await.is_ok() {
                changes += 1;
            }
        };
        let observe = async {
            // For each server, since when it has been well while the active one has not.
            let mut passed_over = [None; 3];
            let mut last_active = 0;
            while Instant::now() < end {
                sleep(STEP).await;
                let active = *failover.active.borrow();
                let is_well = |position: usize| {
                    (0..=5).all(|tenth| {
                        failover.servers.0[position]
                            .at(Instant::now() - STEP * tenth / 5)
                            .is_none()
                    })
                };
                let is_stuck = active == last_active && failover.servers.0[active].now().is_some();
                for (position, since) in passed_over.iter_mut().enumerate() {
                    *since = if is_stuck && is_well(position) {
                        since.or(Some(Instant::now()))
                    } else {
                        None
                    };
                    if since.is_some_and(|time| time.elapsed() > LEFT_WITHIN) {
                        return Err(format!(
                            "still on {active} at {:?}, with {position} well",
                            start.elapsed()
                        ));
                    }
                }
                last_active = active;
            }
            Ok(())
        };
        tokio::select! {
            biased;
            () = failover.supervise() => unreachable!(),
            () = count => unreachable!(),
            outcome = write => outcome,
            outcome = observe => outcome,
        }?;
        match *failover.active.borrow() {
            0 if changes <= (end - start).as_secs() => Ok(()),
            active => Err(format!("on {active} at the end, after {changes} changes")),
        }
    });
}
