//! Keeps a fault that lasts from filling the log.

use std::{sync::LazyLock, time::Duration};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

/// A line that repeats is logged at most this often.
const PERIOD: Duration = Duration::from_secs(30);
/// Past this many different lines, those that are not being held back are forgotten.
const MOST_LINES: usize = 1000;

static REPEATS: LazyLock<Mutex<Repeats>> = LazyLock::new(Mutex::default);

/// What to append to the line that `topic` stands for; none if it is not to be logged now.
pub fn admit(topic: &str) -> Option<String> {
    Some(match REPEATS.lock().admit(topic, Instant::now())? {
        0 => String::new(),
        count => format!(" ({count} more like this since it was last logged)"),
    })
}

#[derive(Default)]
struct Repeats(HashMap<String, Line>);

struct Line {
    logged: Instant,
    held_back: u64,
}

impl Repeats {
    /// How many were held back before this one; none if this one is too.
    fn admit(&mut self, topic: &str, now: Instant) -> Option<u64> {
        if let Some(line) = self.0.get_mut(topic) {
            if now - line.logged < PERIOD {
                line.held_back += 1;
                return None;
            }
            line.logged = now;
            return Some(std::mem::take(&mut line.held_back));
        }
        if self.0.len() >= MOST_LINES {
            self.0.retain(|_, line| now - line.logged < PERIOD);
        }
        if self.0.len() < MOST_LINES {
            self.0.insert(
                topic.to_owned(),
                Line {
                    logged: now,
                    held_back: 0,
                },
            );
        }
        Some(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_line_is_logged_once_in_a_period_with_its_count() {
        let mut repeats = Repeats::default();
        let start = Instant::now();
        let logged: Vec<_> = (0..=60)
            .filter_map(|second| {
                Some((
                    second,
                    repeats.admit("down", start + Duration::from_secs(second))?,
                ))
            })
            .collect();
        assert_eq!(logged, [(0, 0), (30, 29), (60, 29)]);
        assert_eq!(repeats.admit("other", start), Some(0));
    }
}
