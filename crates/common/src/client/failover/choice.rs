//! The rules of failover: which API server to use, given what each has just done.

use std::time::Duration;

use tokio::time::Instant;

/// Probes in a row that a preferred server must pass before we go back to it.
const PASSES_TO_RETURN: u32 = 6;
/// While no server is ready, the next one is tried at most this often.
const GUESS_SPACING: Duration = Duration::from_secs(1);

/// Servers are known by their positions in the order of preference.
pub(super) struct Choice {
    active: usize,
    passes: Vec<u32>,
    last_guess: Option<Instant>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Advice {
    Stay,
    /// Look for another server that is ready.
    Leave,
    /// Go back to the one that was probed.
    Return,
}

impl Choice {
    pub fn new(servers: usize) -> Self {
        Self {
            active: 0,
            passes: vec![0; servers],
            last_guess: None,
        }
    }

    /// Servers have been added after the last.
    pub fn extend_to(&mut self, servers: usize) {
        self.passes.resize(servers, 0);
    }

    pub fn active(&self) -> usize {
        self.active
    }

    /// Those after the active one matter only when it fails.
    pub fn is_worth_probing(&self, position: usize) -> bool {
        position <= self.active
    }

    pub fn probed(&mut self, position: usize, is_ready: bool) -> Advice {
        let passes = &mut self.passes[position];
        *passes = if is_ready && position < self.active {
            *passes + 1
        } else {
            0
        };
        if *passes >= PASSES_TO_RETURN {
            Advice::Return
        } else if !is_ready && position == self.active {
            Advice::Leave
        } else {
            Advice::Stay
        }
    }

    /// Several requests fail together, and only the first of them moves on. Says whether this one has.
    pub fn switch(&mut self, from: usize, to: usize) -> bool {
        let moves = self.active == from && from != to;
        if moves {
            self.active = to;
        }
        moves
    }

    /// No server is ready, but an unready one may still do better than `from`, which does not answer.
    pub fn guess(&mut self, from: usize, now: Instant) -> Option<usize> {
        let next = (from + 1) % self.passes.len();
        let is_due = self
            .last_guess
            .is_none_or(|time| now - time >= GUESS_SPACING);
        if !is_due || !self.switch(from, next) {
            return None;
        }
        self.last_guess = Some(now);
        Some(next)
    }
}
