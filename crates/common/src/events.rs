//! Kubernetes Events: aggregated, rate-limited, and off the path of any write.

use std::{sync::LazyLock, time::Duration};

use foldhash::HashMap;
use http::Method;
use k8s_openapi::{
    api::core::v1::{self as core, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
};
use prometheus::IntCounterVec;
use serde_json::json;
use tokio::{sync::mpsc, time::Instant};
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};
use tracing::{debug, info, warn};

use crate::{Api, ApiError, Collection, Key, leader::Leadership, metrics, text::one_line};

/// Events that may wait to be sent. More are dropped.
const BACKLOG: usize = 1000;
/// Between any two Events.
const SPACING: Duration = Duration::from_millis(50);
/// Within this time a repeat joins the first Event, and an object gets at most [`WRITES_PER_WINDOW`].
const WINDOW: Duration = Duration::from_mins(10);
const WRITES_PER_WINDOW: u32 = 25;
const LONGEST_MESSAGE: usize = 1024;

static EVENTS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Kubernetes Events, by result: recorded, limited (by rate or backlog) or error.";
    metrics::counter("trimtab_events_total", help, &["result"])
});

/// Something that a user should be able to find with `kubectl describe`.
#[derive(Clone, Debug)]
pub struct Event {
    about: ObjectReference,
    warning: bool,
    reason: String,
    message: String,
    component: Option<&'static str>,
}

/// The reference to an object that an Event is about.
pub fn reference(kind: &Collection, key: &Key, uid: &str) -> ObjectReference {
    let present = |text: &str| Some(text.to_owned()).filter(|it| !it.is_empty());
    ObjectReference {
        api_version: present(&kind.resource().api_version),
        kind: present(&kind.resource().kind),
        namespace: present(&key.namespace),
        name: present(&key.name),
        uid: present(uid),
        ..ObjectReference::default()
    }
}

impl Event {
    /// Something is wrong.
    pub fn warning(
        about: ObjectReference,
        reason: impl Into<String>,
        message: impl Into<String>,
    ) -> Self {
        let mut message: String = message.into();
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        Self {
            about,
            warning: true,
            reason: reason.into(),
            message,
            component: None,
        }
    }

    /// Something happened as it should.
    pub fn normal(
        about: ObjectReference,
        reason: &'static str,
        message: impl Into<String>,
    ) -> Self {
        Self {
            warning: false,
            ..Self::warning(about, reason, message)
        }
    }

    /// Gives the Event an upstream controller's name as its source, which alerts may already match.
    pub fn from_component(self, component: &'static str) -> Self {
        Self {
            component: Some(component),
            ..self
        }
    }

    fn key(&self) -> Key {
        let ObjectReference {
            namespace, name, ..
        } = &self.about;
        Key::new(
            namespace.as_deref().unwrap_or_default(),
            name.as_deref().unwrap_or_default(),
        )
    }

    pub(crate) fn log(&self) {
        let line = one_line(&format!(
            "{} {}: {}",
            self.about.kind.as_deref().unwrap_or_default(),
            self.key(),
            self.message
        ));
        if self.warning {
            warn!(reason = self.reason, "{line}");
        } else {
            info!(reason = self.reason, "{line}");
        }
    }
}

#[derive(Clone)]
pub(crate) struct Recorder {
    backlog: mpsc::Sender<(Event, Leadership, TaskTrackerToken)>,
    unsent: TaskTracker,
}

impl Recorder {
    /// A recorder, and the task that sends what it is given.
    pub fn new(api: Api, instance: String) -> (Self, impl Future<Output = ()>) {
        let (sender, mut backlog) = mpsc::channel::<(Event, Leadership, TaskTrackerToken)>(BACKLOG);
        let [recorded, limited, failed] =
            ["recorded", "limited", "error"].map(|result| EVENTS.with_label_values(&[result]));
        let task = async move {
            let mut history = History::default();
            while let Some((event, leadership, unsent)) = backlog.recv().await {
                let Some(series) = history.admit(&event, Instant::now()) else {
                    limited.inc();
                    continue;
                };
                let outcome = leadership
                    .guard(store(&api, &instance, &event, series))
                    .await;
                drop(unsent);
                outcome.as_ref().map_or(&failed, |()| &recorded).inc();
                let pause = outcome
                    .inspect_err(|error| debug!("cannot record an Event: {error}"))
                    .err();
                tokio::time::sleep(
                    pause
                        .and_then(|error| error.retry_after())
                        .unwrap_or(SPACING),
                )
                .await;
            }
        };
        (
            Self {
                backlog: sender,
                unsent: TaskTracker::new(),
            },
            task,
        )
    }

