//! Creates the Service `default/kubernetes` if it is missing. It is never changed.

use std::time::{Duration, Instant};

use tracing::warn;
use trimtab_common::Writer;

use super::context::Context;
use crate::{
    model::collections::{self, KUBERNETES},
    plan::{
        objects,
        publish::{self, Instance},
    },
};

pub async fn reconcile_service(
    context: &Context,
    writer: &Writer,
) -> anyhow::Result<Option<Duration>> {
    if context.state.lock().service.get(&KUBERNETES).is_some() {
        return Ok(None);
    }
    let remembered = context.state.lock().observed.cluster_ip;
    let Some(address) = collections::first_service_address(writer.api())
        .await?
        .or(remembered)
    else {
        warn!(
            "cannot create the Service default/kubernetes until the ServiceCIDR kubernetes gives its address"
        );
        return Ok(Some(Duration::from_secs(5)));
    };
    let instance = Instance {
        mode: &context.mode,
        lease: &context.own_lease().name,
    };
    let port = publish::port(&context.state.lock().observed, &instance, Instant::now());
    match writer.write(objects::create_service(address, port)).await {
        // The API server or another instance was first, with the name or with the address.
        Err(error) if error.is_conflict() || error.to_string().contains("already allocated") => {
            Ok(Some(Duration::from_secs(1)))
        }
        outcome => Ok(outcome.map(|()| None)?),
    }
}
