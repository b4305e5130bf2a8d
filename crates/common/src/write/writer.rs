//! Sends writes: behind the leader guard, counted and logged, or in a dry run only logged.

use std::sync::{
    LazyLock,
    atomic::{AtomicBool, Ordering},
};

use parking_lot::Mutex;
use prometheus::IntCounterVec;
use tracing::{debug, info};

use super::{
    futility,
    futility::WriteSummary,
    request::{Verb, Write, revision_in},
};
use crate::{
    Api, ApiError,
    events::{Event, Recorder},
    health::WriteHealth,
    leader::{Leadership, Role},
    metrics,
    watch::PendingWrite,
};

pub(crate) static WRITES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help =
        "Planned changes, by result: ok, conflict, error, or dry_run for one that was only logged.";
    metrics::counter("trimtab_writes_total", help, &["verb", "result"])
});

/// Sends the writes of one reconcile or one subcommand.
pub struct Writer {
    api: Api,
    dry_run: bool,
    leadership: Leadership,
    role: Role,
    recorder: Option<Recorder>,
    pending: Mutex<Vec<PendingWrite>>,
    summary: Mutex<WriteSummary>,
    /// Its key's writes keep being undone, so it is worth a read to say by whom.
    names_other_writers: bool,
    health: Option<WriteHealth>,
    wrote: AtomicBool,
}

impl Writer {
    pub(crate) fn new(
        api: Api,
        dry_run: bool,
        leadership: Leadership,
        recorder: Option<Recorder>,
    ) -> Self {
        Self {
            api,
            dry_run,
            role: leadership.role(),
            leadership,
            recorder,
            pending: Mutex::default(),
            summary: Mutex::default(),
            names_other_writers: false,
            health: None,
            wrote: AtomicBool::new(false),
        }
    }

    pub(crate) fn reporting_to(self, health: WriteHealth) -> Self {
        Self {
            health: Some(health),
            ..self
        }
    }

    pub(crate) fn naming_other_writers(self, names_other_writers: bool) -> Self {
        Self {
            names_other_writers,
            ..self
        }
    }

    /// For a subcommand, which needs no Lease and records no Events.
    pub fn for_command(api: &Api, dry_run: bool) -> Self {
        Self::new(api.clone(), dry_run, Leadership::unelected(), None)
    }

    /// The client, for a consistent read where a cache is not enough.
    pub fn api(&self) -> &Api {
        &self.api
    }

    /// Whether writes are only logged.
    pub fn is_dry_run(&self) -> bool {
        self.dry_run
    }

    /// What this process was when the reconcile began.
    pub fn role(&self) -> Role {
        self.role
    }

    /// Whether another replica may have begun to write since the reconcile did, as while this process was frozen.
    pub fn has_gained_rival(&self) -> bool {
        !self.role.has_rival() && self.leadership.role().has_rival()
    }

    /// Carries `write` out. Deleting what has already gone is no error.
    pub async fn write(&self, write: Write) -> Result<(), ApiError> {
        self.write_to(&self.api, write).await
    }

    /// Carries `write` out in another cluster.
    pub async fn write_to(&self, api: &Api, write: Write) -> Result<(), ApiError> {
        if self.role == Role::Standby {
            return Err(ApiError::Deposed);
        }
        self.wrote.store(true, Ordering::Relaxed);
        let count = |result| WRITES.with_label_values(&[write.verb(), result]).inc();
        if self.dry_run {
            count("dry_run");
            info!("would {}", write.describe());
            return Ok(());
        }
        let deleted_uid = if let Verb::Delete { uid } = &write.verb {
            Some(&**uid)
        } else {
            None
        };
        let other_writer = if self.names_other_writers {
            write.last_other_writer(api).await
        } else {
            None
        };
        let pending = api
            .watches()
            .expect(&write.collection, &write.key.name, deleted_uid);
        let attempt = match &self.health {
            Some(health) if api.is_same(&self.api) => Some(health.attempt()),
            _ => None,
        };
        let outcome = self
            .leadership
            .guard(api.call(write.request(api.agent())?))
            .await;
        if let Some(attempt) = attempt {
            attempt.finish(outcome.as_ref().err());
        }
        let answer = match outcome {
            Ok(answer) => answer,
            Err(error) if deleted_uid.is_some() && error.is_not_found() => return Ok(()),
            Err(error) => {
                count(if error.is_conflict() {
                    "conflict"
                } else {
                    "error"
                });
                debug!("failed to {}: {error}", write.describe());
                return Err(error);
            }
        };
        count("ok");
        if write.routine {
            debug!("{}", write.describe());
        } else {
            info!("{}", write.describe());
        }
        let revision = revision_in(&answer);
        self.pending
            .lock()
            .extend(pending.into_iter().map(|it| it.answered(revision)));
        // A write that changes nothing brings no event, and so starts no loop.
        if revision.is_none() || revision != write.base_revision() {
            self.add_to_summary(&write, &answer, other_writer);
        }
        Ok(())
    }

    fn add_to_summary(&self, write: &Write, answer: &[u8], other_writer: Option<String>) {
        let mut summary = self.summary.lock();
        let fingerprint = futility::fingerprint(
            (
                write.verb(),
                &write.collection.resource().plural,
                &write.key,
                write.subresource,
            ),
            &write.body,
        );
        summary.fingerprint = Some(summary.fingerprint.unwrap_or(0).wrapping_add(fingerprint));
        if write.subresource.is_none()
            && let Some(field) = futility::altered_field(&write.body, answer)
        {
            let kind = &write.collection.resource().kind;
            summary.altered = Some(format!(
                "a mutating admission webhook or policy changes metadata.{field} of {kind} {}",
                write.key
            ));
        }
        if self.names_other_writers {
            let who = other_writer.map_or("somebody".to_owned(), |manager| {
                format!("the field manager {manager}")
            });
            summary.description = format!("{who} keeps undoing this: {}", write.describe());
        }
    }

    /// Logs `event` and has it recorded, without waiting.
    pub fn record(&self, event: Event) {
        event.log();
        if let Some(recorder) = &self.recorder {
            recorder.send(event, self.leadership.clone());
        }
    }

    pub(crate) fn wrote(&self) -> bool {
        self.wrote.load(Ordering::Relaxed)
    }

    /// The writes that the watches have yet to report, and what all of the writes were.
    pub(crate) fn finish(self) -> (Vec<PendingWrite>, WriteSummary) {
        (self.pending.into_inner(), self.summary.into_inner())
    }
}
