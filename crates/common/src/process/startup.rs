//! The steps of a start, and the first of a stop.

use std::{sync::atomic::Ordering, time::Duration};

use anyhow::{Context, bail};
use k8s_openapi::api::coordination::v1::Lease;
use serde_json::Value;
use tokio::{net::TcpListener, sync::watch};
use tracing::{info, warn};

use crate::{
    Collection, Process,
    cli::{ListenAddress, Timing},
    connection::Connection,
    health::{Check, server},
    leader::{Elector, LEADER, Leadership, LeaseObject, Record, Standby, record_of},
    permissions,
    watch::{Event, Source},
};

/// Writes the first log line, and starts the HTTP server.
pub async fn log_start_and_serve_http(
    process: &Process,
    connection: &Connection,
    address: Option<&ListenAddress>,
) -> anyhow::Result<()> {
    let listener = match address {
        Some(ListenAddress(choices)) => Some(
            TcpListener::bind(&choices[..])
                .await
                .with_context(|| format!("--http-address {choices:?}"))?,
        ),
        None => None,
    };
    let servers: Vec<_> = connection.servers.iter().map(ToString::to_string).collect();
    let name = process.api().agent();
    let version = env!("CARGO_PKG_VERSION");
    info!(
        "{name} {version} uses API server {}, named by {}",
        servers.join(", then "),
        connection.named_by
    );
    if let Some(listener) = listener {
        info!(
            "serving /metrics, /healthz and /readyz on http://{}",
            listener.local_addr()?
        );
        process.spawn(server::serve(listener, process.0.health.routes()));
    }
    Ok(())
}

/// Lets the reconciles in progress, and their Events, finish.
pub async fn drain(process: &Process) {
    info!("stopping");
    process.0.leading.stopping.cancel();
    process.0.reconcilers.close();
    process.0.reconcilers.wait().await;
    if let Some(recorder) = &process.0.leading.recorder {
        recorder.flush().await;
    }
}

pub async fn wait_for_server(
    process: &Process,
    connection: &Connection,
    check: &Check,
) -> anyhow::Result<()> {
    // A server that has only just started refuses service account tokens for a moment.
    const REFUSALS_TO_GIVE_UP: u32 = 8;
    let mut refusals = 0;
    while let Err(failures) = process.api().find_ready_server().await {
        refusals = if failures.iter().all(|(_, error)| error.code() == Some(401)) {
            refusals + 1
        } else {
            0
        };
        if refusals == REFUSALS_TO_GIVE_UP {
            bail!(
                "the API server refuses the credentials from {} (401)",
                connection.credentials_from
            );
        }
        let failures: Vec<_> = failures
            .iter()
            .map(|(server, why)| format!("{server}: {why}"))
            .collect();
        let problem = format!(
            "waiting for an API server to be ready: {}",
            failures.join("; ")
        );
        if check.report(Some(problem.clone())) {
            warn!("{problem}");
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    check.report(Some("starting".into()));
    let api = process.api().clone();
    process.spawn(async move { api.supervise().await });
    Ok(())
}

pub fn check_permissions(process: &Process, name: &str, elected: bool) {
    if process.0.leading.dry_run {
        return;
    }
    let mut needed = std::mem::take(&mut *process.0.needed.lock());
    if elected {
        let leases = Collection::of::<Lease>().within(process.lease_namespace());
        needed.extend(permissions::on(&leases, &["create"]));
        needed.extend(permissions::on(&leases.named(name), &["get", "update"]));
        if process.0.stands_in.load(Ordering::Relaxed) {
            needed.extend(permissions::on(&leases.named(name), &["list", "watch"]));
        }
    }
    process.spawn(permissions::monitor(
        process.api().clone(),
        needed,
        process.check("checking permissions"),
    ));
}

/// Never returns. Only a process with warm caches stands for election, so a new leader starts at once.
pub async fn lead(process: &Process, elector: Option<&mut Elector<LeaseObject>>, timing: Timing) {
    let required = process.0.required.lock().clone();
    for mut status in required {
        let _ = status.wait_for(|status| status.synced).await;
    }
    info!("caches are filled");
    if let Some(elector) = elector {
        let leading = &process.0.leading;
        let obstacles = process.0.obstacles.subscribe();
        if process.0.stands_in.load(Ordering::Relaxed) {
            let elected = watch::Sender::default();
            tokio::join!(
                elector.run(&elected, obstacles, &leading.stopping),
                stand_by(process, timing, elected.subscribe()),
            );
        } else {
            elector
                .run(&leading.leaderships, obstacles, &leading.stopping)
                .await;
        }
    } else {
        LEADER.set(1);
        process
            .0
            .leading
            .leaderships
            .send_replace(Some(Leadership::until(process.0.leading.stopping.clone())));
    }
    std::future::pending::<()>().await;
}

async fn stand_by(process: &Process, timing: Timing, elected: watch::Receiver<Option<Leadership>>) {
    let api = process.api();
    let leases = Collection::of::<Lease>().within(process.lease_namespace());
    let (sightings, watched) = watch::channel(None);
    let source = Source::json(leases.named(api.agent()), |lease: Value| record_of(&lease));
    let _watch = process.watch_while_held(api, source, move |event: Event<Record>| match event {
        Event::InitApply(lease) | Event::Apply(lease) => drop(sightings.send(Some(lease))),
        Event::Delete(_) => drop(sightings.send(None)),
        Event::Init | Event::InitDone => {}
    });
    let read = async || {
        let lease = api.get::<Value>(&leases, api.agent()).await?;
        Ok(lease.as_ref().map(record_of))
    };
    let standby = Standby {
        identity: process.identity().to_owned(),
        timing,
        watched,
        read,
        obstacles: process.0.obstacles.subscribe(),
    };
    let leading = &process.0.leading;
    standby
        .run(elected, &leading.leaderships, &leading.stopping)
        .await;
}
