//! What a controller asks of its process: watches, workers, tasks and readiness checks.

use std::{
    panic::AssertUnwindSafe,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::{
    sync::CancellationToken,
    task::{AbortOnDropHandle, TaskTracker},
};

use super::{leading::Leading, workers::Driver};
use crate::{
    Api, Queue, Reconciler,
    cli::SharedArgs,
    events::Recorder,
    health::{Check, Health, WriteHealth},
    leader::{LEADER, LeaderState, Leadership, Role},
    metrics,
    permissions::Permission,
    reconciler::WorkerOptions,
    watch::{Event, Liveness, Source, WatchStatus},
    write::WRITES,
};

/// A running controller's services. Clones share them.
#[derive(Clone)]
pub struct Process(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub leading: Leading,
    pub identity: String,
    pub namespace: String,
    pub leader_state: watch::Sender<LeaderState>,
    pub health: Health,
    /// The watches that must have listed before anything is planned.
    pub required: Mutex<Vec<watch::Receiver<WatchStatus>>>,
    /// Why a cache cannot be trusted, which keeps this process from leading.
    pub obstacles: watch::Sender<Option<String>>,
    pub needed: Mutex<Vec<Permission>>,
    pub stands_in: AtomicBool,
    pub reconcilers: TaskTracker,
    /// Cancelled once the reconcilers have finished, which ends every other task.
    pub stopped: CancellationToken,
    pub tasks: TaskTracker,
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

impl Process {
    pub(super) fn new(api: Api, args: &SharedArgs) -> Self {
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
            leading: Leading {
                api,
                dry_run: args.dry_run,
                recorder: if args.dry_run { None } else { Some(recorder) },
                write_health: WriteHealth::default(),
                leaderships: watch::Sender::default(),
                stopping: CancellationToken::new(),
            },
            leader_state: watch::Sender::default(),
            identity,
            health: Health::default(),
            required: Mutex::default(),
            obstacles: watch::Sender::default(),
            needed: Mutex::default(),
            stands_in: AtomicBool::new(false),
            reconcilers: TaskTracker::new(),
            stopped: CancellationToken::new(),
            tasks: TaskTracker::new(),
        }));
        process.spawn(recording);
        process
    }

    /// The client.
    pub fn api(&self) -> &Api {
        &self.0.leading.api
    }

    /// Unique to this process.
    pub fn identity(&self) -> &str {
        &self.0.identity
    }

    /// Where this controller's Leases live.
    pub fn lease_namespace(&self) -> &str {
        &self.0.namespace
    }

    /// Says on the Lease, from its next renewal, which flags decide what this process keeps.
    pub fn report_mode(&self, mode: String) {
        self.0
            .leader_state
            .send_modify(|state| state.mode = Some(mode));
    }

    /// Says on the Lease, from its next renewal, why upstream counts as running too.
    pub fn report_upstream(&self, evidence: Option<String>) {
        self.0
            .leader_state
            .send_modify(|state| state.upstream = evidence);
    }

    /// Has the reconcilers run on a standby too, where each must heed [`crate::Writer::role`].
    pub fn let_standbys_stand_in(&self) {
        self.0.stands_in.store(true, Ordering::Relaxed);
    }

    /// What it is to the other replicas now. None while its reconcilers rest.
    pub fn role(&self) -> Option<Role> {
        let leadership = self.0.leading.leaderships.borrow();
        let current = leadership.as_ref().filter(|it| !it.is_over());
        current.map(Leadership::role)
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
                check.report(match status.problem {
                    None if !status.synced => Some(waiting.clone()),
                    problem => problem,
                });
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
                crate::watch::run(&source, &api, liveness, &reports, handle).await;
            }),
        }
    }

    /// Feeds `reconciler` from `queue` whenever this process leads.
    pub fn reconcile<R: Reconciler>(
        &self,
        queue: &Queue<R::Key>,
        reconciler: R,
        worker_options: WorkerOptions,
    ) {
        let driver = Driver::new(
            self.0.leading.clone(),
            queue.clone(),
            reconciler,
            worker_options,
        );
        self.spawn(self.0.reconcilers.track_future(driver.run()));
    }

    /// Calls `act` on `state` now, and again after each `pause`.
    pub fn repeat<S: Send + 'static>(
        &self,
        pause: Duration,
        state: &Arc<Mutex<S>>,
        act: impl Fn(&mut S) + Send + 'static,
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
        // An `async fn` has room for its argument twice, and there may be thousands of tasks.
        let task = Box::pin(task);
        AbortOnDropHandle::new(
            self.0
                .tasks
                .spawn(self.0.stopped.clone().run_until_cancelled_owned(task)),
        )
    }
}
