//! Lost Nodes, as the real Node controller reports them.

use std::{
    collections::BTreeSet,
    sync::{Arc, Weak},
    time::Duration,
};

use super::*;

/// Four Nodes with a Pod each, whose kubelets can be cut off.
struct Fleet {
    cluster: Cluster,
    shop: Client,
    reporting: Arc<Mutex<BTreeSet<u8>>>,
    _node_controller: Child,
}

impl Fleet {
    fn start() -> Self {
        let cluster = Cluster::start();
        cluster.install_crds(POLICY_CRD);
        let shop = cluster.new_namespace("shop");
        shop.create(SERVICE, service("web"));
        let leases = cluster.within("kube-node-lease");
        for number in 1..=4 {
            let name = format!("n{number}");
            cluster.create(NODE, node(&name, "a"));
            wait_until("the Nodes' namespace", || {
                leases.try_create(LEASE, lease(&name, &name)).is_ok()
            });
            shop.create(
                POD,
                pod_with_sidecar(
                    &format!("web-{number}"),
                    "web",
                    &name,
                    &format!("10.1.0.{number}"),
                ),
            );
        }
        let reporting = Arc::new(Mutex::new((1..=4).collect()));
        let weak = Arc::downgrade(&reporting);
        std::thread::spawn(move || send_heartbeats(&leases, &weak));
        let flags = [
            "--node-monitor-period=500ms",
            "--node-monitor-grace-period=8s",
        ];
        Self {
            _node_controller: cluster.controller_manager("node-lifecycle-controller", &flags),
            cluster,
            shop,
            reporting,
        }
    }

    fn trimtab(&self, args: &[&str]) -> Controller {
        Controller::start(
            BINARY,
            &self.cluster.kubeconfig("trimtab"),
            &[args, &["--leader-elect=false"]].concat(),
        )
    }

    /// Returns when the Node controller has marked the Nodes and their Pods.
    fn cut_off(&self, numbers: &[u8]) {
        self.reporting.lock().retain(|it| !numbers.contains(it));
        for number in numbers {
            let ready = |object: Value| condition(&object, "Ready")["status"].clone();
            eventually(
                || ready(self.cluster.get(NODE, &format!("n{number}"))),
                "Unknown",
            );
            eventually(
                || ready(self.shop.get(POD, &format!("web-{number}"))),
                "False",
            );
        }
    }

    fn reconnect(&self, number: u8) {
        self.reporting.lock().insert(number);
        // Without a new heartbeat, the Node controller could mark it again before its Lease is renewed.
        let heartbeat = jiff::Timestamp::now().strftime("%FT%TZ").to_string();
        let ready = json!({ "type": "Ready", "status": "True", "lastHeartbeatTime": heartbeat });
        let status = json!({ "status": { "conditions": [ready] } });
        self.cluster
            .patch(NODE, &format!("n{number}/status"), status);
    }

    /// Waits until the Service's slices and its Endpoints have exactly these Pods ready.
    #[track_caller]
    fn serves(&self, service: &str, numbers: &[u8]) {
        let number = |line: &String| line.strip_prefix("10.1.0.")?.parse::<u8>().ok();
        let ready = |lines: Vec<String>| lines.iter().filter_map(number).collect::<Vec<_>>();
        eventually(
            || [self.shop.published(service), self.shop.listed(service)].map(ready),
            [numbers; 2],
        );
    }
}

fn send_heartbeats(leases: &Client, reporting: &Weak<Mutex<BTreeSet<u8>>>) {
    while let Some(nodes) = reporting.upgrade().map(|it| it.lock().clone()) {
        for name in nodes.iter().map(|number| format!("n{number}")) {
            drop(leases.try_patch(LEASE, &name, lease(&name, &name)));
        }
        std::thread::sleep(Duration::from_millis(500));
    }
}

fn holds(trimtab: &Controller) -> bool {
    trimtab.count("trimtab_endpoints_node_outage_guard", &[]) == 1
}

#[test]
fn the_guard_keeps_pods_through_a_large_outage_only() {
    let fleet = Fleet::start();
    let shop = &fleet.shop;
    let guarded = ["--node-outage-guard=50%"];
    let trimtab = Controller::start(BINARY, &fleet.cluster.kubeconfig("trimtab"), &guarded);
    shop.patch(POD, "web-4/status", containers(false, true));
    fleet.serves("web", &[1, 2, 3]);

    fleet.cut_off(&[1]);
    fleet.serves("web", &[2, 3]);
    assert!(!holds(&trimtab));

    fleet.cut_off(&[2, 3, 4]);
    fleet.serves("web", &[1, 2, 3]);
    assert!(holds(&trimtab));
    let explanation = command(
        &fleet.cluster.kubeconfig("person"),
        &["explain", "shop/web"],
    )
    .succeeded();
    assert!(
        explanation.contains("not ready, but the Node outage guard keeps it"),
        "{explanation}"
    );
    shop.delete_with_grace(POD, "web-3", 3600);
    fleet.serves("web", &[1, 2]);

    // The outage began before these processes did.
    trimtab.kill();
    let impatient = fleet.trimtab(&[guarded[0], "--node-outage-timeout=1s"]);
    fleet.serves("web", &[]);
    impatient.wait_for_log("--node-outage-timeout has passed");
    impatient.kill();
    let trimtab = fleet.trimtab(&guarded);
    fleet.serves("web", &[1, 2]);

    // The Node is back before its kubelet has marked its Pod ready.
    fleet.reconnect(1);
    fleet.reconnect(4);
    fleet.serves("web", &[1]);
    assert!(!holds(&trimtab));
    fleet.serves("web", &[]);
    shop.patch(POD, "web-1/status", containers(true, true));
    fleet.serves("web", &[1]);
}

#[test]
fn ready_containers_keeps_no_pod_of_a_lost_node() {
    let fleet = Fleet::start();
    let shop = &fleet.shop;
    let trimtab = fleet.trimtab(&[]);
    shop.create(SERVICE, bare_service("db"));
    let rules =
        json!({ "selector": { "matchLabels": { "app": "web" } }, "readyContainers": ["db"] });
    shop.create(ENDPOINT_POLICY, pod_policy("db", rules));
    shop.patch(POD, "web-2/status", containers(true, false));
    fleet.serves("web", &[1, 3, 4]);
    fleet.serves("db", &[1, 2, 3, 4]);

    // The second Pod is unready already, so the Node controller leaves it as it is.
    fleet.cut_off(&[1, 2, 3]);
    fleet.serves("db", &[4]);
    fleet.serves("web", &[4]);
    trimtab.kill();
    let _guarded = fleet.trimtab(&["--node-outage-guard=50"]);
    fleet.serves("db", &[1, 2, 3, 4]);
    fleet.serves("web", &[1, 3, 4]);
}
