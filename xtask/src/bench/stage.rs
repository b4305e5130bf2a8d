//! A populated cluster on which the endpoints controllers are timed, one after the other.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
    process::Command,
    time::{Duration, Instant},
};

use trimtab_lab::{fixtures::*, kinds::*, *};

use super::population::Population;
use crate::cargo;

pub const CHANGES_PER_SECOND: u32 = 30;
/// A peer's first sweep of a large cluster outlasts a test's deadline.
pub const PATIENCE: Duration = Duration::from_mins(10);

#[derive(Clone, Copy, PartialEq)]
pub enum Contender {
    Trimtab,
    /// Without the deprecated Endpoints.
    SlicesOnly,
    Lifted,
    Stock,
}

impl Contender {
    pub fn name(self) -> &'static str {
        match self {
            Self::Trimtab => "Trimtab",
            Self::SlicesOnly => "Trimtab, slices only",
            Self::Lifted => "KCM, limit lifted",
            Self::Stock => "KCM, stock",
        }
    }

    pub fn spawn(self, cluster: &Cluster, elect: bool) -> Child {
        let election = format!("--leader-elect={elect}");
        let limit = if self == Self::Lifted {
            NO_RATE_LIMIT
        } else {
            &[]
        };
        match self {
            Self::Trimtab | Self::SlicesOnly => {
                let mut command = Command::new(cargo::binary("trimtab-endpoints"));
                command.args((self == Self::SlicesOnly).then_some("--controllers=endpointslice"));
                Child::spawn(
                    command
                        .arg(election)
                        .arg("--kubeconfig")
                        .arg(cluster.kubeconfig("trimtab")),
                )
            }
            _ => cluster.controller_manager(ENDPOINT_CONTROLLERS, &[limit, &[&election]].concat()),
        }
    }
}

/// A populated cluster whose Pods turn ready and unready.
pub struct Stage {
    pub cluster: Cluster,
    pub population: Population,
    pub unready: HashSet<usize>,
    rng: fastrand::Rng,
}

/// Changes that have been made and not yet seen in a slice: by Pod name, the readiness and since when.
pub type Pending = HashMap<String, (bool, Instant)>;

impl Stage {
    /// Starts the cluster, and has Trimtab write every Service's objects once.
    pub fn new(population: Population) -> anyhow::Result<Self> {
        let mut stage = Self {
            cluster: population.start()?,
            population,
            unready: HashSet::new(),
            rng: fastrand::Rng::with_seed(seed()),
        };
        drop(stage.start(Contender::Trimtab));
        Ok(stage)
    }

    /// Starts a contender, and waits until it publishes changes and has nothing left to do.
    pub fn start(&mut self, contender: Contender) -> Child {
        let controller = contender.spawn(&self.cluster, false);
        self.await_publishing(&controller);
        controller
    }

    pub fn await_publishing(&mut self, controller: &Child) {
        let pods = self.pick(1);
        self.churn(pods, 1, Self::flip);
        self.wait_quiet(controller);
    }

    /// Waits until a controller and the API server are both nearly idle.
    pub fn wait_quiet(&self, controller: &Child) {
        const WINDOW: Duration = Duration::from_secs(1);
        let spent = || {
            (
                controller.cpu_time(),
                self.cluster.servers[0].process.cpu_time(),
            )
        };
        loop {
            let before = spent();
            std::thread::sleep(WINDOW);
            let after = spent();
            if after.0.saturating_sub(before.0) <= WINDOW / 100
                && after.1.saturating_sub(before.1) < WINDOW / 10
            {
                return;
            }
        }
    }

    /// `count` different Pods.
    pub fn pick(&mut self, count: usize) -> Vec<usize> {
        self.pick_from(0..self.population.pods, count)
    }

    pub fn pick_from(&mut self, range: Range<usize>, count: usize) -> Vec<usize> {
        let mut pods = self.rng.choose_multiple(range, count);
        self.rng.shuffle(&mut pods);
        pods
    }

    /// Changes a Pod's readiness with a strategic merge patch, as the kubelet does.
    pub fn flip(&mut self, pod: usize, pending: &mut Pending) {
        let ready = self.unready.remove(&pod) || !self.unready.insert(pod);
        let name = self.population.pod_name(pod);
        let path = self
            .cluster
            .within(&self.population.namespace(pod))
            .path(POD, &format!("{name}/status"));
        let body = json!({ "status": { "conditions": readiness(ready) } });
        self.cluster
            .send_bytes(
                "PATCH",
                &path,
                "application/strategic-merge-patch+json",
                body.to_string().into(),
            )
            .expect("a Pod's status");
        pending.insert(name, (ready, Instant::now()));
    }

    /// Makes changes at a steady rate, and returns how long each took to reach a slice.
    pub fn churn(
        &mut self,
        pods: Vec<usize>,
        per_second: u32,
        mut change: impl FnMut(&mut Self, usize, &mut Pending),
    ) -> Vec<Duration> {
        let watch = self.watch_slices();
        let mut pending = Pending::new();
        let began = Instant::now();
        for (number, pod) in (0..).zip(pods) {
            std::thread::sleep(
                (Duration::from_secs(1) * number / per_second).saturating_sub(began.elapsed()),
            );
            change(self, pod, &mut pending);
        }
        arrivals(&watch, pending)
    }

    pub fn watch_slices(&self) -> Watch {
        let watch = self.cluster.watch(SLICE);
        watch.drain().for_each(drop);
        watch
    }
}

/// Waits until a slice has shown each pending change, and returns how long each took.
pub fn arrivals(watch: &Watch, mut pending: Pending) -> Vec<Duration> {
    let mut delays = Vec::new();
    while !pending.is_empty() {
        let seen = watch.next(PATIENCE).expect("a slice to change");
        for endpoint in items(&seen.object["endpoints"]) {
            let pod = text(&endpoint["targetRef"]["name"]);
            if let Some(&(_, since)) = pending
                .get(pod)
                .filter(|(ready, _)| endpoint["conditions"]["ready"] == *ready)
            {
                delays.push(seen.at.saturating_duration_since(since));
                pending.remove(pod);
            }
        }
    }
    delays
}
