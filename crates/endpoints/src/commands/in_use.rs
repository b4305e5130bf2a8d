//! The Leases that say whether Services depend on Trimtab. They only add to what a subcommand has to tell or do, so a
//! user need not have the right to read them.

use serde_json::Value;
use trimtab_common::{Api, ApiError, Key, Writer};

use super::adopted;
use crate::model::{
    collections::LEASES,
    in_use::{InUse, LEASE},
};

async fn leases(api: &Api, namespace: Option<&str>) -> Result<Vec<Value>, ApiError> {
    match api
        .list(&LEASES.within(namespace.unwrap_or("")).named(LEASE))
        .await
    {
        Err(error) if error.code() == Some(403) => Ok(Vec::new()),
        outcome => outcome,
    }
}

/// Whether the last leader kept every Service, in the place of kube-controller-manager.
pub async fn kept_all(api: &Api, namespace: Option<&str>) -> Result<bool, ApiError> {
    let leases = leases(api, namespace).await?;
    Ok(leases.iter().any(|it| InUse::read(it).keeps_all))
}

/// Lets `helm uninstall` pass if no Service depends on Trimtab, which may be too dead to say so.
pub async fn clear_if_unused(api: &Api, namespace: Option<&str>) -> anyhow::Result<()> {
    let mut leases = leases(api, namespace).await?;
    leases.retain(|it| InUse::read(it).services > 0);
    if leases.is_empty() || adopted::read(api, "").await?.dependents().next().is_some() {
        return Ok(());
    }
    for lease in &leases {
        let namespace = lease["metadata"]["namespace"].as_str().unwrap_or_default();
        let wanted = InUse {
            services: 0,
            ..InUse::read(lease)
        };
        let reason = "no Service depends on Trimtab".into();
        if let Some(write) = wanted.write_over(&Key::new(namespace, LEASE), lease, reason) {
            match Writer::for_command(api, false).write(write.routine()).await {
                // The leader was first.
                Err(error) if error.is_conflict() => {}
                outcome => outcome?,
            }
        }
    }
    Ok(())
}
