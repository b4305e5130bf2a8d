//! What the workers need of their process: to know when it leads, and a writer for each reconcile.

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{Api, Writer, events::Recorder, health::WriteHealth, leader::Leadership};

#[derive(Clone)]
pub(super) struct Leading {
    pub api: Api,
    pub dry_run: bool,
    pub recorder: Option<Recorder>,
    pub write_health: WriteHealth,
    /// The present leadership, or else the last one.
    pub leaderships: watch::Sender<Option<Leadership>>,
    /// Cancelled when the process begins to stop: the reconcilers finish what they have begun, and take no more.
    pub stopping: CancellationToken,
}

impl Leading {
    pub fn writer(&self, leadership: &Leadership) -> Writer {
        Writer::new(
            self.api.clone(),
            self.dry_run,
            leadership.clone(),
            self.recorder.clone(),
        )
        .reporting_to(self.write_health.clone())
    }

    /// Waits until this process leads; none if it stops first.
    pub async fn next_leadership(&self) -> Option<Leadership> {
        let mut leaderships = self.leaderships.subscribe();
        let is_current = |it: &Option<Leadership>| it.as_ref().is_some_and(|it| !it.is_over());
        let begun = async { leaderships.wait_for(is_current).await.ok()?.clone() };
        self.stopping.run_until_cancelled(begun).await.flatten()
    }
}
