//! Seeded schedules of faults, for the simulations on tokio's paused clock.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

/// The bound of the promise: this long after a fault, a controller is right or unready.
pub const PROMISE: Duration = Duration::from_secs(30);

/// Faults of type `F`, one after another, with gaps.
pub struct Schedule<F> {
    spans: Vec<(std::ops::Range<Instant>, F)>,
    pub end: Instant,
}

impl<F: Copy> Schedule<F> {
    pub fn new(rng: &mut Rng, kinds: &[F]) -> Self {
        let mut end = Instant::now();
        let mut spans = Vec::new();
        for _ in 0..rng.usize(1..=3) {
            let start = end + Duration::from_millis(rng.u64(0..10_000));
            end = start
                + Duration::from_millis(if rng.bool() {
                    rng.u64(1..5000)
                } else {
                    rng.u64(5000..45_000)
                });
            spans.push((start..end, kinds[rng.usize(..kinds.len())]));
        }
        Self { spans, end }
    }

    pub fn at(&self, time: Instant) -> Option<F> {
        self.spans
            .iter()
            .find(|(span, _)| span.contains(&time))
            .map(|(_, fault)| *fault)
    }

    pub fn now(&self) -> Option<F> {
        self.at(Instant::now())
    }

    /// When each fault begins.
    pub fn starts(&self) -> impl Iterator<Item = (Instant, F)> {
        self.spans.iter().map(|(span, fault)| (span.start, *fault))
    }
}

/// Runs `simulate` for each of `TRIMTAB_TEST_SCHEDULES` seeds, and prints the rate.
#[expect(
    clippy::needless_pass_by_value,
    reason = "callers write the closure in place"
)]
pub fn for_each_seed(simulate: impl AsyncFn(&mut Rng) -> Result<(), String>) {
    let count: u64 =
        std::env::var("TRIMTAB_TEST_SCHEDULES").map_or(500, |text| text.parse().unwrap());
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    let started = std::time::Instant::now();
    for seed in (trimtab_lab::seed()..).take(count.try_into().unwrap()) {
        // The jitter of the code under test comes from the thread's generator.
        fastrand::seed(seed);
        if let Err(violation) = runtime.block_on(simulate(&mut Rng::with_seed(seed))) {
            panic!("TRIMTAB_TEST_SEED={seed}: {violation}");
        }
    }
    println!(
        "{:.0} schedules a second",
        count as f64 / started.elapsed().as_secs_f64()
    );
}
