//! What the watches and the reconcilers share.

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use trimtab_cluster_api::{collections::SETS, freshness};
use trimtab_common::{Collection, Process, Writer};

use super::state::State;

/// What the command line tells the safeguards.
pub struct Settings {
    /// Empty for all namespaces.
    pub namespace: String,
    /// Only deployments that have this value in the label `cluster.x-k8s.io/watch-filter`.
    pub watch_filter: Option<String>,
    /// Deployments in progress at once.
    pub workers: NonZeroUsize,
    /// Whether the process is unready without the CRD of RolloutPolicy.
    pub needs_crd: bool,
}

pub(super) struct Context {
    pub process: Process,
    pub settings: Settings,
    pub state: Arc<Mutex<State>>,
    /// The leadership, as `State` counts them, in which the cache of sets was seen to hold every earlier write.
    pub caught_up: tokio::sync::Mutex<u64>,
    /// Held while the admission policies are tried, so that one request serves every policy.
    pub probing: tokio::sync::Mutex<()>,
}

impl Context {
    pub fn scoped(&self, kind: &Collection) -> Collection {
        kind.within(&self.settings.namespace)
    }

    /// Waits for the turns that a former leader has given, or one too many might begin.
    pub async fn catch_up(&self, writer: &Writer) -> anyhow::Result<()> {
        let mut caught_up = self.caught_up.lock().await;
        let leadership = self.state.lock().leaderships;
        if *caught_up != leadership && !writer.is_dry_run() {
            freshness::catch_up(writer.api(), &self.scoped(&SETS), |_| true).await?;
            *caught_up = leadership;
        }
        Ok(())
    }
}

pub(super) fn time_until(time: Option<Timestamp>) -> Option<Duration> {
    time.map(|time| {
        time.duration_since(Timestamp::now())
            .try_into()
            .unwrap_or_default()
    })
}
