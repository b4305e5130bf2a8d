//! Requests through the real kube-proxy, while Pods that stop at once are rolled. Runs in a private network.

use std::{
    thread::{scope, sleep},
    time::Duration,
};

use trimtab_lab::{fixtures::*, kinds::*, traffic::*, *};

use super::{population::Population, stage::*};
use crate::report::*;

const REPLICAS: usize = 10;
const BETWEEN_PODS: Duration = Duration::from_millis(1700);
/// Other Services' changes last as long as the rollout does.
const SECONDS: u32 = 17;

pub fn run(runs: u32) -> anyhow::Result<()> {
    let mut stage = Stage::new(Population::typical(3000))?;
    hide_services_from_kube_proxy(&stage);
    let proxy = KubeProxy::start(&stage.cluster, &stage.cluster.kubeconfig("kube-proxy"));
    let mut table = Runs::default();
    for run in 0..runs {
        for (rate, column) in [
            (0, "Nothing else changes".into()),
            (
                CHANGES_PER_SECOND,
                format!("{CHANGES_PER_SECOND} other changes a second"),
            ),
        ] {
            let [ours, stock] = [Contender::Trimtab, Contender::Stock].map(|contender| {
                eprintln!("Measuring {}...", contender.name());
                let ns = stage
                    .cluster
                    .new_namespace(&format!("roll-{run}-{rate}-{}", contender as u8));
                let _controller = stage.start(contender);
                let tally = roll(&mut stage, &ns, &proxy, rate);
                let lost = tally.lost.len() as f64;
                table.add(contender.name(), &column, lost);
                lost
            });
            if stock > 0.0 {
                table.add("Trimtab / stock", &column, ours / stock);
            }
        }
    }
    table.print(&format!(
        "Requests lost, of 50 a second, as {REPLICAS} Pods are replaced"
    ));
    Ok(())
}

/// Their rules would be one transaction, larger than nftables takes in a user namespace. They still load the controller.
fn hide_services_from_kube_proxy(stage: &Stage) {
    let team = stage.cluster.within(&stage.population.namespace(0));
    let labels = json!({ "service.kubernetes.io/service-proxy-name": "none" });
    for service in team.list(SERVICE) {
        team.patch(
            SERVICE,
            name(&service),
            json!({ "metadata": { "labels": labels } }),
        );
    }
}

fn roll(stage: &mut Stage, ns: &Client, proxy: &KubeProxy, rate: u32) -> Tally {
    ns.create(SERVICE, service("web"));
    let mut web = Deployment::with_replicas(ns, proxy, REPLICAS);
    wait_until("every Pod to be routed to", || web.is_routed());
    let others = stage.pick((rate * SECONDS) as usize);
    let requests = Requests::start(web.address());
    scope(|scope| {
        scope.spawn(|| stage.churn(others, rate, Stage::flip));
        for _ in 0..REPLICAS {
            web.replace_one_at_once();
            sleep(BETWEEN_PODS);
        }
    });
    wait_until("the stopped Pods to be withdrawn", || web.is_routed());
    let tally = requests.finish();
    ns.delete(SERVICE, "web");
    tally
}
