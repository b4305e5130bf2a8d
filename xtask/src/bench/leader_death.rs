//! What the death of an endpoints controller's leader costs, and how long the way back takes without one. Runs in a
//! private network.

use std::{
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use trimtab_lab::{fixtures::*, kinds::*, network::host, traffic::*, *};

use crate::{cargo, report::*};

const REPLICAS: usize = 3;
/// Both renew this often by default.
const RENEWAL_PERIOD: Duration = Duration::from_secs(2);
const ADOPTED: usize = 200;

pub fn run(runs: u32) {
    let cluster = Cluster::start_with(Options {
        addresses: vec![host(1)],
        service_range: SERVICE_RANGE.into(),
        realistic: true,
        ..Options::default()
    });
    let proxy = KubeProxy::start(&cluster, &cluster.kubeconfig("kube-proxy"));
    let mut table = Runs::default();
    for run in 0..runs {
        // The runs are spread over the time between two renewals. The first is the worst.
        let after_renewal = RENEWAL_PERIOD * run / runs;
        for (how, signal) in [("killed", Signal::KILL), ("frozen", Signal::STOP)] {
            for (contender, lease) in [
                ("Trimtab", "trimtab-endpoints"),
                ("Stock", "kube-controller-manager"),
            ] {
                eprintln!("Measuring {contender}, {how}...");
                let ns = cluster.new_namespace(&format!("{lease}-{how}-{run}"));
                let measure = |leader: &Child| {
                    lose_leader(&ns, &proxy, lease, after_renewal, || leader.signal(signal))
                };
                let (delay, lost) = if contender == "Trimtab" {
                    let leader = trimtab(&cluster, &ns, &[]);
                    leader.wait_idle();
                    let _standby = trimtab(&cluster, &ns, &[]);
                    measure(&leader)
                } else {
                    let leader = stock(&cluster, &ns, "acquired lease");
                    let _standby = stock(&cluster, &ns, "acquire leader lease");
                    measure(&leader)
                };
                table.add(contender, &format!("Delay, {how}, s"), delay.as_secs_f64());
                table.add(contender, &format!("Requests lost, {how}"), lost as f64);
            }
        }
    }
    table.print("A Pod is replaced as the leader dies, under 50 requests a second");
    drop(proxy);
    let mut table = Runs::default();
    for run in 0..runs {
        let took = release_all(&cluster, &cluster.new_namespace(&format!("release-{run}")));
        table.add(
            &format!("{ADOPTED} Services"),
            "Seconds",
            took.as_secs_f64(),
        );
    }
    table.print("`release --all` with Trimtab dead, beside stock kube-controller-manager");
}

fn trimtab(cluster: &Cluster, ns: &Client, flags: &[&str]) -> Controller {
    let flags = [flags, &["--leader-elect-namespace", ns.namespace()]].concat();
    Controller::start(
        cargo::binary("trimtab-endpoints"),
        &cluster.kubeconfig("trimtab"),
        &flags,
    )
}

fn stock(cluster: &Cluster, ns: &Client, logs: &str) -> Child {
    let flags = [
        "--leader-elect=true",
        "--leader-elect-resource-namespace",
        ns.namespace(),
    ];
    let process = cluster.controller_manager(ENDPOINT_CONTROLLERS, &flags);
    process.wait_for_log(logs);
    process
}

/// Returns how long the replacement of a Pod went unpublished, and how many requests were lost.
fn lose_leader(
    ns: &Client,
    proxy: &KubeProxy,
    lease: &str,
    after_renewal: Duration,
    end_leader: impl FnOnce(),
) -> (Duration, usize) {
    ns.create(SERVICE, service("web"));
    let mut web = Deployment::with_replicas(ns, proxy, REPLICAS);
    wait_until("every Pod to be routed to", || web.is_routed());
    let requests = Requests::start(web.address());
    let slices = ns.watch(SLICE);
    let renewals = ns.watch(LEASE);
    renewals.until(|it| it.change == "MODIFIED" && name(&it.object) == lease);
    sleep(after_renewal);
    end_leader();
    let began = Instant::now();
    web.replace_one_at_once();
    slices.until(|it| {
        let pods: Vec<_> = items(&it.object["endpoints"])
            .map(|it| text(&it["targetRef"]["name"]))
            .collect();
        pods.len() == REPLICAS && !pods.contains(&"web-1") && it.change == "MODIFIED"
    });
    let delay = began.elapsed();
    wait_until("the stopped Pod to be withdrawn", || web.is_routed());
    let lost = requests.finish().lost.len();
    ns.delete(SERVICE, "web");
    (delay, lost)
}

fn release_all(cluster: &Cluster, ns: &Client) -> Duration {
    let stock = cluster.controller_manager(ENDPOINT_CONTROLLERS, &[]);
    let controller = trimtab(cluster, ns, &["--services=annotated"]);
    ns.create(POD, pod("web-1", "web", "n1", "10.1.0.1"));
    let adopted = json!({ "metadata": { "annotations": { "trimtab.dev/selector": "app=web" } }, "spec": { "clusterIP": "None", "ipFamilyPolicy": "SingleStack" } });
    let names: Vec<_> = (0..ADOPTED).map(|number| format!("web-{number}")).collect();
    for name in &names {
        ns.create(SERVICE, merged(bare_service(name), adopted.clone()));
    }
    eventually(
        || [SLICE, ENDPOINTS].map(|kind| ns.list(kind).len()),
        [ADOPTED; 2],
    );
    controller.kill();
    let mut release = Command::new(cargo::binary("trimtab-endpoints"));
    release.args(["release", "--all", "-n", ns.namespace(), "--kubeconfig"]);
    let began = Instant::now();
    trimtab_lab::run(release.arg(cluster.kubeconfig("person"))).succeeded();
    let took = began.elapsed();
    drop(stock);
    for kind in [SERVICE, ENDPOINTS] {
        names.iter().for_each(|name| ns.delete(kind, name));
    }
    took
}
