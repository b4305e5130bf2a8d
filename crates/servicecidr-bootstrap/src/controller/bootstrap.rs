//! Keeps the default ServiceCIDR and the system namespaces.

use std::{sync::LazyLock, time::Duration};

use k8s_openapi::api::{core::v1::Namespace, networking::v1::ServiceCIDR};
use serde_json::json;
use tracing::{info, warn};
use trimtab_common::{
    ApiError, Collection, Key, Pass, Write,
    events::{self, Event},
    write::Body,
};

use super::Keeper;
use crate::{
    model::{DEFAULT, RANGES, Range},
    plan::bootstrap::{SYSTEM_NAMESPACES, create_range},
};

pub static NAMESPACES: LazyLock<Collection> = LazyLock::new(Collection::of::<Namespace>);

/// Until the default exists and is Ready. Installers are waiting, so failures get no longer a pause.
const FAST: Duration = Duration::from_millis(100);
/// From then on, in case the watch has missed something.
const SLOW: Duration = Duration::from_secs(10);

impl Keeper {
    /// Says when to look again.
    pub(super) async fn keep_default(&self, pass: &Pass) -> Duration {
        match self.try_default(pass).await {
            Ok(settled) if settled || pass.is_dry_run() => SLOW,
            Ok(_) => FAST,
            // The API server or another replica was first.
            Err(error) if error.is_conflict() => FAST,
            Err(error) => {
                let problem = format!("cannot keep the ServiceCIDR {DEFAULT}: {error}");
                if self.is_news(&problem) {
                    warn!("{problem}");
                }
                error.retry_after().unwrap_or(FAST * 5)
            }
        }
    }

    async fn try_default(&self, pass: &Pass) -> Result<bool, ApiError> {
        // Kept only by an answer of "not found": a server that was away has not had its turn.
        let missing_since = self.state.lock().missing_since.take();
        let stored = pass
            .api()
            .get::<ServiceCIDR>(&RANGES, DEFAULT)
            .await?
            .map(Range::from);
        let may_create = stored.is_none() && {
            let mut state = self.state.lock();
            state.missing_since = missing_since;
            state.note_absence().is_ours_to_end()
        };
        let (flag, mismatch) = {
            let mut state = self.state.lock();
            state.last_default = stored
                .as_ref()
                .map(|range| range.cidrs.clone())
                .or(state.last_default.take());
            (state.flag.clone(), state.mismatch())
        };
        match (stored, flag, mismatch) {
            (Some(stored), _, mismatch) => {
                if let Some(warning) = mismatch.filter(|warning| self.is_news(warning)) {
                    let about = events::reference(&RANGES, &stored.key(), &stored.uid);
                    pass.record(Event::warning(
                        about,
                        "KubernetesDefaultServiceCIDRInconsistent",
                        warning,
                    ));
                    self.state.lock().update_readiness();
                }
                return Ok(stored.ready() == Some(true) || stored.deleted.is_some());
            }
            (None, Some(flag), None) if may_create => {
                pass.write(create_range(DEFAULT, &flag, None, "it is missing".into()))
                    .await?;
            }
            // Our flag may be a stale one, which would fix the wrong range for good.
            (None, ..) => {
                let waiting =
                    format!("waiting for the API server to create the ServiceCIDR {DEFAULT}");
                if self.is_news(&waiting) {
                    info!("{waiting}");
                }
            }
        }
        Ok(false)
    }

    fn is_news(&self, text: &str) -> bool {
        std::mem::replace(&mut self.state.lock().last_said, text.to_owned()) != text
    }

    pub(super) async fn keep_namespaces(&self, pass: &Pass) -> anyhow::Result<()> {
        let present = self.state.lock().namespaces.clone();
        let mut outcome = Ok(());
        for name in SYSTEM_NAMESPACES
            .into_iter()
            .filter(|name| !present.contains(*name))
        {
            let namespace =
                json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } });
            match pass
                .write(Write::create(
                    &NAMESPACES,
                    &Key::global(name),
                    Body::Json(namespace),
                    "it is missing",
                ))
                .await
            {
                Err(error) if !error.is_conflict() => outcome = Err(error.into()),
                _ => {}
            }
        }
        outcome
    }
}
