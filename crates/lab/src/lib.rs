//! Real etcd and kube-apiserver processes for the tests, the demo and the benchmarks.
//!
//! The lab shares no code with the controllers, so that it can judge them. Its calls block, and it
//! panics on what it does not expect: its callers are tests.
#![expect(clippy::missing_panics_doc, reason = "see above")]

mod audit;
pub mod capi;
mod child;
mod client;
mod cluster;
mod controller;
pub mod databases;
pub mod etcd;
pub mod fixtures;
mod helm;
mod hold;
pub mod kinds;
pub mod network;
pub mod oci;
pub mod pki;
pub mod provider;
pub mod proxy;
pub mod suite;
pub mod tools;
pub mod traffic;

use std::{
    fmt::Debug,
    sync::LazyLock,
    time::{Duration, Instant},
};

pub use audit::Request;
pub use child::{Child, Signal, own_heap, scratch_dir};
pub use client::{Client, Failure, Seen, Watch};
pub use cluster::{ApiServer, Cluster, Options};
pub use controller::{Controller, Output, run};
pub use helm::helm;
pub use serde_json::{Value, json};

/// How long a test waits for anything. Only a failing test waits that long.
pub const DEADLINE: Duration = Duration::from_secs(90);

static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
    #[expect(deprecated, reason = "the provider that the controllers use")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()
        .expect("a runtime")
});

/// Polls until `probe` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    poll(|| probe().ok_or(())).unwrap_or_else(|()| panic!("gave up waiting for {what}"))
}

/// Polls until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Polls until `observe` gives `expected`, and otherwise fails with what it gave last.
#[track_caller]
pub fn eventually<T: PartialEq<E> + Debug, E: Debug>(mut observe: impl FnMut() -> T, expected: E) {
    let outcome = poll(|| {
        Some(observe())
            .filter(|seen| *seen != expected)
            .map_or(Ok(()), Err)
    });
    if let Err(seen) = outcome {
        panic!("gave up waiting\n expected: {expected:?}\n     seen: {seen:?}");
    }
}

fn poll<T, E>(probe: impl FnMut() -> Result<T, E>) -> Result<T, E> {
    poll_for(DEADLINE, probe)
}

/// Calls `probe` until it succeeds, or returns its last error once the time is up.
pub fn poll_for<T, E>(deadline: Duration, mut probe: impl FnMut() -> Result<T, E>) -> Result<T, E> {
    let started = Instant::now();
    loop {
        let outcome = probe();
        if outcome.is_ok() || started.elapsed() > deadline {
            return outcome;
        }
        std::thread::sleep(pause_after(started.elapsed()));
    }
}

/// A short wait is polled often. A long one is for some timer, and each poll takes CPU time from other tests.
fn pause_after(waited: Duration) -> Duration {
    let millis = Duration::from_millis;
    if waited < Duration::from_secs(2) {
        (waited / 5).clamp(millis(5), millis(100))
    } else {
        (waited / 20).min(millis(300))
    }
}

/// The seed of random tests: `TRIMTAB_TEST_SEED`, or a fixed one.
pub fn seed() -> u64 {
    std::env::var("TRIMTAB_TEST_SEED").map_or(1, |seed| {
        seed.parse().expect("TRIMTAB_TEST_SEED is a number")
    })
}

/// Settings for a repeatable property test.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(seed());
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}

/// The items of a JSON list; none for anything else.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A JSON string's text; empty for anything else.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// An object's name.
pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// An object's condition of that type, or null.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    items(&object["status"]["conditions"])
        .find(|condition| condition["type"] == kind)
        .unwrap_or(&Value::Null)
}

/// `base` with `patch` merged into it, as a JSON merge patch would be.
pub fn merged(mut base: Value, patch: Value) -> Value {
    let (Some(fields), Value::Object(changes)) = (base.as_object_mut(), &patch) else {
        return patch;
    };
    for (key, change) in changes {
        let old = fields.remove(key).unwrap_or_else(|| json!({}));
        if !change.is_null() {
            fields.insert(key.clone(), merged(old, change.clone()));
        }
    }
    base
}
