//! Notices writes that bring their objects no nearer to the plan, and spaces them out.
//!
//! Admission may change a write, or another writer may undo it. Either way the watch reports the object, the same
//! plan follows, and without a pause the two would go round as fast as the API server allows.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, Hash},
    time::Duration,
};

use foldhash::{HashMap, fast::FixedState};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use super::Body;
use crate::{backoff::Backoff, proto};

/// A person may undo something once or twice, and expects it to be mended at once.
const TOLERATED: u32 = 2;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// Real changes to the key wait as long, so this is well within the 30 s in which it must be right.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// A write that comes this long after its key could have run again was not caused by the last one.
const PROMPTLY: Duration = Duration::from_secs(2);

/// The writes of one reconcile.
#[derive(Debug, Default)]
pub(crate) struct WriteSummary {
    /// Of all that have changed an object, whatever their order; none if none has.
    pub fingerprint: Option<u64>,
    /// What admission has changed in one of them.
    pub altered: Option<String>,
    /// The last of them, and who wrote before it if that is known.
    pub description: String,
}

struct Repeats {
    fingerprint: u64,
    futile: u32,
    backoff: Backoff,
    lapses: Instant,
}

pub(crate) struct FutileWrites<K> {
    by_key: HashMap<K, Repeats>,
    next_sweep: Instant,
}

impl<K: Clone + Eq + Hash> FutileWrites<K> {
    pub fn new(now: Instant) -> Self {
        Self {
            by_key: HashMap::default(),
            next_sweep: now,
        }
    }

    /// Whether the next reconcile of `key` should find out who else has written.
    pub fn is_suspect(&self, key: &K, now: Instant) -> bool {
        self.by_key
            .get(key)
            .is_some_and(|repeats| repeats.futile >= TOLERATED && now < repeats.lapses)
    }

    /// Takes in the writes of one reconcile, and says how long its key must now wait.
    pub fn note(&mut self, key: &K, summary: &WriteSummary, now: Instant) -> Option<Duration> {
        if now >= self.next_sweep {
            self.by_key.retain(|_, repeats| now < repeats.lapses);
            self.next_sweep = now + LONGEST_PAUSE;
        }
        let Some(fingerprint) = summary.fingerprint else {
            // Admission's change has been accepted, or makes the next write change nothing.
            if self
                .by_key
                .get(key)
                .is_some_and(|repeats| repeats.fingerprint == 0)
            {
                self.by_key.remove(key);
            }
            return None;
        };
        let is_futile = |last: &Repeats| {
            now < last.lapses && (summary.altered.is_some() || last.fingerprint == fingerprint)
        };
        let mut repeats = match self.by_key.remove(key).filter(is_futile) {
            Some(last) => Repeats {
                futile: last.futile + 1,
                ..last
            },
            None => Repeats {
                fingerprint,
                futile: 0,
                backoff: Backoff::new(FIRST_PAUSE, LONGEST_PAUSE),
                lapses: now,
            },
        };
        // What admission alters may be written under another name each time, so it has no fingerprint.
        repeats.fingerprint = if summary.altered.is_some() {
            0
        } else {
            fingerprint
        };
        let tolerated = if summary.altered.is_some() {
            1
        } else {
            TOLERATED
        };
        let pause = if repeats.futile > tolerated {
            Some(repeats.backoff.next())
        } else {
            None
        };
        repeats.lapses = now + pause.unwrap_or_default() + PROMPTLY;
        self.by_key.insert(key.clone(), repeats);
        pause
    }
}

/// The same for two writes that differ only in the revision and the UID that they are conditional on.
pub(crate) fn fingerprint(target: impl Hash, body: &Body) -> u64 {
    let hasher = FixedState::default();
    let content = match body {
        Body::Json(object) => {
            let fields = object
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(name, _)| !["metadata", "preconditions"].contains(&&***name));
            let metadata = object["metadata"]
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(name, _)| !["resourceVersion", "uid", "generation"].contains(&&***name));
            fields
                .chain(metadata)
                .fold(0, |all, field| hasher.hash_one((all, field)))
        }
        Body::Protobuf(envelope) => {
            let object = proto::unwrap_envelope(envelope).unwrap_or_default();
            let fields = proto::fields(object)
                .flatten()
                .filter(|field| field.number != 1);
            let metadata = proto::fields(proto::message_at(object, 1).unwrap_or_default())
                .flatten()
                .filter(|field| {
                    OWNERSHIP_FIELDS
                        .iter()
                        .any(|(number, _)| *number == field.number)
                });
            fields
                .chain(metadata)
                .fold(0, |all, field| hasher.hash_one((all, field.raw)))
        }
    };
    hasher.hash_one((target, content))
}

