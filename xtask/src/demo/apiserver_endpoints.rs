//! An API server that dies, and leaves the list. Runs in a private network.

use std::time::Instant;

use trimtab_lab::{fixtures::addresses, kinds::*, network::host, *};

use crate::cargo;

const NAME: &str = "trimtab-apiserver-endpoints";

pub fn show() {
    println!("\n== {NAME}: default/kubernetes lists the API servers that answer\n");
    let cluster = Cluster::start_with(Options {
        addresses: (1..=3).map(host).collect(),
        ..Options::default()
    });
    let watch = cluster.within("default").watch(ENDPOINTS);
    let scene = |action: &str, since: Instant, listed: usize| {
        let seen = watch.until(|seen| addresses(&seen.object).len() == listed);
        super::say(
            action,
            seen.at.saturating_duration_since(since),
            &addresses(&seen.object).join(", "),
        );
    };
    let kubeconfig = cluster.kubeconfig(NAME);
    let started = Instant::now();
    let _instances = [1, 2, 3].map(|number| {
        Controller::spawn(
            cargo::binary(NAME),
            &kubeconfig,
            &["--advertise-address", &host(number).to_string()],
        )
    });
    scene("an instance starts beside each", started, 3);
    for (action, server, signal, listed) in [
        ("the third freezes", 2, Signal::STOP, 2),
        ("it wakes", 2, Signal::CONT, 3),
        ("the second is killed", 1, Signal::KILL, 2),
    ] {
        cluster.servers[server].process.signal(signal);
        scene(action, Instant::now(), listed);
    }
}
