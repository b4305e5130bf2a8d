//! What a dead Node costs with and without `--node-check`, and what the check itself costs. Runs in a private network.

use std::{
    net::{Ipv4Addr, SocketAddr, TcpListener},
    thread::sleep,
    time::{Duration, Instant},
};

use trimtab_lab::{
    fixtures::*,
    kinds::*,
    network::{configure, host},
    traffic::*,
    *,
};

use crate::{cargo, report::*};

const LOSSY_RUN: Duration = Duration::from_mins(2);
const MANY_NODES: u32 = 5000;
const CPU_WINDOW: Duration = Duration::from_secs(10);

pub fn run(runs: u32) {
    let mut table = Runs::default();
    Fleet::start().measure(runs, &mut table);
    table.print("A Node of five is cut off, under 50 requests a second");
    many_nodes(runs).print(&format!("{MANY_NODES} Nodes"));
}

fn start_cluster() -> Cluster {
    Cluster::start_with(Options {
        addresses: vec![host(1)],
        service_range: SERVICE_RANGE.into(),
        realistic: true,
        ..Options::default()
    })
}

fn trimtab(cluster: &Cluster, flags: &[&str]) -> Controller {
    Controller::start(
        cargo::binary("trimtab-endpoints"),
        &cluster.kubeconfig("trimtab"),
        flags,
    )
}

fn wait_for_answers(trimtab: &Controller, nodes: u64) {
    eventually(
        || trimtab.count("trimtab_endpoints_checked_nodes", &["answering"]),
        nodes,
    );
}

struct Fleet {
    nodes: Vec<Node>,
    address: SocketAddr,
    shop: Client,
    proxy: KubeProxy,
    cluster: Cluster,
}

impl Fleet {
    fn start() -> Self {
        let cluster = start_cluster();
        let proxy = KubeProxy::start(&cluster, &cluster.kubeconfig("kube-proxy"));
        let shop = cluster.new_namespace("shop");
        let ip = text(&shop.create(SERVICE, service("web"))["spec"]["clusterIP"]).parse();
        Self {
            nodes: (1..=5).map(|it| Node::start(&shop, it)).collect(),
            address: SocketAddr::new(ip.expect("a cluster IP"), 80),
            shop,
            proxy,
            cluster,
        }
    }

    fn measure(&self, runs: u32, table: &mut Runs) {
        let _node_controller = self
            .cluster
            .controller_manager("node-lifecycle-controller", &[]);
        let checking = |run: &str| {
            let flags = ["--node-check", "--leader-elect-namespace", run];
            let process = trimtab(&self.cluster, &flags);
            // kube-proxy's own Node sends no heartbeats, so it counts only at first.
            wait_until("the Nodes to answer", || {
                process.count("trimtab_endpoints_checked_nodes", &["answering"]) >= 5
                    && process.count("trimtab_endpoints_checked_nodes", &["unjudged"]) == 0
            });
            process
        };
        for run in 0..runs {
            let ns = self.cluster.new_namespace(&format!("run-{run}"));
            let leader = checking(ns.namespace());
            leader.wait_idle();
            let standby = checking(ns.namespace());
            self.lose_node(0, "Trimtab", table, || ());
            self.lose_node(1, "Trimtab, its leader on that Node", table, || {
                leader.signal(Signal::STOP);
            });
            drop((leader, standby));
            let _stock = self.cluster.controller_manager(ENDPOINT_CONTROLLERS, &[]);
            self.lose_node(2, "Stock", table, || ());
        }

        eprintln!("Measuring with lost packets...");
        let trimtab = checking("shop");
        self.nodes.iter().for_each(|it| it.lose_packets(5));
        sleep(LOSSY_RUN);
        let withdrawals = trimtab.log().matches("is silent").count();
        let row = format!(
            "Trimtab, {} s with 5 % of packets lost",
            LOSSY_RUN.as_secs()
        );
        table.add(&row, "Withdrawals", withdrawals as f64);
    }

    fn lose_node(&self, position: usize, row: &str, table: &mut Runs, also: impl FnOnce()) {
        eprintln!("Measuring {row}...");
        let is_routed = |node: &Node| self.proxy.routes_to(&format!("{}:8080", node.pod_ip));
        wait_until("every Pod to be routed to", || {
            self.nodes.iter().all(is_routed)
        });
        let node = &self.nodes[position];
        let slices = self.shop.watch(SLICE);
        slices.drain().for_each(drop);
        let requests = Requests::start_overlapping(self.address);
        // The phase of the checks is left to chance, and kube-proxy has had its pause between updates.
        sleep(Duration::from_millis(fastrand::u64(2000..4000)));
        node.cut_off();
        also();
        let began = Instant::now();
        let withdrawn = format!("{} unready", node.pod_ip);
        let seen = slices.until(|it| {
            items(&it.object["endpoints"]).any(|it| describe_endpoint(it) == withdrawn)
        });
        wait_until("kube-proxy to follow", || !is_routed(node));
        table.add(row, "Withdrawn after, s", (seen.at - began).as_secs_f64());
        table.add(row, "Requests lost", requests.finish().lost.len() as f64);

        // As its kubelet would.
        node.reconnect();
        node.renew();
        let heartbeat = jiff::Timestamp::now().strftime("%FT%TZ").to_string();
        let ready = json!({ "type": "Ready", "status": "True", "lastHeartbeatTime": heartbeat });
        let status = json!({ "status": { "conditions": [ready] } });
        self.cluster
            .patch(NODE, &format!("{}/status", node.name), status);
        self.shop.set_ready(&format!("web-{}", position + 1), true);
        wait_until("the Pod to come back", || is_routed(node));
    }
}

/// The Nodes are addresses of this machine, so Trimtab's CPU time includes the kernel's work for their side too.
fn many_nodes(runs: u32) -> Runs {
    let cluster = start_cluster();
    configure("ip route add local 198.18.128.0/17 dev lo");
    let _kubelets = TcpListener::bind((Ipv4Addr::UNSPECIFIED, 10250)).expect("a free port");
    let first = Ipv4Addr::new(198, 18, 128, 1).to_bits();
    for number in 0..MANY_NODES {
        let address =
            json!({ "type": "InternalIP", "address": Ipv4Addr::from_bits(first + number) });
        let status = json!({ "status": { "addresses": [address] } });
        cluster.create(NODE, merged(node(&format!("many-{number}"), "a"), status));
    }
    let mut table = Runs::default();
    for _ in 0..runs {
        for (row, checks) in [("Without the check", false), ("With it", true)] {
            let trimtab = trimtab(
                &cluster,
                &["--leader-elect=false", &format!("--node-check={checks}")],
            );
            if checks {
                wait_for_answers(&trimtab, MANY_NODES.into());
            }
            let before = trimtab.cpu_time();
            sleep(CPU_WINDOW);
            let spent = trimtab.cpu_time().saturating_sub(before);
            table.add(row, "Cores", spent.div_duration_f64(CPU_WINDOW));
            table.add(row, "Peak MiB", mebibytes(trimtab.peak_memory()));
        }
    }
    table
}
