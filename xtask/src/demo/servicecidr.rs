//! A Service range that grows.

use std::{process::Command, time::Instant};

use trimtab_lab::{kinds::*, *};

use crate::cargo;

/// Room for 14 Services.
pub const TINY_RANGE: &str = "10.96.0.0/28";
const NAME: &str = "trimtab-servicecidr-bootstrap";

pub fn show(cluster: &Cluster) -> Controller {
    cluster.install_crds("crds");
    let controller = super::start(
        cluster,
        NAME,
        "a range of 14 addresses takes 30 Services, as a pool adds a block at 70% full",
        &["--service-cluster-ip-range", TINY_RANGE],
    );
    let spec = json!({ "cidr": "10.100.0.0/16", "blockPrefixLength": 28, "growAtPercent": 70 });
    cluster.create(
        POOL,
        json!({ "metadata": { "name": "more" }, "spec": spec }),
    );
    wait_until("the pool", || {
        condition(&cluster.get(POOL, "more"), "Ready")["status"] == "True"
    });
    let many = cluster.new_namespace("many");
    let ranges = cluster.watch(SERVICE_CIDR);
    let mut used = cluster.list(IP_ADDRESS).len();
    let mut size = 14;
    while used < 30 {
        let asked = Instant::now();
        many.create(SERVICE, fixtures::service(&format!("service-{used}")));
        used += 1;
        if used * 100 >= size * 70 {
            let block =
                ranges.until(|seen| seen.change == "ADDED" && name(&seen.object) != "kubernetes");
            let result = format!("{} is added", text(&block.object["spec"]["cidrs"][0]));
            super::say(
                &format!("a Service takes address {used} of {size}"),
                block.at.saturating_duration_since(asked),
                &result,
            );
            size += 14;
        }
    }
    let status = run(Command::new(cargo::binary(NAME))
        .arg("status")
        .arg("--kubeconfig")
        .arg(cluster.kubeconfig("you")))
    .succeeded();
    println!();
    status
        .lines()
        .for_each(|line| println!("{}", format!("  {line}").trim_end()));
    controller
}