    /// Gives the Events that wait a last second.
    pub async fn flush(&self) {
        self.unsent.close();
        let _ = tokio::time::timeout(Duration::from_secs(1), self.unsent.wait()).await;
    }

    pub fn send(&self, event: Event, leadership: Leadership) {
        if self
            .backlog
            .try_send((event, leadership, self.unsent.token()))
            .is_err()
        {
            EVENTS.with_label_values(&["limited"]).inc();
        }
    }
}

/// Occurrences of one message about one object.
#[derive(Default)]
struct Series {
    stored_as: Option<String>,
    count: i32,
}

#[derive(Default)]
struct History {
    since: Option<Instant>,
    objects: HashMap<(Key, Option<String>), ObjectHistory>,
}

#[derive(Default)]
struct ObjectHistory {
    writes: u32,
    series: HashMap<(String, String), Series>,
}

impl History {
    /// Counts `event`, and returns its series if it may be written.
    fn admit(&mut self, event: &Event, now: Instant) -> Option<&mut Series> {
        if self.since.is_none_or(|since| now - since >= WINDOW) {
            *self = Self {
                since: Some(now),
                ..Self::default()
            };
        }
        let of_object = self
            .objects
            .entry((event.key(), event.about.uid.clone()))
            .or_default();
        let id = (event.reason.clone(), event.message.clone());
        let known = of_object.series.contains_key(&id);
        if of_object.writes >= WRITES_PER_WINDOW && !known {
            return None;
        }
        let series = of_object.series.entry(id).or_default();
        series.count = series.count.saturating_add(1);
        // A repeat is written at its 2nd, 4th, 8th... time, which leaves room for other messages.
        let due = series.stored_as.is_none() || series.count.cast_unsigned().is_power_of_two();
        if !due || of_object.writes >= WRITES_PER_WINDOW {
            return None;
        }
        of_object.writes += 1;
        Some(series)
    }
}

async fn store(
    api: &Api,
    instance: &str,
    event: &Event,
    series: &mut Series,
) -> Result<(), ApiError> {
    let events = Collection::of::<core::Event>()
        .within(event.about.namespace.as_deref().unwrap_or("default"));
    let now = jiff::Timestamp::now();
    if let Some(name) = &series.stored_as {
        let patch = json!({ "count": series.count, "lastTimestamp": Time(now) });
        match api.send_json(Method::PATCH, &events, &[name], &patch).await {
            Err(error) if error.is_not_found() => {}
            outcome => return outcome.map(drop),
        }
    }
    let subject = event.key().name;
    let name = format!(
        "{}.{:x}",
        subject[..subject.floor_char_boundary(200)].trim_end_matches(['.', '-']),
        now.as_nanosecond()
    );
    let component = event.component.unwrap_or(api.agent());
    let object = json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": { "name": name },
        "involvedObject": event.about,
        "type": if event.warning { "Warning" } else { "Normal" },
        "reason": event.reason,
        "message": event.message,
        "source": { "component": component },
        "reportingComponent": component,
        "reportingInstance": instance,
        "firstTimestamp": Time(now),
        "lastTimestamp": Time(now),
        "count": series.count,
    });
    api.send_json(Method::POST, &events, &[], &object).await?;
    series.stored_as = Some(name);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(history: &mut History, object: &str, message: &str, now: Instant) -> Option<i32> {
        let about = reference(
            &Collection::of::<core::Service>(),
            &Key::new("a", object),
            "uid",
        );
        let series = history.admit(&Event::warning(about, "Reason", message), now)?;
        series.stored_as = Some("stored".into());
        Some(series.count)
    }

    #[test]
    fn repeats_join_one_event_and_thin_out() {
        let mut history = History::default();
        let now = Instant::now();
        let counts: Vec<_> = (0..100)
            .filter_map(|_| written(&mut history, "web", "same", now))
            .collect();
        assert_eq!(counts, [1, 2, 4, 8, 16, 32, 64]);
    }

    #[test]
    fn a_noisy_object_is_limited_alone_and_only_for_the_window() {
        let mut history = History::default();
        let now = Instant::now();
        assert_eq!(
            (0..100)
                .filter_map(|n| written(&mut history, "web", &n.to_string(), now))
                .count(),
            25
        );
        assert_eq!(written(&mut history, "other", "x", now), Some(1));
        assert_eq!(written(&mut history, "web", "x", now + WINDOW), Some(1));
    }
}
