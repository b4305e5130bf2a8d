//! Everyday mistakes around a policy, judged by who answers the requests that go through the real kube-proxy.

use std::net::SocketAddr;

use trimtab_lab::{
    network::{host, in_private_network},
    traffic::{Requests, Responder},
};

use super::{
    policies::{ALONE, follow_lease, site},
    policy_traffic::{PORT, Shop, example},
    *,
};

fn selector() -> Value {
    json!({ "spec": { "selector": { "app": "db" } } })
}

/// An adopted Service with three Pods.
fn adopted() -> (Shop, [Responder; 3]) {
    let db = Shop::start();
    let pods = [1, 2, 3].map(|number| db.add_pod("db", number));
    db.site.shop.patch(SERVICE, "db", selector());
    db.site.command(&["adopt", "shop/db"]).succeeded();
    db.reaches(&["db-1", "db-2", "db-3"]);
    (db, pods)
}

fn ready_message(ns: &Client) -> String {
    text(&condition(&ns.get(ENDPOINT_POLICY, "db"), "Ready")["message"]).to_owned()
}

#[test]
fn no_loss_of_a_rule_sends_a_request_to_a_standby() {
    in_private_network(|| {
        let (mut db, _pods) = adopted();
        let shop = db.site.shop.clone();
        db.site
            .cluster
            .kubectl(&["apply", "-f=manifests/selector-guard.yaml"])
            .succeeded();
        shop.create(LEASE, lease("db-leader", "db-1"));
        db.apply("leaderLease");
        db.reaches(&["db-1"]);
        let requests = Requests::start(db.address);
        let elect = |db: &Shop, leader| {
            shop.patch(LEASE, "db-leader", lease("db-leader", leader));
            db.reaches(&[leader]);
        };

        db.site
            .send_manifest(&["replace", "--force"], &example("leaderLease"));
        elect(&db, "db-2");
        shop.delete(ENDPOINT_POLICY, "db");
        assert!(
            shop.wait_for_event("db", "PolicyMissing")
                .contains("trimtab.dev/forget-policy=true")
        );
        eventually(
            || db.trimtab.count("trimtab_endpoints_policies", &["missing"]),
            1,
        );
        assert!(
            db.site
                .command(&["status", ALONE[1]])
                .succeeded()
                .contains("PolicyMissing")
        );
        db.restart();
        elect(&db, "db-1");

        db.apply("leaderLease");
        db.site
            .cluster
            .kubectl(&["delete", "-f", POLICY_CRD])
            .succeeded();
        elect(&db, "db-2");
        db.restart();
        elect(&db, "db-1");

        let refusal = shop.try_patch(SERVICE, "db", selector()).unwrap_err();
        assert!(
            format!("{refusal:?}").contains("kubectl trimtab endpoints release shop/db"),
            "{refusal:?}"
        );
        let all = db.site.command(&["release", "--all", "-A"]);
        assert!(
            all.code == 1
                && all
                    .stderr
                    .contains("left shop/db: it follows an EndpointPolicy"),
            "{all:?}"
        );
        elect(&db, "db-2");
        requests.assert_answered_by(&["db-1", "db-2"]);

        let requests = Requests::start(db.address);
        assert!(
            db.site
                .command(&["release", "shop/db"])
                .succeeded()
                .contains("standbys too")
        );
        db.reaches(&["db-1", "db-2", "db-3"]);
        requests.assert_none_lost();
        assert_eq!(shop.get(SERVICE, "db")["metadata"]["labels"], Value::Null);
    });
}

