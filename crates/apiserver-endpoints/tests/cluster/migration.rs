//! From upstream's reconciler to Trimtab and back, a server at a time, as the manual describes it.

use std::{collections::BTreeMap, net::SocketAddr};

use trimtab_lab::{
    proxy::{Fault, Gate, Meddler},
    traffic::{KUBERNETES_IP, KubeProxy, Requests},
};

use super::*;

const LEASE_RECONCILER: &str = "--endpoint-reconciler-type=lease";
const NO_RECONCILER: &str = "--endpoint-reconciler-type=none";

fn roll(site: &mut Site, number: usize, reconciler: &str) {
    site.server(number).terminate();
    site.cluster.restart_server(number - 1, &[reconciler]);
}

/// Waits until upstream lists only `listed`, and the slices together have the first two hosts.
#[track_caller]
fn await_bridge(client: &Client, listed: u8) {
    eventually(|| client.listed("kubernetes"), [host(listed).to_string()]);
    eventually(
        || client.published("kubernetes"),
        [1, 2].map(|number| host(number).to_string()),
    );
}

/// Replays a watch on the slices.
fn assert_never_all_empty(watch: &Watch) {
    let mut sizes = BTreeMap::new();
    for seen in watch.drain() {
        let size = match &*seen.change {
            "DELETED" => 0,
            _ => items(&seen.object["endpoints"]).count(),
        };
        sizes.insert(name(&seen.object).to_owned(), size);
        assert!(sizes.values().any(|size| *size > 0), "{}", seen.object);
    }
    assert_eq!(sizes.len(), 2, "the watch saw no bridge");
}

#[test]
fn a_live_cluster_moves_to_trimtab_and_back_and_loses_no_request() {
    in_private_network(|| {
        // The delay is long enough for a busy machine.
        let mut site = Site::start(3, &["--shutdown-delay-duration=8s"]);
        for position in [0, 1] {
            site.cluster.restart_server(position, &[LEASE_RECONCILER]);
        }
        // The third server is never published or restarted: it serves kube-proxy and this test.
        let client = site.via(3);
        await_hosts(&client, &[1, 2]);
        let user = site
            .cluster
            .credentials("kube-proxy", Some("system:masters"));
        let kubeconfig = site
            .cluster
            .write_kubeconfig(&site.cluster.servers[2].url(), &user);
        let _proxy = KubeProxy::start(&site.cluster, &kubeconfig);
        let requests = Requests::start(SocketAddr::new(KUBERNETES_IP.parse().unwrap(), 443));
        let slices = client.watch(SLICE);

        let instances = [1, 2].map(|number| site.beside(number, &[]));
        let upstreams_seen = || instances.each_ref().map(|it| gauge(it, "upstream_running"));
        let advice = client.wait_for_event("kubernetes", "UpstreamReconcilerRunning");
        assert!(advice.contains(NO_RECONCILER));
        site.assert_still(&instances[0], 10);

        roll(&mut site, 1, NO_RECONCILER);
        await_bridge(&client, 2);
        assert_eq!(upstreams_seen(), [1; 2]);
        // The last server empties upstream's list as it stops.
        roll(&mut site, 2, NO_RECONCILER);
        await_hosts(&client, &[1, 2]);
        eventually(upstreams_seen, [0; 2]);

        roll(&mut site, 1, LEASE_RECONCILER);
        await_bridge(&client, 1);
        eventually(upstreams_seen, [1; 2]);
        roll(&mut site, 2, LEASE_RECONCILER);
        await_hosts(&client, &[1, 2]);
        for instance in &instances {
            assert!(instance.terminate().success());
        }
        requests.assert_none_lost();
        assert_never_all_empty(&slices);
        assert_eq!(client.list(SLICE).len(), 1);
        assert_eq!(client.list(LEASE), [Value::Null; 0]);
    });
}

#[test]
fn an_instance_that_starts_in_mid_move_leaves_upstreams_objects_alone() {
    in_private_network(|| {
        let mut site = Site::start(2, &[]);
        site.cluster.restart_server(1, &[LEASE_RECONCILER]);
        let client = site.via(1);
        await_hosts(&client, &[2]);
        let instance = site.beside(1, &[]);
        await_bridge(&client, 2);
        await_checks(&instance, 20);
        site.cluster
            .assert_no_request("trimtab", |it| it.is_write() && it.name == "kubernetes");

        // With no instance left, nobody would keep the bridge true.
        assert!(instance.terminate().success());
        await_hosts(&client, &[2]);
    });
}

/// An address put in upstream's slice would stay there for up to 10 s, even if its server stopped.
#[test]
fn upstreams_slice_is_left_alone_when_it_is_seen_before_upstreams_endpoints() {
    in_private_network(|| {
        let mut site = Site::start(2, &[]);
        let client = site.via(1);
        let gate = Gate::default();
        let held = gate.clone();
        let meddler = Meddler::start(&client, move |_, url| {
            if url.contains("/endpoints?") && url.contains("watch=") {
                Fault::Hold(held.clone())
            } else {
                Fault::None
            }
        });
        let own = host(1).to_string();
        let args = ["--advertise-address", &own, "--api-server", &meddler.url];
        let instance = Controller::start(BINARY, &site.cluster.kubeconfig("trimtab"), &args);
        await_hosts(&client, &[1]);
        await_checks(&instance, 2);

        gate.shut(true);
        site.cluster.restart_server(1, &[LEASE_RECONCILER]);
        let main_slice = || {
            let slice = client.get(SLICE, "kubernetes");
            let addresses =
                items(&slice["endpoints"]).map(|it| text(&it["addresses"][0]).to_owned());
            addresses.collect::<Vec<_>>()
        };
        wait_until("upstream's slice", || main_slice() != [own.clone()]);
        await_checks(&instance, 5);
        assert_eq!(main_slice(), [host(2).to_string()]);

        gate.shut(false);
        await_bridge(&client, 2);
    });
}
