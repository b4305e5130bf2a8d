//! Slices following a Service's Pods, and then a leader.

use std::time::Instant;

use trimtab_lab::{fixtures::*, kinds::*, *};

pub fn show(cluster: &Cluster) -> Controller {
    cluster.install_crds("crds");
    let controller = super::start(
        cluster,
        "trimtab-endpoints",
        "EndpointSlices follow a Service's Pods, or with an EndpointPolicy its leader",
        &[],
    );
    cluster.create(NODE, node("node-1", "zone-a"));
    let shop = cluster.new_namespace("shop");
    for number in 1..=3 {
        shop.create(
            POD,
            pod(
                &format!("web-{number}"),
                "web",
                "node-1",
                &format!("10.1.0.{number}"),
            ),
        );
    }
    let slices = shop.watch(SLICE);
    let scene = |action: &str, act: &dyn Fn(), awaited: &str| {
        act();
        let written = Instant::now();
        let listing = |seen: &Seen| {
            items(&seen.object["endpoints"])
                .map(describe_endpoint)
                .collect::<Vec<_>>()
                .join(", ")
        };
        let seen = slices.until(|seen| listing(seen).contains(awaited));
        super::say(
            action,
            seen.at.saturating_duration_since(written),
            &format!("{}: {}", name(&seen.object), listing(&seen)),
        );
    };
    scene(
        "a Service selects three Pods",
        &|| drop(shop.create(SERVICE, service("web"))),
        "10.1.0.3",
    );
    scene(
        "web-2 turns unready",
        &|| shop.set_ready("web-2", false),
        "10.1.0.2 unready",
    );
    scene(
        "web-2 starts terminating",
        &|| shop.delete_with_grace(POD, "web-2", 3600),
        "10.1.0.2 terminating",
    );

    for number in 1..=2 {
        shop.create(
            POD,
            pod(
                &format!("db-{number}"),
                "db",
                "node-1",
                &format!("10.1.1.{number}"),
            ),
        );
    }
    shop.create(LEASE, lease("db-leader", "db-1"));
    shop.create(SERVICE, bare_service("db"));
    let policy = pod_policy("db", json!({ "leaderLease": "db-leader" }));
    scene(
        "a policy follows db-1's Lease",
        &|| drop(shop.create(ENDPOINT_POLICY, policy.clone())),
        "10.1.1.1",
    );
    scene(
        "db-2 takes the Lease",
        &|| drop(shop.patch(LEASE, "db-leader", lease("db-leader", "db-2"))),
        "10.1.1.2",
    );
    controller
}
