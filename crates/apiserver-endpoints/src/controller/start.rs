//! Starts the watches and the reconciler that the mode calls for.

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

use anyhow::bail;
use k8s_openapi::api::core::v1::Service;
use trimtab_common::{Process, Queue, permissions, reconciler::WorkerOptions, watch::Source};

use super::{
    authentication, authentication::TrustFiles, cleanup::Cleanup, context::Context, metrics, names,
    reconciler::ServersReconciler, state::State,
};
use crate::model::{
    collections,
    collections::{AUTHENTICATION, BRIDGE, CONFIG_MAPS, ENDPOINTS, KUBERNETES, SERVICES, SLICES},
    mode::Mode,
};

/// A worker for each key, so that none waits for another. The resync is when another writer's change to
/// the ConfigMap is answered.
const WORKER_OPTIONS: WorkerOptions = WorkerOptions {
    workers: NonZeroUsize::new(8).unwrap(),
    resync: Duration::from_mins(1),
};

/// Returns what is to be done once the instance has stopped. A dry run leaves nothing behind.
pub async fn set_up(
    process: &Process,
    mode: Mode,
    trust: Option<TrustFiles>,
    dry_run: bool,
) -> anyhow::Result<Option<Cleanup>> {
    check_family(process, &mode).await?;
    metrics::declare();
    let context = Context {
        process: process.clone(),
        mode: Arc::new(mode),
        queue: Queue::new("apiserver_endpoints"),
        state: Arc::default(),
    };
    let name = &*KUBERNETES.name;
    context.watch(Source::objects(SERVICES.named(name)), State::on_service);
    context.watch(
        Source::json(ENDPOINTS.named(name), |endpoints| endpoints),
        State::on_endpoints,
    );
    context.watch(Source::objects(SLICES.named(name)), State::on_slice);
    context.watch(
        Source::objects(SLICES.named(&BRIDGE.name)),
        State::on_bridge,
    );
    for kind in [&*SERVICES, &ENDPOINTS, &SLICES] {
        process.require(permissions::on(kind, &["create"]));
    }
    process.require(permissions::on(&ENDPOINTS.named(name), &["patch"]));
    for slice in [name, &BRIDGE.name] {
        process.require(permissions::on(&SLICES.named(slice), &["patch", "delete"]));
    }
    process.require(permissions::for_events("default"));
    if let Some(trust) = trust {
        context.watch(
            Source::json(CONFIG_MAPS.named(&AUTHENTICATION.name), |object| object),
            State::on_config_map,
        );
        process.require(permissions::on(&CONFIG_MAPS, &["create"]));
        process.require(permissions::on(
            &CONFIG_MAPS.named(&AUTHENTICATION.name),
            &["update"],
        ));
        context.state.lock().trust = trust.current();
        process.spawn(authentication::follow_files(context.clone(), trust));
    }
    let cleanup = if dry_run {
        None
    } else {
        Some(Cleanup::new(&context))
    };
    match &*context.mode {
        Mode::Beside { .. } => {
            let leases = collections::member_leases(process.lease_namespace());
            process.require(permissions::on(&leases, &["create", "patch", "delete"]));
            context.watch(Source::objects(leases), State::on_lease);
        }
        Mode::Static { hosts, .. } => {
            hosts
                .iter()
                .for_each(|host| process.spawn(names::follow_name(context.clone(), host.clone())));
        }
    }
    process.reconcile(
        &context.queue.clone(),
        ServersReconciler(context),
        WORKER_OPTIONS,
    );
    Ok(cleanup)
}

/// Refuses an address that the Service could not lead to. If the cluster cannot say, the watches will
/// name the reason.
async fn check_family(process: &Process, mode: &Mode) -> anyhow::Result<()> {
    let service = process
        .api()
        .get::<Service>(&SERVICES, &KUBERNETES.name)
        .await
        .ok()
        .flatten();
    let cluster_ip = match service.as_ref().and_then(collections::cluster_ip) {
        Some(ip) => Some(ip),
        None => collections::first_service_address(process.api())
            .await
            .ok()
            .flatten(),
    };
    let (flag, addresses) = mode.literal_addresses();
    match cluster_ip.and_then(|own| {
        Some((
            own,
            addresses
                .into_iter()
                .find(|it| it.is_ipv4() != own.is_ipv4())?,
        ))
    }) {
        Some((own, wrong)) => {
            bail!(
                "{flag} {wrong} is not of the IP family of default/kubernetes, whose address is {own}"
            )
        }
        None => Ok(()),
    }
}
