//! Which backend is active.

use std::time::Duration;

use tokio::time::Instant;

/// What the choice depends on, of one backend.
#[derive(Clone, Copy)]
pub struct Standing {
    pub has_any: bool,
    /// Since when it has had its `minReady` endpoints.
    pub fit_since: Option<Instant>,
    /// A Lease, a lookup or a check that it depends on has yet to answer.
    pub is_undecided: bool,
}

#[derive(Debug, PartialEq)]
pub enum Choice {
    /// Its position, and when a preferred one will have been fit for long enough.
    Active(usize, Option<Instant>),
    /// The backend at this position may yet turn out to be the one, so nothing is changed.
    WaitFor(usize),
}

pub fn choose(
    backends: &[Standing],
    current: Option<usize>,
    failback: Duration,
    now: Instant,
) -> Choice {
    // Only a working backend is left slowly.
    if let Some(current) = current.filter(|&it| backends[it].fit_since.is_some()) {
        let due = backends[..current]
            .iter()
            .map(|it| it.fit_since.map(|since| since + failback));
        let returning = due
            .clone()
            .position(|due| due.is_some_and(|due| due <= now));
        let active = returning.unwrap_or(current);
        return Choice::Active(active, due.take(active).flatten().min());
    }
    let fit = backends.iter().position(|it| it.fit_since.is_some());
    let rivals = &backends[..fit.unwrap_or(backends.len())];
    if let Some(undecided) = rivals.iter().position(|it| it.is_undecided) {
        return Choice::WaitFor(undecided);
    }
    let with_any = backends.iter().position(|it| it.has_any);
    Choice::Active(fit.or(with_any).or(current).unwrap_or(0), None)
}
