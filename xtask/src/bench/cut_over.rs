//! What requests through the real kube-proxy see of a cut-over, and of a killed API server. Runs in a private network.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use trimtab_lab::{fixtures::*, kinds::*, network::host, traffic::*, *};

use crate::{cargo, report::*};

const ROUNDS: usize = 5;

pub fn run() {
    let mut cluster = Cluster::start_with(Options {
        addresses: (1..=3).map(host).collect(),
        service_range: SERVICE_RANGE.into(),
        realistic: true,
        ..Options::default()
    });
    // The third server is never the victim.
    let user = cluster.credentials("kube-proxy", Some("system:masters"));
    let proxy = KubeProxy::start(
        &cluster,
        &cluster.write_kubeconfig(&cluster.servers[2].url(), &user),
    );
    let stops: Vec<_> = (0..ROUNDS)
        .map(|round| stop_upstream(&cluster, &proxy, round))
        .collect();
    let kills: Vec<_> = (0..ROUNDS)
        .map(|_| kill_server(&mut cluster, &proxy))
        .collect();
    let row = |name: &str, rounds: &[Round]| {
        let times: Vec<_> = rounds.iter().map(|it| it.time).collect();
        let seconds = |share| figure(percentile(&times, share).as_secs_f64());
        let lost: usize = rounds.iter().map(|it| it.tally.lost.len()).sum();
        let sent: usize = rounds.iter().map(|it| it.tally.sent).sum();
        vec![
            name.to_owned(),
            seconds(0.5),
            seconds(1.0),
            format!("{lost} of {sent}"),
        ]
    };
    let header = ["", "Median, s", "Worst, s", "Requests lost"]
        .map(String::from)
        .to_vec();
    let rows = [
        header,
        row("KCM stops: until the next change is published", &stops),
        row(
            "An API server is killed: until the last failed request",
            &kills,
        ),
    ];
    table(&format!("Through kube-proxy, {ROUNDS} rounds"), &rows);
}

struct Round {
    time: Duration,
    tally: Tally,
}

fn stop_upstream(cluster: &Cluster, proxy: &KubeProxy, round: usize) -> Round {
    let ns = cluster.new_namespace(&format!("round-{round}"));
    let kcm = cluster.controller_manager(ENDPOINT_CONTROLLERS, &[]);
    let binary = cargo::binary("trimtab-endpoints");
    let trimtab = Controller::start(
        binary,
        &cluster.kubeconfig("trimtab"),
        &["--leader-elect=false"],
    );
    // Trimtab learns of upstream from a write that it did not get to first.
    trimtab.signal(Signal::STOP);
    ns.create(SERVICE, service("web"));
    let mut web = Deployment::start(&ns, proxy);
    web.grace = Duration::from_secs(2);
    let requests = Requests::start(web.address());
    eventually(|| ns.published("web").len(), 2);
    trimtab.signal(Signal::CONT);
    trimtab.wait_for_log("Add -endpointslice-controller");
    kcm.kill();

    let watch = ns.watch(SLICE);
    watch.until(|_| true);
    ns.set_ready("web-1", false);
    let changed = Instant::now();
    let time = watch.until(|seen| seen.change == "MODIFIED").at - changed;
    web.roll();
    let tally = requests.finish();
    ns.delete(SERVICE, "web");
    Round { time, tally }
}

/// Each instance is told only of the server beside it, as with the chart's defaults.
fn kill_server(cluster: &mut Cluster, proxy: &KubeProxy) -> Round {
    let start = |server: &ApiServer| {
        let args = [
            "--advertise-address",
            &server.address.ip().to_string(),
            "--api-server",
            &server.url(),
        ];
        Controller::start(
            cargo::binary("trimtab-apiserver-endpoints"),
            &cluster.kubeconfig("trimtab"),
            &args,
        )
    };
    let instances: Vec<_> = cluster.servers.iter().map(start).collect();
    let victim = cluster.servers[0].address.to_string();
    wait_until("every server to be routed to", || {
        cluster
            .servers
            .iter()
            .all(|it| proxy.routes_to(&it.address.to_string()))
    });
    let service = SocketAddr::new(KUBERNETES_IP.parse().expect("an address"), 443);
    let requests = Requests::start(service);
    // The checks go in rounds, so strike at any point of one.
    std::thread::sleep(Duration::from_millis(3000 + fastrand::u64(..1000)));
    cluster.servers[0].process.signal(Signal::KILL);
    let struck = Instant::now();
    wait_until("the server to leave", || !proxy.routes_to(&victim));
    let tally = requests.finish();
    let time = tally
        .lost
        .last()
        .map_or(Duration::ZERO, |(at, _)| *at - struck);
    instances
        .iter()
        .for_each(|instance| _ = instance.terminate());
    cluster.restart_server(0, &[]);
    Round { time, tally }
}
