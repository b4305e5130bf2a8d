//! Keeps the default ServiceCIDR and the system namespaces.

use std::time::Duration;

use k8s_openapi::api::networking::v1::ServiceCIDR;
use serde_json::json;
use tracing::{info, warn};
use trimtab_common::{ApiError, Key, Write, Writer, events, events::Event, write::Body};

use super::state::Context;
use crate::{
    model::{
        DEFAULT, RANGES, Range,
        namespace::{NAMESPACES, SYSTEM_NAMESPACES},
    },
    plan::bootstrap::create_range,
};

/// Until the default exists and is Ready. Installers are waiting, so failures get no longer a pause.
const FAST: Duration = Duration::from_millis(100);
/// From then on, in case the watch has missed something.
const SLOW: Duration = Duration::from_secs(10);

/// Says when to look again.
pub(super) async fn reconcile_default(context: &Context, writer: &Writer) -> Duration {
    match try_default(context, writer).await {
        Ok(settled) if settled || writer.is_dry_run() => SLOW,
        Ok(_) => FAST,
        // The API server or another replica was first.
        Err(error) if error.is_conflict() => FAST,
        Err(error) => {
            let problem = format!("cannot keep the ServiceCIDR {DEFAULT}: {error}");
            if is_new_message(context, &problem) {
                warn!("{problem}");
            }
            error.retry_after().unwrap_or(FAST * 5)
        }
    }
}

async fn try_default(context: &Context, writer: &Writer) -> Result<bool, ApiError> {
    // A failed read leaves this cleared: a server that was down has had no chance to create the default.
    let missing_since = context.state.lock().missing_since.take();
    let stored = writer
        .api()
        .get::<ServiceCIDR>(&RANGES, DEFAULT)
        .await?
        .map(Range::from);
    let may_create = stored.is_none() && {
        let mut state = context.state.lock();
        state.missing_since = missing_since;
        state.note_absence().may_create()
    };
    let (configured_default, mismatch) = {
        let mut state = context.state.lock();
        state.last_default = stored
            .as_ref()
            .map(|range| range.cidrs.clone())
            .or(state.last_default.take());
        (state.configured_default.clone(), state.mismatch())
    };
    match (stored, configured_default, mismatch) {
        (Some(stored), _, mismatch) => {
            if let Some(warning) = mismatch.filter(|warning| is_new_message(context, warning)) {
                let about = events::reference(&RANGES, &stored.key(), &stored.uid);
                writer.record(Event::warning(
                    about,
                    "KubernetesDefaultServiceCIDRInconsistent",
                    warning,
                ));
                context.state.lock().update_readiness();
            }
            return Ok(stored.ready() == Some(true) || stored.deleted.is_some());
        }
        (None, Some(configured_default), None) if may_create => {
            writer
                .write(create_range(
                    DEFAULT,
                    &configured_default,
                    None,
                    "it is missing".into(),
                ))
                .await?;
        }
        // Our flag may be a stale one, which would fix the wrong range for good.
        (None, ..) => {
            let waiting = format!("waiting for the API server to create the ServiceCIDR {DEFAULT}");
            if is_new_message(context, &waiting) {
                info!("{waiting}");
            }
        }
    }
    Ok(false)
}

fn is_new_message(context: &Context, text: &str) -> bool {
    std::mem::replace(&mut context.state.lock().last_message, text.to_owned()) != text
}

pub(super) async fn reconcile_namespaces(context: &Context, writer: &Writer) -> anyhow::Result<()> {
    let present = context.state.lock().namespaces.clone();
    let mut outcome = Ok(());
    for name in SYSTEM_NAMESPACES
        .into_iter()
        .filter(|name| !present.contains(*name))
    {
        let namespace =
            json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } });
        match writer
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
