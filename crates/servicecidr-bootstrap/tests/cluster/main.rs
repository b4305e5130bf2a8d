//! `trimtab-servicecidr-bootstrap` on real API servers.

mod bootstrap;
mod growth;
mod life_cycle;

use std::process::Command;

use trimtab_lab::{kinds::*, *};

const BINARY: &str = env!("CARGO_BIN_EXE_trimtab-servicecidr-bootstrap");

fn cluster(service_range: &str) -> Cluster {
    let cluster = Cluster::start_with(Options {
        service_range: service_range.into(),
        ..Options::default()
    });
    // The API server creates its own Service after it is ready, and that takes an address that the tests count.
    wait_until("the kubernetes Service", || {
        !cluster
            .within("default")
            .get(SERVICE, "kubernetes")
            .is_null()
    });
    cluster
}

fn trimtab(cluster: &Cluster, args: &[&str]) -> Controller {
    Controller::start(BINARY, &cluster.kubeconfig("trimtab"), args)
}

fn command(cluster: &Cluster, args: &[&str]) -> Output {
    run(Command::new(BINARY)
        .args(args)
        .arg("--kubeconfig")
        .arg(cluster.kubeconfig("person")))
}

fn range(name: &str, cidr: &str) -> Value {
    json!({ "metadata": { "name": name }, "spec": { "cidrs": [cidr] } })
}

/// Creates a Service at a chosen address, as soon as the API server has heard of its range.
fn service_at(cluster: &Cluster, name: &str, ip: &str) {
    let service = merged(
        fixtures::service(name),
        json!({ "spec": { "clusterIP": ip } }),
    );
    wait_until("the address to be accepted", || {
        cluster
            .within("default")
            .try_create(SERVICE, service.clone())
            .is_ok()
    });
}

fn gauge(trimtab: &Controller, name: &str, labels: &[&str]) -> u64 {
    trimtab.count(&format!("trimtab_servicecidr_{name}"), labels)
}
