//! What the watches and the reconcilers share.

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use trimtab_cluster_api::{
    GroupKind,
    collections::{CLUSTERS, SETS},
    freshness,
};
use trimtab_common::{Api, ApiError, Collection, Process, Writer, client::ServerUrl};

use super::{control_planes::Watches, state::State};
use crate::model::providers::Kinds;

/// What the command line tells the safeguards.
pub struct Settings {
    /// Empty for all namespaces.
    pub namespace: String,
    /// Only deployments that have this value in the label `cluster.x-k8s.io/watch-filter`.
    pub watch_filter: Option<String>,
    /// Deployments in progress at once.
    pub workers: NonZeroUsize,
    /// Where the policies' checks are sent.
    pub prometheus: Option<ServerUrl>,
    /// Whether the process is unready without the CRD of RolloutPolicy.
    pub needs_crd: bool,
}

pub(super) struct Context {
    pub process: Process,
    pub settings: Settings,
    pub state: Arc<Mutex<State>>,
    /// The leadership, as `State` counts them, in which the caches of sets and Clusters were seen to hold every earlier write.
    pub caught_up: tokio::sync::Mutex<u64>,
    /// Held while the admission policies are tried, so that one request serves every policy.
    pub probing: tokio::sync::Mutex<()>,
    /// The providers' kinds, as far as they have been looked for.
    pub kinds: Mutex<Kinds>,
    pub control_planes: Watches,
}

impl Context {
    pub fn scoped(&self, kind: &Collection) -> Collection {
        kind.within(&self.settings.namespace)
    }

    /// Where the objects of a provider's kind are; none if that is not served.
    pub async fn locate(
        &self,
        api: &Api,
        kind: &GroupKind,
    ) -> Result<Option<Collection>, ApiError> {
        let known = || self.kinds.lock().0.get(kind).cloned();
        if known().is_none() {
            let found = Kinds::discover(api, |group| kind.group == group).await?;
            self.kinds.lock().0.extend(found.0);
        }
        Ok(known())
    }

    /// Waits for all that a decision needs. That includes the turns that a former leader has given, or one too many
    /// might begin.
    pub async fn catch_up(&self, writer: &Writer) -> anyhow::Result<()> {
        for kind in self.control_planes.missing(&self.state) {
            let found = self.locate(writer.api(), &kind).await?;
            let found = found.map(|it| self.scoped(&it));
            self.control_planes
                .start(&self.process, &self.state, kind, found)
                .await;
        }
        let mut caught_up = self.caught_up.lock().await;
        let leadership = self.state.lock().leaderships;
        if *caught_up != leadership && !writer.is_dry_run() {
            for kind in [&SETS, &CLUSTERS] {
                freshness::catch_up(writer.api(), &self.scoped(kind), |_| true).await?;
            }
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
