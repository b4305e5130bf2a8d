//! Slices following a Service's Pods.

use std::time::Instant;

use trimtab_lab::{fixtures::*, kinds::*, *};

pub fn show(cluster: &Cluster) -> Controller {
    let controller = super::start(
        cluster,
        "trimtab-endpoints",
        "EndpointSlices follow a Service's Pods",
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
    controller
}
