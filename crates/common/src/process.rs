//! A controller's life: connect, fill the caches, lead, and stop in order.

use std::{panic::AssertUnwindSafe, pin::pin, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use futures::FutureExt;
use k8s_openapi::api::coordination::v1::Lease;
use parking_lot::Mutex;
use tokio::{
    net::TcpListener,
    signal::unix::{Signal, SignalKind, signal},
    sync::watch,
};
use tokio_util::{
    sync::CancellationToken,
    task::{AbortOnDropHandle, TaskTracker},
};
use tracing::{info, warn};

use crate::{
    Api, Collection, Pass, Queue, Reconciler,
    cli::{ListenAddress, SharedArgs},
    connection::{self, Connection},
    events::Recorder,
    health::{Check, Health, WriteHealth},
    leader::{Elector, LEADER, Leadership, LeaseObject, Timing},
    metrics,
    permissions::{self, Permission},
    reconciler::{Driver, Pace},
    server,
    watch::{Event, Liveness, Source, WatchStatus},
    write::WRITES,
};

/// How long writes in flight get to finish: well inside a Pod's default grace period of 30 s.
const DRAIN_DEADLINE: Duration = Duration::from_secs(10);

/// A running controller's services. Clones share them.
#[derive(Clone)]
pub struct Process(Arc<Shared>);

struct Shared {
    api: Api,
    identity: String,
    namespace: String,
    dry_run: bool,
    health: Health,
    recorder: Option<Recorder>,
    terms: watch::Sender<Option<Leadership>>,
    /// The watches that must have listed before anything is planned.
    required: Mutex<Vec<watch::Receiver<WatchStatus>>>,
    /// Why a cache cannot be trusted, which keeps this process from leading.
    obstacles: watch::Sender<Option<String>>,
    writes: WriteHealth,
    needed: Mutex<Vec<Permission>>,
    /// First the reconcilers finish what they have begun...
    stopping: CancellationToken,
    reconcilers: TaskTracker,
    /// ...and then everything else is cancelled.
    stopped: CancellationToken,
    tasks: TaskTracker,
}

/// A watch that ends when this is dropped.
pub struct WatchHandle {
    status: watch::Receiver<WatchStatus>,
    _task: AbortOnDropHandle<Option<()>>,
}

impl WatchHandle {
    /// How the watch is doing, now and as that changes.
    pub fn status(&self) -> &watch::Receiver<WatchStatus> {
        &self.status
    }
}

/// Runs the controller `name` until SIGTERM or SIGINT. `set_up` registers its watches and reconcilers
/// once an API server is ready.
pub async fn serve(
    name: &str,
    args: &SharedArgs,
    set_up: impl AsyncFnOnce(&Process) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    serve_with_timing(name, args, Timing::default(), set_up).await
}

/// As [`serve`], with the election's timing given.
pub async fn serve_with_timing(
    name: &str,
    args: &SharedArgs,
    timing: Timing,
    set_up: impl AsyncFnOnce(&Process) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    timing.check()?;
    let end = async |_: &Health, signals: &mut Signals| {
        signals.next().await;
        Ok(())
    };
    run(name, args, timing, set_up, end).await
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
        Timing::default(),
        set_up,
        end,
    )
    .await
}

/// SIGTERM and SIGINT.
struct Signals(Signal, Signal);

impl Signals {
    async fn next(&mut self) {
        tokio::select! { _ = self.0.recv() => {}, _ = self.1.recv() => {} }
    }
}

