//! Connects, fills the caches, leads, and stops in order.

use std::{pin::pin, time::Duration};

use anyhow::bail;
use futures::FutureExt;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::warn;

use super::{
    services::Process,
    startup::{check_permissions, drain, lead, log_start_and_serve_http, wait_for_server},
};
use crate::{
    cli::SharedArgs,
    connection,
    connection::Connection,
    health::{Check, Health, WriteHealth},
    leader::{Elector, LeaseObject},
};

/// How long writes in flight get to finish: well inside a Pod's default grace period of 30 s.
const DRAIN_DEADLINE: Duration = Duration::from_secs(10);

/// Runs the controller `name` until SIGTERM or SIGINT. `set_up` registers its watches and reconcilers
/// once an API server is ready.
pub async fn serve(
    name: &str,
    args: &SharedArgs,
    set_up: impl AsyncFnOnce(&Process) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    args.timing.check()?;
    let end = async |_: &Health, signals: &mut Signals| {
        signals.next().await;
        Ok(())
    };
    run(name, args, set_up, end).await
}

/// Runs the controller, with no election, only until it is ready. After `timeout` it fails, saying what
/// `/readyz` would.
pub async fn serve_until_ready(
    name: &str,
    args: &SharedArgs,
    timeout: Duration,
    set_up: impl AsyncFnOnce(&Process) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let end = async |health: &Health, signals: &mut Signals| {
        let ready = async {
            while !health.problems().is_empty() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        let why = tokio::select! {
            () = ready => return Ok(()),
            () = signals.next() => "interrupted".to_owned(),
            () = tokio::time::sleep(timeout) => format!("timed out after {}", humantime::format_duration(timeout)),
        };
        bail!("{why}: {}", health.problems().join("; "))
    };
    run(
        name,
        &SharedArgs {
            leader_elect: false,
            ..args.clone()
        },
        set_up,
        end,
    )
    .await
}

/// SIGTERM and SIGINT.
struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    async fn next(&mut self) {
        tokio::select! { _ = self.terminate.recv() => {}, _ = self.interrupt.recv() => {} }
    }
}

async fn run(
    name: &str,
    args: &SharedArgs,
    set_up: impl AsyncFnOnce(&Process) -> anyhow::Result<()>,
    end: impl AsyncFnOnce(&Health, &mut Signals) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut signals = Signals {
        terminate: signal(SignalKind::terminate())?,
        interrupt: signal(SignalKind::interrupt())?,
    };
    let connection = Connection::resolve(args).await?;
    let process = Process::new(connection.client(name)?, args);
    let starting = process.check("starting");
    log_start_and_serve_http(&process, &connection, args.http_address.as_ref()).await?;
    let shared = &process.0;
    let mut elector = None;
    if args.leader_elect && !args.dry_run {
        let lease = LeaseObject::new(
            process.api().clone(),
            &shared.namespace,
            shared.leader_state.subscribe(),
        );
        elector = Some(Elector::new(
            lease,
            shared.identity.clone(),
            args.timing,
            process.check("electing"),
        ));
    }
    process.spawn(connection::follow_kubeconfig(
        args.clone(),
        process.api().clone(),
        connection.config.clone(),
    ));
    process.spawn(report_writes(
        shared.leading.write_health.clone(),
        process.check("starting"),
    ));
    let outcome = {
        let mut life = pin!(
            async {
                wait_for_server(&process, &connection, &starting).await?;
                set_up(&process).await?;
                check_permissions(&process, name, elector.is_some());
                starting.report(None);
                lead(&process, elector.as_mut(), args.timing).await;
                anyhow::Ok(())
            }
            .fuse()
        );
        let outcome = tokio::select! {
            outcome = &mut life => outcome,
            outcome = end(&shared.health, &mut signals) => outcome,
        };
        // The Lease is renewed while the last writes finish.
        tokio::select! {
            biased;
            () = drain(&process) => {}
            _ = &mut life => {}
            () = signals.next() => warn!("second signal: not waiting for writes in flight"),
            () = tokio::time::sleep(DRAIN_DEADLINE) => warn!("not waiting any longer for writes in flight"),
        }
        outcome
    };
    // A write that we gave up on may still land, so then the Lease is left to expire.
    let drained = shared.reconcilers.is_empty();
    shared.stopped.cancel();
    shared.tasks.close();
    shared.tasks.wait().await;
    let has_led = shared.leading.leaderships.borrow().is_some();
    if drained
        && has_led
        && let Some(elector) = &mut elector
    {
        elector.resign().await;
    }
    outcome
}

async fn report_writes(writes: WriteHealth, check: Check) {
    loop {
        check.report(writes.problem());
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
