//! `trimtab-apiserver-endpoints` on real API servers, each test in a private network.

mod authentication;
mod failover;
mod flags;
mod lease;
mod master_count;
mod migration;
mod objects;
mod static_mode;

use std::{net::IpAddr, process::Command};

use trimtab_lab::{
    fixtures::addresses,
    kinds::*,
    network::{host, in_private_network},
    proxy::{Balancer, Link},
    *,
};

const BINARY: &str = env!("CARGO_BIN_EXE_trimtab-apiserver-endpoints");

/// API servers at 198.18.0.1 and on, on one etcd, behind a load balancer.
struct Site {
    cluster: Cluster,
    balancer: Balancer,
}

impl Site {
    fn start(servers: u8, flags: &[&str]) -> Self {
        let addresses = (1..=servers).map(host).collect();
        let flags = flags.iter().map(ToString::to_string).collect();
        let cluster = Cluster::start_with(Options {
            addresses,
            flags,
            service_range: format!("{},fd00:96::/108", traffic::SERVICE_RANGE),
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
        Self { cluster, balancer }
    }

    /// An instance that knows the load balancer and then each server.
    fn spawn(&self, args: &[&str]) -> Controller {
        let servers: Vec<_> = [self.balancer.url()]
            .into_iter()
            .chain(self.cluster.servers.iter().map(ApiServer::url))
            .collect();
        let trimtab = Controller::spawn(
            BINARY,
            &self.cluster.kubeconfig("trimtab"),
            &[args, &["--api-server", &servers.join(",")]].concat(),
        );
        trimtab.wait_ready();
        trimtab
    }

    /// The instance beside the server at host `number`.
    fn beside(&self, number: u8, args: &[&str]) -> Controller {
        self.spawn(&[args, &["--advertise-address", &host(number).to_string()]].concat())
    }

    /// A client in `default`, by way of the server at host `number`.
    fn via(&self, number: usize) -> Client {
        self.cluster.servers[number - 1].client.within("default")
    }

    fn server(&self, number: usize) -> &Child {
        &self.cluster.servers[number - 1].process
    }

    /// Writes to the three objects that have taken effect.
    fn writes(&self) -> usize {
        self.cluster
            .writes("trimtab")
            .iter()
            .filter(|write| write.code < 300)
            .count()
    }

    /// Checks that while `instance` makes `checks` more checks, 2.5 a second for each server, nothing is written.
    #[track_caller]
    fn assert_still(&self, instance: &Controller, checks: u64) {
        let before = self.writes();
        await_checks(instance, checks);
        assert_eq!(
            self.writes(),
            before,
            "{:?}",
            self.cluster.writes("trimtab")
        );
    }
}

fn await_checks(instance: &Controller, more: u64) {
    let made = || instance.count("trimtab_apiserver_endpoints_checks_total", &[]);
    let goal = made() + more;
    wait_until("more checks", || made() >= goal);
}

fn gauge(instance: &Controller, name: &str) -> u64 {
    instance.count(&format!("trimtab_apiserver_endpoints_{name}"), &[])
}

/// Waits until both objects list exactly these hosts.
#[track_caller]
fn await_hosts(client: &Client, hosts: &[u8]) {
    let expected: Vec<_> = hosts
        .iter()
        .map(|&number| host(number).to_string())
        .collect();
    eventually(
        || [client.listed("kubernetes"), client.published("kubernetes")],
        [expected.clone(), expected],
    );
}

fn subsets(hosts: &[u8], port: u16) -> Value {
    let addresses: Vec<_> = hosts
        .iter()
        .map(|&number| json!({ "ip": host(number) }))
        .collect();
    json!({ "subsets": [{ "addresses": addresses, "ports": [{ "name": "https", "port": port }] }] })
}

/// Makes `ip` a further address of the API server at host `number`, as a load balancer would.
fn alias(site: &Site, ip: IpAddr, number: usize) -> Balancer {
    Balancer::start_at(
        (ip, 6443).into(),
        &[site.cluster.servers[number - 1].address],
    )
}