#[test]
fn a_policy_is_ready_only_while_the_traffic_goes_where_it_says() {
    in_private_network(|| {
        let (db, _pods) = adopted();
        let shop = &db.site.shop;
        let requests = Requests::start(db.address);
        let _host = Responder::start(SocketAddr::new(host(7), PORT), "host-7");
        let outside = |number| {
            let backends = json!([{ "name": "outside", "external": { "hosts": [host(number)] } }]);
            json!({ "spec": { "backends": backends } })
        };

        shop.create(
            ENDPOINT_POLICY,
            pod_policy("db", json!({ "leaderLease": "misspelt" })),
        );
        eventually(|| verdict(shop), ["", "NoReadyEndpoints"]);
        assert!(ready_message(shop).contains("there is no Lease misspelt"));
        shop.patch(ENDPOINT_POLICY, "db", outside(40));
        eventually(|| verdict(shop), ["", "AddressNotAllowed"]);
        shop.patch(
            SERVICE,
            "db",
            json!({ "spec": { "internalTrafficPolicy": "Local" } }),
        );
        pass_annotated_barrier(shop);
        shop.patch(ENDPOINT_POLICY, "db", outside(7));
        eventually(|| verdict(shop), ["", "ServiceConflict"]);
        shop.set_ready("db-3", false);
        db.reaches(&["db-1", "db-2"]);
        requests.assert_answered_by(&["db-1", "db-2", "db-3"]);

        let requests = Requests::start(db.address);
        shop.patch(
            SERVICE,
            "db",
            json!({ "spec": { "internalTrafficPolicy": "Cluster" } }),
        );
        eventually(|| verdict(shop), ["outside", "Serving"]);
        db.reaches(&["host-7"]);
        let foreign = json!({
            "metadata": { "name": "by-hand", "labels": { "kubernetes.io/service-name": "db" } },
            "addressType": "IPv4",
            "ports": [{ "name": "sql", "port": PORT }],
            "endpoints": [{ "addresses": [host(103)] }],
        });
        shop.create(SLICE, foreign);
        db.reaches(&["db-3", "host-7"]);
        eventually(|| verdict(shop), ["outside", "ForeignSlice"]);
        assert!(ready_message(shop).contains("by-hand"));
        shop.delete(SLICE, "by-hand");
        eventually(|| verdict(shop), ["outside", "Serving"]);
        requests.assert_none_lost();
    });
}

/// Waits until Trimtab has heard of every earlier change to a Service.
fn pass_annotated_barrier(ns: &Client) {
    let annotated =
        json!({ "metadata": { "annotations": { "trimtab.dev/selector": "app=none" } } });
    ns.create(SERVICE, merged(bare_service("barrier"), annotated));
    eventually(|| managers(ns, "barrier"), [OURS]);
}

#[test]
fn somebody_elses_endpoints_is_left_alone_until_the_service_says_otherwise() {
    let site = site("patroni");
    let ns = &site.ns;
    let lock = json!({
        "metadata": { "name": "db", "labels": { "cluster-name": "db" }, "annotations": { "leader": "db-1" } },
        "subsets": [{ "addresses": [{ "ip": "10.1.0.1" }], "ports": [{ "name": "http", "port": 8080 }] }],
    });
    let written = ns.create(ENDPOINTS, lock);
    follow_lease(ns, "db-2");
    let trimtab = site.trimtab(&ALONE);
    eventually(|| verdict(ns), ["", "EndpointsNotOurs"]);
    trimtab.wait_idle();
    assert_eq!(
        (ns.get(ENDPOINTS, "db"), ns.slices("db").len()),
        (written, 0)
    );

    let take_over = json!({ "metadata": { "annotations": { "trimtab.dev/take-over": "true" } } });
    ns.patch(SERVICE, "db", take_over);
    eventually(|| [ns.published("db"), ns.listed("db")], [["10.1.0.2"]; 2]);
}

#[test]
fn the_api_servers_service_has_no_policy() {
    let site = site("reserved");
    let default = site.within("default");
    default.create(POD, pod("impostor", "kubernetes", "n1", "10.1.0.9"));
    default.create(ENDPOINT_POLICY, pod_policy("kubernetes", json!({})));
    let trimtab = site.trimtab(&ALONE);
    let reason =
        || condition(&default.get(ENDPOINT_POLICY, "kubernetes"), "Ready")["reason"].clone();
    eventually(reason, "ServiceIsReserved");
    trimtab.wait_idle();
    assert!(!managers(&default, "kubernetes").contains(&OURS.to_owned()));
    default.delete(ENDPOINT_POLICY, "kubernetes");
    default.delete(POD, "impostor");
}
