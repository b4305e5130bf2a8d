//! All four controllers on one cluster in a private network, and a quick proof that each does its job.

use std::path::Path;

use serde_json::json;

use crate::{
    Cluster, Controller, Options, eventually,
    fixtures::*,
    kinds::*,
    merged,
    network::host,
    provider::{self, HOST_TEMPLATE, Provider},
    wait_until,
};

/// Each is a crate, a chart and an image; and with `trimtab-` before it, a binary.
pub const CONTROLLERS: [&str; 4] = [
    "endpoints",
    "apiserver-endpoints",
    "servicecidr-bootstrap",
    "machinedeployment",
];

/// A control plane at the private network's first address, with every CRD.
pub fn cluster() -> Cluster {
    let cluster = Cluster::start_with(Options {
        addresses: vec![host(1)],
        ..Options::default()
    });
    provider::install(&cluster, "crds/cluster-api");
    cluster.install_crds("crds");
    cluster
}

/// The flags that `controller` needs on that cluster.
pub fn args(controller: &str) -> &'static [&'static str] {
    if controller == "apiserver-endpoints" {
        &["--advertise-address=198.18.0.1"]
    } else {
        &[]
    }
}

/// Gives a running `controller` some work, and waits until it is done. Once for each on a cluster.
pub fn see_it_work(cluster: &Cluster, controller: &str) {
    match controller {
        "endpoints" => {
            cluster.create(NODE, node("n1", "a"));
            let shop = cluster.new_namespace("shop");
            shop.create(SERVICE, service("web"));
            shop.create(POD, pod("web-1", "web", "n1", "10.1.0.1"));
            eventually(|| shop.published("web"), ["10.1.0.1"]);
        }
        "apiserver-endpoints" => {
            eventually(
                || cluster.within("default").published("kubernetes"),
                ["198.18.0.1"],
            );
        }
        "servicecidr-bootstrap" => {
            let spec = json!({ "cidr": "10.100.0.0/16", "blockPrefixLength": 24 });
            cluster.create(
                POOL,
                json!({ "metadata": { "name": "more" }, "spec": spec }),
            );
            let reason = || crate::condition(&cluster.get(POOL, "more"), "Ready")["reason"].clone();
            eventually(reason, "BlockAvailable");
        }
        _ => {
            let fleet = cluster.new_namespace("fleet");
            let _provider = Provider::start(cluster, &fleet);
            fleet.create(DEPLOYMENT, provider::deployment("workers", 1));
            wait_until("a Machine", || fleet.is_rolled_out("workers"));
        }
    }
}

/// Starts the four binaries in `folder`, and works them until every metric that they have has a series.
pub fn exercise(cluster: &Cluster, folder: &Path) -> [Controller; 4] {
    let running = CONTROLLERS.map(|name| {
        let binary = folder.join(format!("trimtab-{name}"));
        let flags = match name {
            "machinedeployment" => {
                &["--controllers=machinedeployment,machineset,machine,safeguards"]
            }
            _ => args(name),
        };
        let controller = Controller::start(binary, &cluster.kubeconfig(name), flags);
        see_it_work(cluster, name);
        controller
    });
    let stalls =
        json!({ "metadata": { "annotations": { "trimtab.dev/progress-deadline": "1s" } } });
    let broken = json!({ "infrastructureRef": provider::reference(HOST_TEMPLATE, "broken") });
    cluster.within("fleet").patch(
        DEPLOYMENT,
        "workers",
        merged(stalls, provider::machine_spec(&broken)),
    );
    eventually(
        || running[3].count("trimtab_machinedeployment_rollout_blocked", &[]),
        1,
    );
    let spec = json!({ "selector": { "matchLabels": { "tier": "none" } } });
    cluster.create(
        ROLLOUT_POLICY,
        json!({ "metadata": { "name": "idle" }, "spec": spec }),
    );
    wait_until("the policy's series", || {
        running[3]
            .get("/metrics")
            .1
            .contains("policy_unhealed_machines{")
    });
    // A deployment of its own, since a policy over the stalled one would take its stall over.
    let fleet = cluster.within("fleet");
    let labels = json!({ "tier": "held" });
    let spec = json!({ "selector": { "matchLabels": labels }, "repair": { "maxConcurrent": 1 } });
    cluster.create(
        ROLLOUT_POLICY,
        json!({ "metadata": { "name": "holding" }, "spec": spec }),
    );
    let paused = json!({ "metadata": { "labels": labels }, "spec": { "paused": true } });
    fleet.create(DEPLOYMENT, merged(provider::deployment("held", 1), paused));
    wait_until("the queue's series", || {
        let page = running[3].get("/metrics").1;
        page.contains("policy_queue_place{") && page.contains("policy_repairs{")
    });
    wait_until("the pool's series", || {
        running[2].get("/metrics").1.contains("pool_exhausted{")
    });
    running
}
