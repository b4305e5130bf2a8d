//! From the last release to this one, under traffic, with a policy of each kind in force and a change held.

use std::net::SocketAddr;

use trimtab_lab::{kinds::*, provider::Provider, traffic::Requests, *};

use crate::{CHARTS, assert_runs_this_version, registry, site::Site};

/// `web` is the address of `shop/web`.
pub fn from_the_release(site: &Site, web: SocketAddr) {
    let cluster = &site.cluster;
    for chart in CHARTS {
        let values: &[&str] = match chart {
            "endpoints" => &["--set=crds.install=true,mode=annotated"],
            "servicecidr-bootstrap" => &["--set=crds.install=true"],
            "machinedeployment" => &["--set=crds.install=true,allControllers=true"],
            _ => &[],
        };
        site.deploy_released(chart, values);
    }
    provider::install_provider(cluster);
    let shop = cluster.within("shop");
    let one = route_to_one_pod(&shop);
    let chosen = shop.published("one");
    let fleet = cluster.new_namespace("fleet");
    let _provider = Provider::start(cluster, &fleet);
    hold_a_change(cluster, &fleet);
    suite::see_it_work(cluster, "servicecidr-bootstrap");
    let machines = || {
        fleet
            .list(MACHINE)
            .iter()
            .map(|it| name(it).to_owned())
            .collect::<Vec<_>>()
    };
    let before = machines();
    let requests = [web, one].map(Requests::start);

    let upgrade = ["--reuse-values", "--set=image.tag="];
    let refusal = site.try_deploy("endpoints", &registry::chart("endpoints"), &upgrade);
    assert!(
        refusal.code != 0 && refusal.stderr.contains("kubectl apply -f crds/"),
        "{refusal:?}"
    );
    // The changelog's steps.
    cluster
        .kubectl(&["apply", "-f", "crds/", "-f", "crds/cluster-api/"])
        .succeeded();
    for chart in CHARTS {
        site.deploy(chart, &upgrade);
        assert_runs_this_version(site, chart);
    }
    for awaited in [
        "--for=jsonpath={.status.admissionChecked}",
        "--for=condition=Ready",
    ] {
        cluster
            .kubectl(&["wait", awaited, "rolloutpolicy", "--all", "--timeout=3m"])
            .succeeded();
    }
    wait_until("the new release to name the Pod", || {
        shop.get(ENDPOINT_POLICY, "one")["status"]["activePod"].is_string()
    });
    wait_until("the old release's pause to be lifted", || {
        fleet.get(DEPLOYMENT, "workers")["spec"]["paused"] != true
    });
    assert!(
        site.plugin(&["rollout", "status", "-A"])
            .contains("AwaitingApproval")
    );
    assert_eq!(
        (shop.published("one"), machines()),
        (chosen, before.clone())
    );
    assert_eq!(fleet.list(SET).len(), 1);
    requests.into_iter().for_each(Requests::assert_none_lost);
    assert_eq!(
        site.plugin(&["status"]).matches("== ").count(),
        CHARTS.len()
    );

    site.plugin(&["rollout", "approve", "fleet/workers"]);
    wait_until("the approved change to roll", || machines() != before);
    shop.delete(ENDPOINT_POLICY, "one");
    shop.delete(SERVICE, "one");
    // The Node's cores are needed for what follows.
    site.uninstall("machinedeployment");
}

fn route_to_one_pod(shop: &Client) -> SocketAddr {
    let service = shop.create(SERVICE, fixtures::bare_service("one"));
    let rules = json!({ "selector": { "matchLabels": { "app": "web" } }, "maxActive": 1 });
    shop.create(ENDPOINT_POLICY, fixtures::pod_policy("one", rules));
    eventually(
        || condition(&shop.get(ENDPOINT_POLICY, "one"), "Ready")["status"].clone(),
        "True",
    );
    SocketAddr::new(text(&service["spec"]["clusterIP"]).parse().unwrap(), 80)
}

fn hold_a_change(cluster: &Cluster, fleet: &Client) {
    let labels = json!({ "tier": "workers" });
    let workers = merged(
        provider::deployment("workers", 1),
        json!({ "metadata": { "labels": labels } }),
    );
    fleet.create(DEPLOYMENT, workers);
    wait_until("a Machine", || fleet.is_rolled_out("workers"));
    let spec = json!({ "selector": { "matchLabels": labels }, "approval": "Manual" });
    cluster.create(
        ROLLOUT_POLICY,
        json!({ "metadata": { "name": "workers" }, "spec": spec }),
    );
    let policy = || cluster.get(ROLLOUT_POLICY, "workers");
    eventually(|| condition(&policy(), "Ready")["status"].clone(), "True");
    let larger =
        json!({ "infrastructureRef": provider::reference(provider::HOST_TEMPLATE, "large") });
    fleet.patch(DEPLOYMENT, "workers", provider::machine_spec(&larger));
    eventually(|| policy()["status"]["waiting"].take(), 1);
}
