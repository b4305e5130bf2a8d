//! The safeguards alone: their memory and writes, what an event costs as the fleet grows, and what admission adds.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use trimtab_lab::{kinds::*, provider::*, *};

use crate::{cargo, report::*};

const SIZES: [usize; 2] = [100, 1000];
const REPLICAS: usize = 3;
const IDLE: Duration = Duration::from_secs(10);
const EVENTS: usize = 2000;
const REQUESTS: usize = 100;
const PATIENCE: Duration = Duration::from_mins(30);

struct Fleet<'a> {
    cluster: &'a Cluster,
    ns: Client,
    names: Vec<String>,
}

pub fn run(runs: u32) {
    let cluster = Cluster::start_with(Options {
        realistic: true,
        ..Options::default()
    });
    install(&cluster, "crds/cluster-api");
    cluster.install_crds("crds");
    let mut fleet = Fleet {
        ns: cluster.new_namespace("fleet"),
        cluster: &cluster,
        names: Vec::new(),
    };
    let _provider = Provider::start(&cluster, &fleet.ns);
    let mut rows = Runs::default();
    for size in SIZES {
        fleet.grow(size);
        let column = format!("{size} deployments");
        for _ in 0..runs {
            fleet.time_requests(&mut rows, &column, "without the admission policies");
        }
        cluster.install_hold();
        for run in 0..runs {
            eprintln!("Run {} of {runs}...", run + 1);
            fleet.measure(&mut rows, &column);
        }
        cluster
            .kubectl(&["delete", "-f", "manifests/safeguards/"])
            .succeeded();
    }
    rows.print(&format!(
        "RolloutPolicy: a policy for each deployment of {REPLICAS} Machines, in one namespace"
    ));
}

impl Fleet<'_> {
    fn start(&self, controllers: &str) -> Controller {
        let args = ["--leader-elect=false", "--controllers", controllers];
        let kubeconfig = self.cluster.kubeconfig("trimtab");
        Controller::start(
            cargo::binary("trimtab-machinedeployment"),
            &kubeconfig,
            &args,
        )
    }

    fn grow(&mut self, size: usize) {
        eprintln!("Growing to {} Machines...", size * REPLICAS);
        let maker = self.start("machinedeployment,machineset,machine");
        let more: Vec<_> = (self.names.len()..size)
            .map(|it| format!("pool-{it}"))
            .collect();
        for batch in more.chunks(50) {
            for name in batch {
                let labels = json!({ "tier": name });
                let own = json!({ "metadata": { "labels": labels } });
                self.ns
                    .create(DEPLOYMENT, merged(deployment(name, REPLICAS), own));
                let spec = json!({ "selector": { "matchLabels": labels }, "approval": "Manual", "maxMachineAge": "30d" });
                self.cluster.create(
                    ROLLOUT_POLICY,
                    json!({ "metadata": { "name": name }, "spec": spec }),
                );
            }
            for name in batch {
                wait_until("its Machines", || self.ns.is_rolled_out(name));
            }
        }
        maker.wait_idle();
        self.names.extend(more);
    }

    fn await_waiting(&self, trimtab: &Controller, count: usize) {
        let is_settled = |policy: &Value| {
            policy["status"]["waiting"] == count
                && condition(policy, "Ready")["reason"] == "Guarding"
        };
        let began = Instant::now();
        while let Some(policy) = self
            .cluster
            .list(ROLLOUT_POLICY)
            .iter()
            .find(|it| !is_settled(it))
        {
            assert!(began.elapsed() < PATIENCE, "{policy:#}");
            sleep(Duration::from_secs(2));
        }
        trimtab.wait_idle();
    }

    fn switch_all(&self, template: &str) {
        let edit = machine_spec(&json!({ "infrastructureRef": { "name": template } }));
        for name in &self.names {
            self.ns.patch(DEPLOYMENT, name, edit.clone());
        }
    }

    fn measure(&self, rows: &mut Runs, column: &str) {
        let trimtab = self.start("safeguards");
        let idle_writes = || {
            let before = trimtab.count("trimtab_writes_total", &[]);
            sleep(IDLE);
            (trimtab.count("trimtab_writes_total", &[]) - before) as f64
        };
        self.await_waiting(&trimtab, 0);
        self.switch_all("large");
        self.await_waiting(&trimtab, 1);
        rows.add(
            "Writes in 10 s with every change held",
            column,
            idle_writes(),
        );
        rows.add(
            "CPU per Machine event, ms",
            column,
            self.cost_of_an_event(&trimtab),
        );
        self.time_requests(rows, column, "with them");
        self.switch_all("small");
        self.await_waiting(&trimtab, 0);
        rows.add("Peak memory, MiB", column, mebibytes(trimtab.peak_memory()));
    }

    fn cost_of_an_event(&self, trimtab: &Controller) -> f64 {
        let machines = self.ns.list(MACHINE);
        let before = trimtab.cpu_time();
        for machine in machines.iter().cycle().take(EVENTS) {
            let stamp = json!({ "example.com/event": format!("{:?}", Instant::now()) });
            self.ns.patch(
                MACHINE,
                name(machine),
                json!({ "metadata": { "annotations": stamp } }),
            );
        }
        trimtab.wait_idle();
        millis(trimtab.cpu_time().saturating_sub(before)) / EVENTS as f64
    }

    /// Dry runs, which pass admission and change nothing.
    fn time_requests(&self, rows: &mut Runs, column: &str, admission: &str) {
        let time = |method: &str, path: String, body: Value| {
            let once = |_| {
                let began = Instant::now();
                self.ns
                    .call(method, &format!("{path}?dryRun=All"), &body)
                    .expect("an admitted request");
                began.elapsed()
            };
            millis(median(&(0..REQUESTS).map(once).collect::<Vec<_>>()))
        };
        let machine = self
            .ns
            .select(MACHINE, "cluster.x-k8s.io/deployment-name=pool-0")
            .remove(0);
        let deletion = time(
            "DELETE",
            self.ns.path(MACHINE, name(&machine)),
            json!({ "dryRun": ["All"] }),
        );
        rows.add(
            &format!("A Machine's deletion {admission}, ms"),
            column,
            deletion,
        );
        let own = json!({
            "apiVersion": SET.api_version,
            "kind": SET.name,
            "metadata": { "labels": { "cluster.x-k8s.io/deployment-name": "other" } },
        });
        let creation = time(
            "POST",
            SET.path("fleet"),
            merged(deployment("other", 0), own),
        );
        rows.add(
            &format!("A set's creation {admission}, ms"),
            column,
            creation,
        );
    }
}