async fn run(
    name: &str,
    args: &SharedArgs,
    timing: Timing,
    set_up: impl AsyncFnOnce(&Process) -> anyhow::Result<()>,
    end: impl AsyncFnOnce(&Health, &mut Signals) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut signals = Signals(
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let connection = Connection::resolve(args).await?;
    let process = Process::new(connection.client(name)?, args);
    let starting = process.check("starting");
    process
        .introduce(&connection, args.http_address.as_ref())
        .await?;
    let shared = &process.0;
    let mut elector = (args.leader_elect && !args.dry_run).then(|| {
        let lease = LeaseObject::new(shared.api.clone(), &shared.namespace);
        Elector::new(
            lease,
            shared.identity.clone(),
            timing,
            process.check("electing"),
        )
    });
    process.spawn(connection::follow_kubeconfig(
        args.clone(),
        shared.api.clone(),
        connection.config.clone(),
    ));
    process.spawn(report_writes(
        shared.writes.clone(),
        process.check("starting"),
    ));
    let outcome = {
        let mut life = pin!(
            async {
                process.wait_for_server(&connection, &starting).await?;
                set_up(&process).await?;
                process.check_permissions(name, elector.is_some());
                starting.report(None);
                process.lead(elector.as_mut()).await;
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
            () = process.drain() => {}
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
    if let Some(elector) = elector
        .as_mut()
        .filter(|_| drained && shared.terms.borrow().is_some())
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

impl Process {
    fn new(api: Api, args: &SharedArgs) -> Self {
        let host = rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned();
        let identity = format!("{host}_{:016x}", fastrand::u64(..));
        let (recorder, recording) = Recorder::new(api.clone(), identity.clone());
        let build = metrics::gauge(
            "trimtab_build_info",
            "Always 1; the labels name the build.",
            &["controller", "version"],
        );
        build
            .with_label_values(&[api.agent(), env!("CARGO_PKG_VERSION")])
            .set(1);
        LEADER.set(0);
        for verb in ["create", "update", "patch", "delete"] {
            drop(
                ["ok", "conflict", "error", "dry_run"]
                    .map(|result| WRITES.with_label_values(&[verb, result])),
            );
        }
        let process = Self(Arc::new(Shared {
            namespace: args
                .leader_elect_namespace
                .clone()
                .unwrap_or_else(|| api.namespace().to_owned()),
            api,
            identity,
            dry_run: args.dry_run,
            health: Health::default(),
            recorder: (!args.dry_run).then_some(recorder),
            terms: watch::Sender::default(),
            required: Mutex::default(),
            obstacles: watch::Sender::default(),
            writes: WriteHealth::default(),
            needed: Mutex::default(),
            stopping: CancellationToken::new(),
            reconcilers: TaskTracker::new(),
            stopped: CancellationToken::new(),
            tasks: TaskTracker::new(),
        }));
        process.spawn(recording);
        process
    }

    /// The client.
    pub fn api(&self) -> &Api {
        &self.0.api
    }

    /// Unique to this process.
    pub fn identity(&self) -> &str {
        &self.0.identity
    }

    /// Where this controller's Leases live.
    pub fn lease_namespace(&self) -> &str {
        &self.0.namespace
    }

    /// Adds a condition of readiness, which fails with `problem` until told otherwise.
    pub fn check(&self, problem: impl Into<String>) -> Check {
        self.0.health.check(problem)
    }

    /// Keeps the process unready while it lacks any of these. A dry run needs none of them.
    pub fn require(&self, permissions: Vec<Permission>) {
        self.0.needed.lock().extend(permissions);
    }

    /// Watches `source` for as long as the process lives, and has `handle` take each event into `state`.
    /// Nothing is reconciled, and the process is not ready, until it has been listed.
    pub fn watch<S: Send + 'static, T: Send + 'static>(
        &self,
        source: Source<T>,
        state: &Arc<Mutex<S>>,
        mut handle: impl FnMut(&mut S, Event<T>) + Send + 'static,
    ) {
        let state = state.clone();
        let waiting = format!("listing {}", source.collection());
        let check = self.check(&waiting);
        let watch = self.start_watch(self.api(), source, Liveness::Heartbeat, move |event| {
            handle(&mut state.lock(), event);
        });
        self.0.required.lock().push(watch.status.clone());
        let process = self.clone();
        self.spawn(async move {
            let mut changes = watch.status().clone();
            while changes.changed().await.is_ok() {
                let status = changes.borrow_and_update().clone();
                check.report(
                    status
                        .problem
                        .or_else(|| (!status.synced).then(|| waiting.clone())),
                );
                let obstacle = process
                    .0
                    .required
                    .lock()
                    .iter()
                    .find_map(|it| it.borrow().problem.clone());
                process.0.obstacles.send_replace(obstacle);
            }
        });
    }

    /// Watches `source`, in any cluster, until the handle is dropped. Readiness does not depend on it.
    pub fn watch_while_held<T: Send + 'static>(
        &self,
        api: &Api,
        source: Source<T>,
        handle: impl FnMut(Event<T>) + Send + 'static,
    ) -> WatchHandle {
        // There may be a watch by name, and one in another cluster, for each of thousands of objects.
        let is_one_of_few = api.is_same(self.api()) && source.collection().name().is_none();
        self.start_watch(
            api,
            source,
            if is_one_of_few {
                Liveness::Heartbeat
            } else {
                Liveness::Connection
            },
            handle,
        )
    }

    fn start_watch<T: Send + 'static>(
        &self,
        api: &Api,
        source: Source<T>,
        liveness: Liveness,
        handle: impl FnMut(Event<T>) + Send + 'static,
    ) -> WatchHandle {
        let api = api.clone();
        let (reports, status) = watch::channel(WatchStatus::default());
        WatchHandle {
            status,
            _task: self.spawn_while_held(async move {
                source.run(&api, liveness, &reports, handle).await;
            }),
        }
    }

    /// Feeds `reconciler` from `queue` whenever this process leads.
    pub fn reconcile<R: Reconciler>(&self, queue: &Queue<R::Key>, reconciler: R, pace: Pace) {
        let driver = Driver::new(self.clone(), queue.clone(), reconciler, pace);
        self.spawn(self.0.reconcilers.track_future(driver.run()));
    }

    /// Calls `act` on `state` now, and again after each `pause`.
    pub fn repeat<S: Send + 'static>(
        &self,
        pause: Duration,
        state: &Arc<Mutex<S>>,
        act: fn(&mut S),
    ) {
        let state = state.clone();
        self.spawn(async move {
            loop {
                act(&mut state.lock());
                tokio::time::sleep(pause).await;
            }
        });
    }

    /// Runs `task` until it ends or the process does.
    pub fn spawn<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) {
        self.spawn_while_held(task).detach();
    }

    /// Runs `task` until it ends, the process does, or the handle is dropped.
    pub fn spawn_while_held<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> AbortOnDropHandle<Option<T>> {
        // Nothing would take a task's place, and without it the process would look well and do nothing.
        let task = AssertUnwindSafe(task)
            .catch_unwind()
            .map(|outcome| outcome.unwrap_or_else(|_| std::process::abort()));
        AbortOnDropHandle::new(
            self.0
                .tasks
                .spawn(self.0.stopped.clone().run_until_cancelled_owned(task)),
        )
    }

    /// Writes the first log line, and starts the HTTP server.
    async fn introduce(
        &self,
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
        let name = self.api().agent();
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
            self.spawn(server::serve(listener, self.0.health.routes()));
        }
        Ok(())
    }

    /// Lets the reconciles in progress, and their Events, finish.
    async fn drain(&self) {
        info!("stopping");
        self.0.stopping.cancel();
        self.0.reconcilers.close();
        self.0.reconcilers.wait().await;
        if let Some(recorder) = &self.0.recorder {
            recorder.flush().await;
        }
    }

    pub(crate) fn pass(&self, term: &Leadership) -> Pass {
        Pass::new(
            self.0.api.clone(),
            self.0.dry_run,
            term.clone(),
            self.0.recorder.clone(),
        )
        .reporting_to(self.0.writes.clone())
    }

    /// Waits until this process leads; none if it stops first.
    pub(crate) async fn next_term(&self) -> Option<Leadership> {
        let mut terms = self.0.terms.subscribe();
        let begun = async {
            terms
                .wait_for(|term| term.as_ref().is_some_and(|term| !term.is_over()))
                .await
                .ok()?
                .clone()
        };
        self.0.stopping.run_until_cancelled(begun).await.flatten()
    }

    async fn wait_for_server(&self, connection: &Connection, check: &Check) -> anyhow::Result<()> {
        // A server that has only just started refuses service account tokens for a moment.
        const REFUSALS_TO_GIVE_UP: u32 = 8;
        let mut refusals = 0;
        while let Err(failures) = self.api().find_ready_server().await {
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
        let api = self.api().clone();
        self.spawn(async move { api.supervise().await });
        Ok(())
    }

    fn check_permissions(&self, name: &str, elected: bool) {
        if self.0.dry_run {
            return;
        }
        let mut needed = std::mem::take(&mut *self.0.needed.lock());
        if elected {
            let leases = Collection::of::<Lease>().within(self.lease_namespace());
            needed.extend(permissions::on(&leases, &["create"]));
            needed.extend(permissions::on(&leases.named(name), &["get", "update"]));
        }
        self.spawn(permissions::monitor(
            self.api().clone(),
            needed,
            self.check("checking permissions"),
        ));
    }

    /// Never returns. Only a process with warm caches stands for election, so a new leader starts at once.
    async fn lead(&self, elector: Option<&mut Elector<LeaseObject>>) {
        let required = self.0.required.lock().clone();
        for mut status in required {
            let _ = status.wait_for(|status| status.synced).await;
        }
        info!("caches are filled");
        if let Some(elector) = elector {
            elector
                .run(
                    &self.0.terms,
                    self.0.obstacles.subscribe(),
                    &self.0.stopping,
                )
                .await;
        } else {
            LEADER.set(1);
            self.0
                .terms
                .send_replace(Some(Leadership::until(self.0.stopping.clone())));
        }
        std::future::pending::<()>().await;
    }
}
