//! `trimtab-machinedeployment --controllers all` beside Cluster API's real manager, each with the real providers.

use std::time::{Duration, Instant};

use base64::{Engine, prelude::BASE64_STANDARD};
use trimtab_lab::{
    capi::*,
    kinds::*,
    provider::machine_spec,
    proxy::{Balancer, Link},
    *,
};

use crate::{cargo, report::*};

const WORKERS: usize = 100;
const SMALL_CLUSTERS: usize = 30;
const IDLE: Duration = Duration::from_secs(30);
/// Either may write a last status some seconds after the work is done.
const LINGERING: Duration = Duration::from_secs(10);

/// A management cluster with one of the two as its core.
struct Contender {
    trimtab: Option<Controller>,
    management: Management,
}

/// What the core has spent.
struct Cost {
    time: Duration,
    cpu: Duration,
    writes: usize,
}

impl Contender {
    fn start(is_trimtab: bool) -> Self {
        let mut management = Management::start(!is_trimtab);
        management.run(Program::Development, &[]);
        let mut trimtab = None;
        if is_trimtab {
            let binary = cargo::binary("trimtab-machinedeployment");
            trimtab = Some(Controller::start(
                binary,
                &management.kubeconfig("trimtab"),
                &["--controllers=all", "--leader-elect=false"],
            ));
        } else {
            management.run(Program::Manager, &[]);
        }
        Self {
            trimtab,
            management,
        }
    }

    fn process(&self) -> &Child {
        self.trimtab
            .as_deref()
            .unwrap_or_else(|| self.management.process(Program::Manager))
    }

    fn writes(&self) -> usize {
        self.management
            .writes(if self.trimtab.is_some() {
                "trimtab"
            } else {
                Program::Manager.name()
            })
            .len()
    }

    fn measure(&self, work: impl FnOnce()) -> Cost {
        let writes = self.writes();
        let cpu = self.process().cpu_time();
        let started = Instant::now();
        work();
        let time = started.elapsed();
        std::thread::sleep(LINGERING);
        Cost {
            time,
            cpu: self.process().cpu_time().saturating_sub(cpu),
            writes: self.writes() - writes,
        }
    }
}

type Figures = Vec<(&'static str, f64)>;

pub fn run(runs: u32) {
    compare(
        &format!("Cluster API: one cluster rolls {WORKERS} workers, 10 at a time"),
        runs,
        roll,
    );
    compare(
        &format!(
            "Cluster API: {SMALL_CLUSTERS} clusters of one control-plane Machine and two workers"
        ),
        runs,
        live,
    );
}

fn compare(title: &str, runs: u32, scenario: fn(&Contender) -> Figures) {
    let mut table = Runs::default();
    for _ in 0..runs {
        let [ours, theirs] = [true, false].map(|is_trimtab| {
            eprintln!(
                "{title}, with {}...",
                if is_trimtab { "Trimtab" } else { "the manager" }
            );
            scenario(&Contender::start(is_trimtab))
        });
        for ((name, own), (_, other)) in ours.into_iter().zip(theirs) {
            table.add(name, "Trimtab", own);
            table.add(name, "Manager", other);
            if other > 0.0 {
                table.add(name, "Trimtab / manager", own / other);
            }
        }
    }
    table.print(title);
}

fn workers(count: usize) -> Value {
    let strategy = json!({ "type": "RollingUpdate", "rollingUpdate": { "maxSurge": 10, "maxUnavailable": 0 } });
    json!({ "spec": { "replicas": count, "rollout": { "strategy": strategy } } })
}

fn roll(core: &Contender) -> Figures {
    let ns = core.management.new_namespace("fleet");
    let cluster = Workload::create(&ns, "large", 1, workers(WORKERS));
    cluster.await_settled();
    std::thread::sleep(LINGERING);
    let roll_to = |version: &str| {
        core.measure(|| {
            cluster.patch(DEPLOYMENT, machine_spec(&json!({ "version": version })));
            wait_long(|| {
                // The manager reports a new generation before its counts have caught up with it.
                let is_new = |machine: &Value| machine["spec"]["version"] == version;
                if ns.is_rolled_out("large") && cluster.workers().iter().all(is_new) {
                    Ok(())
                } else {
                    Err("the rollout".into())
                }
            });
        })
    };
    let rollout = roll_to("v1.33.1");
    let memory = core.process().peak_memory();
    let _silent = add_unreachable_cluster(&ns);
    let hindered = roll_to("v1.33.2");
    vec![
        ("Peak memory, MiB", mebibytes(memory)),
        (
            "CPU per replaced Machine, ms",
            millis(rollout.cpu) / WORKERS as f64,
        ),
        (
            "Writes per replaced Machine",
            rollout.writes as f64 / WORKERS as f64,
        ),
        ("Rollout, s", rollout.time.as_secs_f64()),
        (
            "Rollout beside an unreachable cluster, s",
            hindered.time.as_secs_f64(),
        ),
    ]
}

/// A cluster with ten Machines to drain, whose API server then stops answering.
fn add_unreachable_cluster(ns: &Client) -> Balancer {
    let cluster = Workload::create(ns, "lost", 1, workers(10));
    cluster.await_settled();
    let address = format!(
        "127.0.0.1:{}",
        cluster.get(CLUSTER)["spec"]["controlPlaneEndpoint"]["port"]
    );
    let silent = Balancer::start(
        [127, 0, 0, 1].into(),
        &[address.parse().expect("an address")],
    );
    silent.set(Link::Silent);
    let stored = BASE64_STANDARD
        .decode(text(&ns.get(SECRET, "lost-kubeconfig")["data"]["value"]))
        .expect("base64");
    let kubeconfig =
        String::from_utf8_lossy(&stored).replace(&format!("https://{address}"), &silent.url());
    ns.patch(
        SECRET,
        "lost-kubeconfig",
        json!({ "stringData": { "value": kubeconfig } }),
    );
    cluster.patch(DEPLOYMENT, workers(0));
    silent
}

fn live(core: &Contender) -> Figures {
    let ns = core.management.new_namespace("fleet");
    let created = core.measure(|| {
        let clusters: Vec<_> = (0..SMALL_CLUSTERS)
            .map(|number| Workload::create(&ns, &format!("small-{number}"), 1, workers(2)))
            .collect();
        clusters.iter().for_each(Workload::await_settled);
    });
    let idle = core.measure(|| std::thread::sleep(IDLE));
    let deleted = core.measure(|| {
        ns.list(CLUSTER)
            .iter()
            .for_each(|cluster| ns.delete(CLUSTER, name(cluster)));
        wait_long(|| {
            ns.list(CLUSTER)
                .is_empty()
                .then_some(())
                .ok_or("the Clusters to go".into())
        });
    });
    vec![
        ("Peak memory, MiB", mebibytes(core.process().peak_memory())),
        (
            "CPU in all, s",
            (created.cpu + idle.cpu + deleted.cpu).as_secs_f64(),
        ),
        (
            "Writes per cluster",
            (created.writes + deleted.writes) as f64 / SMALL_CLUSTERS as f64,
        ),
        ("Creation, s", created.time.as_secs_f64()),
        ("Deletion, s", deleted.time.as_secs_f64()),
        (
            "CPU while idle, ms a second",
            millis(idle.cpu) / (IDLE + LINGERING).as_secs_f64(),
        ),
        ("Writes while idle", idle.writes as f64),
    ]
}
