//! The time for a dead API server to leave `default/kubernetes`. Runs in a private network.

use std::time::{Duration, Instant};

use trimtab_lab::{fixtures::addresses, kinds::*, network::host, proxy::Balancer, *};

use crate::{cargo, report::*};

const ROUNDS: usize = 5;

#[derive(Clone, Copy)]
enum Fault {
    Killed,
    Frozen,
    HostFrozen,
}

const FAULTS: [(Fault, &str); 3] = [
    (Fault::Killed, "Killed"),
    (Fault::Frozen, "Frozen"),
    (Fault::HostFrozen, "Frozen, with its instance"),
];

pub fn run() {
    let ours = measure(true);
    let theirs = measure(false);
    let seconds = |samples: &[Duration]| {
        format!(
            "{} ({})",
            figure(median(samples).as_secs_f64()),
            figure(percentile(samples, 1.0).as_secs_f64())
        )
    };
    let mut rows = vec![
        [
            "The server is",
            "Trimtab",
            "Upstream's lease",
            "Times sooner",
        ]
        .map(String::from)
        .to_vec(),
    ];
    for (position, ((_, name), ours)) in FAULTS.iter().zip(&ours).enumerate() {
        let theirs = &theirs[position.min(theirs.len() - 1)];
        rows.push(vec![
            (*name).to_owned(),
            seconds(ours),
            seconds(theirs),
            figure(median(theirs).div_duration_f64(median(ours))),
        ]);
    }
    table(
        &format!(
            "API server endpoints: seconds until one of three servers leaves, median (worst) of {ROUNDS}"
        ),
        &rows,
    );
}

/// The victim is the server behind the load balancer, so every instance loses its connection too.
fn measure(trimtab: bool) -> Vec<Vec<Duration>> {
    eprintln!(
        "Measuring {}...",
        if trimtab { "Trimtab" } else { "upstream" }
    );
    let flags = vec![format!(
        "--endpoint-reconciler-type={}",
        if trimtab { "none" } else { "lease" }
    )];
    let mut cluster = Cluster::start_with(Options {
        addresses: (1..=3).map(host).collect(),
        flags,
        realistic: true,
        ..Options::default()
    });
    let balancer = Balancer::start(
        host(100),
        &cluster
            .servers
            .iter()
            .map(|server| server.address)
            .collect::<Vec<_>>(),
    );
    let servers = [balancer.url()]
        .into_iter()
        .chain(cluster.servers.iter().map(ApiServer::url))
        .collect::<Vec<_>>()
        .join(",");
    let mut round = |fault: Fault| {
        // New instances each time: old ones would damp a server that keeps dying.
        let start = |number| {
            let args = [
                "--advertise-address",
                &host(number).to_string(),
                "--api-server",
                &servers,
            ];
            Controller::start(
                cargo::binary("trimtab-apiserver-endpoints"),
                &cluster.kubeconfig("trimtab"),
                &args,
            )
        };
        let instances: Vec<_> = if trimtab {
            (1..=3).map(start).collect()
        } else {
            Vec::new()
        };
        let watch = cluster.servers[2].client.within("default").watch(ENDPOINTS);
        watch.until(|seen| addresses(&seen.object).len() == 3);
        // Both work in rounds, so strike at any point of one.
        std::thread::sleep(Duration::from_millis(
            2000 + fastrand::u64(..if trimtab { 1000 } else { 10_000 }),
        ));
        if let (Fault::HostFrozen, Some(own)) = (fault, instances.first()) {
            own.signal(Signal::STOP);
        }
        let victim = &cluster.servers[0].process;
        victim.signal(if matches!(fault, Fault::Killed) {
            Signal::KILL
        } else {
            Signal::STOP
        });
        let struck = Instant::now();
        let delay = watch.until(|seen| addresses(&seen.object).len() == 2).at - struck;
        victim.signal(Signal::CONT);
        for instance in &instances {
            instance.signal(Signal::CONT);
            instance.terminate();
        }
        if matches!(fault, Fault::Killed) {
            cluster.restart_server(0, &[]);
        }
        delay
    };
    // Upstream's reconciler is inside the server, so the last two faults are one for it.
    FAULTS[..if trimtab { 3 } else { 2 }]
        .iter()
        .map(|(fault, _)| (0..ROUNDS).map(|_| round(*fault)).collect())
        .collect()
}
