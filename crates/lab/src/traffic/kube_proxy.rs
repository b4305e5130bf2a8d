//! kube-proxy, whose nftables rules stay inside the private network.

use std::{env, path::Path, process::Command};

use serde_json::json;

use crate::{
    Child, Client, fixtures,
    kinds::NODE,
    merged,
    network::{configure, host},
    run, tools,
};

/// The range that a cluster needs for its Services to be reachable.
pub const SERVICE_RANGE: &str = "198.19.0.0/16";
/// The address of `default/kubernetes` in that range.
pub const KUBERNETES_IP: &str = "198.19.0.1";

/// A running kube-proxy, on the Node `n1`.
pub struct KubeProxy(Child);

impl KubeProxy {
    /// Creates the Node, and waits for the first rules.
    pub fn start(client: &Client, kubeconfig: &Path) -> Self {
        configure(&format!(
            "ip route add {SERVICE_RANGE} dev lo src {}",
            host(1)
        ));
        let addresses =
            json!({ "status": { "addresses": [{ "type": "InternalIP", "address": host(1) }] } });
        client.create(NODE, merged(fixtures::node("n1", "a"), addresses));
        let mut command = Command::new(tools::find("kube-proxy"));
        command
            .env("PATH", path())
            .arg("--kubeconfig")
            .arg(kubeconfig);
        command.args(["--proxy-mode=nftables", "--hostname-override=n1"]);
        // With any of these above zero it would change settings of the whole machine.
        command.args([
            "--conntrack-max-per-core=0",
            "--conntrack-min=0",
            "--conntrack-tcp-timeout-established=0",
            "--conntrack-tcp-timeout-close-wait=0",
            "--oom-score-adj=0",
        ]);
        let proxy = Self(Child::spawn(&mut command));
        proxy.0.wait_until("write its rules", || {
            rules().contains("table ip kube-proxy")
        });
        proxy
    }

    /// Whether some Service leads to `backend`, given as `IP:PORT`.
    pub fn routes_to(&self, backend: &str) -> bool {
        assert!(self.0.exit_status().is_none(), "kube-proxy has ended");
        let rules = rules();
        // 1.36 puts the backends in a map, whose values nft prints as `IP . PORT`.
        rules.contains(backend) || rules.contains(&backend.replace(':', " . "))
    }
}

fn path() -> String {
    format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_default())
}

fn rules() -> String {
    run(Command::new("nft")
        .env("PATH", path())
        .args(["list", "ruleset"]))
    .succeeded()
}
