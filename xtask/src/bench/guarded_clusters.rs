//! The safeguards alone over a large fleet of whole Clusters: their memory, and their writes at rest.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use trimtab_lab::{kinds::*, provider::*, *};

use crate::{cargo, report::*};

const CLUSTERS: usize = 1000;
const DEPLOYMENTS: usize = 5;
const REPLICAS: usize = 3;
const IDLE: Duration = Duration::from_secs(30);
const PATIENCE: Duration = Duration::from_mins(30);
/// The name of the Cluster that all the others are copies of.
const ORIGINAL: &str = "original";

pub fn run(runs: u32) {
    let cluster = Cluster::start_with(Options {
        realistic: true,
        ..Options::default()
    });
    install(&cluster, "crds/cluster-api");
    cluster.install_crds("crds");
    cluster.install_hold();
    let ns = cluster.new_namespace("fleet");
    let start = |controllers| {
        let args = ["--leader-elect=false", "--controllers", controllers];
        Controller::spawn(
            cargo::binary("trimtab-machinedeployment"),
            &cluster.kubeconfig("trimtab"),
            &args,
        )
    };
    {
        let _provider = Provider::start(&cluster, &ns);
        let maker = start("machinedeployment,machineset,machine");
        create_original(&cluster, &ns);
        maker.wait_idle();
    }
    eprintln!("Copying it to {CLUSTERS} Clusters...");
    copy_original(&cluster, &ns);

    let spec = json!({
        "clusterSelector": { "matchLabels": { "fleet": "all" } },
        "approval": "Manual",
        "repair": { "maxConcurrent": 5, "stopAbovePercent": 20 },
        "protect": true,
    });
    cluster.create(
        ROLLOUT_POLICY,
        json!({ "metadata": { "name": "all" }, "spec": spec }),
    );
    let mut rows = Runs::default();
    let began = Instant::now();
    let first = start("safeguards");
    await_rest(&cluster, &first);
    rows.add("Taking charge, s", "Trimtab", began.elapsed().as_secs_f64());
    rows.add(
        "Peak memory meanwhile, MiB",
        "Trimtab",
        mebibytes(first.peak_memory()),
    );
    drop(first);
    for run in 0..runs {
        eprintln!("Run {} of {runs}...", run + 1);
        let trimtab = start("safeguards");
        await_rest(&cluster, &trimtab);
        sleep(IDLE);
        let writes = trimtab.count("trimtab_writes_total", &[]) as f64;
        rows.add(
            "Writes from a restart until 30 s after it has settled",
            "Trimtab",
            writes,
        );
        rows.add(
            "Peak memory after a restart, MiB",
            "Trimtab",
            mebibytes(trimtab.peak_memory()),
        );
    }
    rows.print(&format!(
        "RolloutPolicy: {CLUSTERS} Clusters of {DEPLOYMENTS} deployments of {REPLICAS} Machines"
    ));
}

fn create_original(cluster: &Cluster, ns: &Client) {
    create_cluster_with_pool(cluster, ns, ORIGINAL, &json!({ "fleet": "all" }), REPLICAS);
    let others: Vec<_> = (1..DEPLOYMENTS)
        .map(|it| format!("{ORIGINAL}-{it}"))
        .collect();
    for name in &others {
        ns.create(DEPLOYMENT, deployment_in(ORIGINAL, name, REPLICAS));
    }
    for name in others.iter().map(String::as_str).chain([ORIGINAL]) {
        wait_until("its Machines", || ns.is_rolled_out(name));
    }
}

/// Straight into etcd, with names and UIDs of their own. Real controllers would take an hour to make them.
fn copy_original(cluster: &Cluster, ns: &Client) {
    let mut originals = Vec::new();
    for kind in [CLUSTER, DEPLOYMENT, SET, MACHINE] {
        let own = ns
            .list(kind)
            .into_iter()
            .filter(|it| name(it).starts_with(ORIGINAL));
        originals.extend(own.map(|it| {
            (
                kind,
                merged(it, json!({ "metadata": { "resourceVersion": null } })),
            )
        }));
    }
    let uids: Vec<_> = originals
        .iter()
        .map(|(_, it)| text(&it["metadata"]["uid"]))
        .collect();
    for number in 1..CLUSTERS {
        let copy = |(kind, object): &(Kind, Value)| {
            let mut copy = object
                .to_string()
                .replace(ORIGINAL, &format!("copy{number:04}"));
            for uid in &uids {
                copy = copy.replace(uid, &format!("{number:08}{}", &uid[8..]));
            }
            let copy: Value = serde_json::from_str(&copy).expect("JSON");
            (
                format!(
                    "/registry/cluster.x-k8s.io/{}/fleet/{}",
                    kind.plural,
                    name(&copy)
                ),
                copy,
            )
        };
        etcd::put(&cluster.etcd_url(), originals.iter().map(copy));
    }
}

fn await_rest(cluster: &Cluster, trimtab: &Controller) {
    let began = Instant::now();
    let mut last = None;
    loop {
        sleep(Duration::from_secs(5));
        let policy = cluster.get(ROLLOUT_POLICY, "all");
        let is_in_force = condition(&policy, "Ready")["reason"] == "Guarding"
            && policy["status"]["clusters"] == CLUSTERS;
        let writes = trimtab
            .count_if_any("trimtab_writes_total", &[])
            .filter(|_| trimtab.get("/readyz").0 == 200);
        if is_in_force && writes.is_some() && writes == last {
            return;
        }
        last = writes;
        assert!(began.elapsed() < PATIENCE, "{policy:#}");
    }
}