/// The fields of `ObjectMeta` by which controllers know their objects.
const OWNERSHIP_FIELDS: [(u32, &str); 4] = [
    (11, "labels"),
    (12, "annotations"),
    (13, "ownerReferences"),
    (14, "finalizers"),
];

/// The field of the metadata from which the API server's `answer` lacks something that was `sent`.
pub(crate) fn altered_field(sent: &Body, answer: &[u8]) -> Option<&'static str> {
    #[derive(Deserialize)]
    struct Stored {
        metadata: Value,
    }
    match sent {
        Body::Json(object) => {
            let marks = OWNERSHIP_FIELDS.map(|(_, name)| (name, &object["metadata"][name]));
            if marks.iter().all(|(_, value)| value.is_null()) {
                return None;
            }
            let stored = serde_json::from_slice::<Stored>(answer).ok()?.metadata;
            marks
                .into_iter()
                .find(|(name, value)| !is_kept(value, &stored[name]))
                .map(|(name, _)| name)
        }
        Body::Protobuf(envelope) => {
            let sent = proto::message_at(proto::unwrap_envelope(envelope).ok()?, 1).ok()?;
            let stored = proto::message_at(proto::unwrap_envelope(answer).ok()?, 1).ok()?;
            let is_altered = |(number, _): &(u32, _)| {
                !entries(sent, *number).is_subset(&entries(stored, *number))
            };
            OWNERSHIP_FIELDS
                .into_iter()
                .find(is_altered)
                .map(|(_, name)| name)
        }
    }
}

fn is_kept(sent: &Value, stored: &Value) -> bool {
    match sent {
        Value::Null => true,
        Value::Object(fields) => fields
            .iter()
            .all(|(name, field)| is_kept(field, &stored[name])),
        Value::Array(items) => items.iter().all(|item| {
            stored
                .as_array()
                .is_some_and(|all| all.iter().any(|it| is_kept(item, it)))
        }),
        scalar => scalar == stored,
    }
}

/// Each label or annotation as its key and value, each owner as its UID, or each finalizer.
fn entries(metadata: &[u8], number: u32) -> BTreeSet<(&str, &str)> {
    let fields = proto::fields(metadata)
        .flatten()
        .filter(|field| field.number == number);
    let read = fields.filter_map(|field| match number {
        13 => Some((proto::string_at(field.bytes().ok()?, 4).ok()?, "")),
        14 => Some((field.str().ok()?, "")),
        _ => field.pair().ok(),
    });
    read.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// How many reconciles fit into 5 s, where each follows the last at once.
    fn reconciles_in_five_seconds(summary: impl Fn(u64) -> WriteSummary) -> u64 {
        let start = Instant::now();
        let mut futile_writes = FutileWrites::new(start);
        let mut now = start;
        let mut count = 0;
        while now - start < Duration::from_secs(5) {
            count += 1;
            now += futile_writes
                .note(&"key", &summary(count), now)
                .unwrap_or(Duration::from_millis(10));
        }
        count
    }

    fn written(fingerprint: u64) -> WriteSummary {
        WriteSummary {
            fingerprint: Some(fingerprint),
            ..WriteSummary::default()
        }
    }

    #[test]
    fn a_write_that_is_undone_or_altered_is_spaced_out() {
        assert!(reconciles_in_five_seconds(|_| written(7)) <= 7);
        assert!(
            reconciles_in_five_seconds(|count| WriteSummary {
                altered: Some("owners".into()),
                ..written(count)
            }) <= 6
        );
    }

    #[test]
    fn a_flapping_pod_and_an_alteration_that_settles_are_not() {
        assert_eq!(
            reconciles_in_five_seconds(|count| written(count % 2 + 1)),
            500
        );
        let settling = |count| {
            if count % 2 == 0 {
                WriteSummary::default()
            } else {
                WriteSummary {
                    altered: Some("labels".into()),
                    ..written(count)
                }
            }
        };
        assert_eq!(reconciles_in_five_seconds(settling), 500);
    }

    #[test]
    fn what_admission_adds_is_no_alteration_and_what_it_drops_is() {
        let sent = Body::Json(
            json!({ "metadata": { "labels": { "a": "1", "gone": null }, "finalizers": ["f"] } }),
        );
        for (stored, expected) in [
            (
                json!({ "labels": { "a": "1", "b": "2" }, "finalizers": ["g", "f"] }),
                None,
            ),
            (
                json!({ "labels": { "a": "2" }, "finalizers": ["f"] }),
                Some("labels"),
            ),
            (json!({ "labels": { "a": "1" } }), Some("finalizers")),
        ] {
            assert_eq!(
                altered_field(&sent, json!({ "metadata": stored }).to_string().as_bytes()),
                expected
            );
        }
    }
}
