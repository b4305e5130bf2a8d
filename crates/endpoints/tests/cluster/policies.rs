//! EndpointPolicy's rules on a real API server.

use super::*;

/// Has the Pods `db-1` and `db-2`, and the Service `db` without a selector.
pub fn site(name: &str) -> Vacant {
    let site = Vacant::new(name);
    site.install_crds(POLICY_CRD);
    for number in 1..=2 {
        site.ns.create(
            POD,
            pod_with_sidecar(
                &format!("db-{number}"),
                "db",
                "n1",
                &format!("10.1.0.{number}"),
            ),
        );
    }
    site.ns.create(SERVICE, bare_service("db"));
    site
}

pub fn follow_lease(ns: &Client, holder: &str) {
    ns.create(LEASE, lease("db", holder));
    ns.create(
        ENDPOINT_POLICY,
        pod_policy("db", json!({ "leaderLease": "db" })),
    );
}

pub const ALONE: [&str; 2] = ["--services=annotated", "--leader-elect=false"];

#[test]
fn a_lease_expires_by_our_clock_and_stays_expired_across_a_restart() {
    let site = site("expiry");
    let ns = &site.ns;
    for pod in ["db-1", "db-2"] {
        let mut status = containers(true, true);
        status["status"]["containerStatuses"][0]["state"] =
            json!({ "running": { "startedAt": "2000-12-31T00:00:00Z" } });
        ns.patch(POD, &format!("{pod}/status"), status);
    }
    let renew = |seconds: u32, micros: u32| {
        // The holder's clock is decades behind.
        let spec = json!({ "leaseDurationSeconds": seconds, "renewTime": format!("2001-01-01T00:00:00.{micros:06}Z") });
        ns.patch(LEASE, "db", json!({ "spec": spec }));
    };
    follow_lease(ns, "db-1_x");
    renew(3600, 1);
    let trimtab = site.trimtab(&ALONE);
    let stale = ns.wait_for_event("db", "NoReadyEndpoints");
    assert!(
        stale.contains("looks expired") && ns.slices("db").is_empty(),
        "{stale}"
    );
    renew(3600, 2);
    eventually(|| [ns.published("db"), ns.listed("db")], [["10.1.0.1"]; 2]);
    renew(1, 3);
    eventually(|| verdict(ns), ["primary", "NoReadyEndpoints"]);
    wait_until("the Event", || {
        let events = ns.events("db", "NoReadyEndpoints");
        events
            .iter()
            .any(|it| it.contains("the Lease db has expired"))
    });
    eventually(|| ns.listed("db").len(), 0);
    assert_eq!(site.command(&["diff", "-n", "expiry"]).code, 0);

    trimtab.kill();
    let slices = ns.watch(SLICE);
    let _trimtab = site.trimtab(&ALONE);
    wait_until("the Lease to be read twice", || {
        site.requests("expiry")
            .iter()
            .filter(|it| it.resource == "leases" && it.verb == "watch")
            .count()
            >= 2
    });
    ns.patch(LEASE, "db", lease("db", "db-2"));
    eventually(|| verdict(ns), ["primary", "Serving"]);
    assert_eq!(
        ready_at_each_revision(&slices, "IPv4"),
        [&[][..], &["10.1.0.2"]]
    );
    let of_leases = site
        .requests("expiry")
        .into_iter()
        .filter(|it| it.resource == "leases");
    assert!(of_leases.into_iter().all(|it| !it.name.is_empty()));
}

#[test]
fn a_dual_stack_switch_between_named_ports_is_one_write_in_each_family() {
    let site = Vacant::new("dual");
    site.install_crds(POLICY_CRD);
    let ns = &site.ns;
    for number in 1..=2 {
        let ports = json!([{ "name": "sql", "containerPort": 5430 + number }]);
        let ips =
            json!([{ "ip": format!("10.1.0.{number}") }, { "ip": format!("fd00::{number}") }]);
        let more = json!({ "spec": { "containers": [{ "name": "db", "image": "app", "ports": ports }] }, "status": { "podIPs": ips } });
        ns.create(
            POD,
            merged(
                pod(
                    &format!("db-{number}"),
                    "db",
                    "n1",
                    &format!("10.1.0.{number}"),
                ),
                more,
            ),
        );
    }
    let spec = json!({ "clusterIP": "None", "ipFamilyPolicy": "RequireDualStack", "trafficDistribution": "PreferClose", "ports": [{ "port": 80, "targetPort": "sql" }] });
    ns.create(SERVICE, merged(bare_service("db"), json!({ "spec": spec })));
    follow_lease(ns, "db-1");
    let watches = [ns.watch(SLICE), ns.watch(SLICE)];
    let _trimtab = site.trimtab(&ALONE);
    eventually(|| ns.published("db"), ["10.1.0.1", "fd00::1"]);
    ns.patch(LEASE, "db", lease("db", "db-2"));
    assert_eq!(
        ns.wait_for_event("db", "ActivePodChanged"),
        "traffic moves to Pod db-2"
    );
    eventually(|| ns.listed("db"), ["10.1.0.2"]);
    assert_eq!(
        ready_at_each_revision(&watches[0], "IPv4"),
        [["10.1.0.1"], ["10.1.0.2"]]
    );
    assert_eq!(
        ready_at_each_revision(&watches[1], "IPv6"),
        [["fd00::1"], ["fd00::2"]]
    );
    for slice in ns.slices("db") {
        assert_eq!(slice["ports"][0]["port"], 5432);
        assert_eq!(slice["endpoints"][0]["hints"]["forZones"][0]["name"], "a");
    }
}

#[test]
fn a_policy_that_cannot_apply_says_why_and_changes_nothing() {
    let site = site("unfit");
    let ns = &site.ns;
    let _trimtab = site.trimtab(&ALONE);
    ns.create(ENDPOINT_POLICY, pod_policy("db", json!({ "maxActive": 1 })));
    eventually(|| verdict(ns), ["primary", "Serving"]);
    let table = site
        .kubectl(&["get", "endpointpolicies", "-n", "unfit"])
        .succeeded();
    assert!(
        table.contains("db     primary   db-1   1           True    Serving"),
        "{table}"
    );

    let bad_key = json!({ "selector": { "matchLabels": { "not a key": "db" } } });
    ns.patch(ENDPOINT_POLICY, "db", pod_policy("db", bad_key));
    eventually(|| verdict(ns), ["primary", "InvalidSpec"]);
    assert!(
        ns.wait_for_event("db", "InvalidSpec")
            .contains(r#"backend primary: selector: "not a key" cannot"#)
    );
    assert_eq!(ns.published("db"), ["10.1.0.1"]);
    assert!(
        site.command(&["diff", "-n", "unfit"])
            .stdout
            .contains("not a key")
    );

    ns.set_ready("db-1", false);
    eventually(|| ns.published("db"), ["10.1.0.2"]);

    ns.delete(ENDPOINT_POLICY, "db");
    ns.patch(
        SERVICE,
        "db",
        json!({ "metadata": { "labels": { "trimtab.dev/forget-policy": "true" } } }),
    );
    eventually(
        || (ns.slices("db").len(), ns.get(ENDPOINTS, "db").is_null()),
        (0, true),
    );
    ns.delete(SERVICE, "db");
    ns.create(ENDPOINT_POLICY, pod_policy("db", json!({})));
    eventually(|| verdict(ns), ["", "ServiceNotFound"]);
    ns.create(SERVICE, service("db"));
    eventually(|| verdict(ns), ["", "ServiceHasSelector"]);
    assert!(ns.slices("db").is_empty());
}

#[test]
fn the_api_server_refuses_what_it_can() {
    let site = site("refusals");
    let selector = json!({ "matchLabels": { "app": "db" } });
    let pods =
        |more: Value| json!({ "name": "a", "pods": merged(json!({ "selector": selector }), more) });
    let hosts = |hosts: Value| json!({ "name": "a", "external": { "hosts": hosts } });
    let check = |check: Value| {
        merged(
            hosts(json!(["db"])),
            json!({ "external": { "check": check } }),
        )
    };
    let many = |name| merged(hosts(json!(vec!["db"; 17])), json!({ "name": name }));
    for (backends, cause) in [
        (json!([]), "at least 1 items"),
        (json!([{ "name": "a" }]), "either pods or external"),
        (
            json!([pods(json!({})), pods(json!({}))]),
            "a name of its own",
        ),
        (
            json!([pods(json!({ "selector": { "matchLabels": null } }))]),
            "would select every Pod",
        ),
        (
            json!([pods(
                json!({ "selector": { "matchExpressions": [{ "key": "a", "operator": "In" }] } })
            )]),
            "need values",
        ),
        (json!([pods(json!({ "maxActive": 0 }))]), "maxActive"),
        (
            json!([pods(json!({ "leaderLease": "shop/db" }))]),
            "leaderLease",
        ),
        (
            json!([merged(
                pods(json!({ "leaderLease": "db" })),
                json!({ "minReady": 2 })
            )]),
            "one holder",
        ),
        (
            json!([merged(
                pods(json!({ "maxActive": 1 })),
                json!({ "minReady": 2 })
            )]),
            "never be met",
        ),
        (
            json!([hosts(json!(["db.example.net:5432"]))]),
            "without a scheme or a port",
        ),
        (
            json!([hosts(json!(["203.0.113"]))]),
            "an IP address or a DNS name",
        ),
        (json!([hosts(json!(["127.0.0.1"]))]), "loopback"),
        (json!([hosts(json!(["fe80::1"]))]), "link-local"),
        (
            json!([check(json!({}))]),
            "one of tcpSocket, httpGet and grpc",
        ),
        (
            json!([check(
                json!({ "httpGet": { "port": 80, "path": "healthz" } })
            )]),
            "path",
        ),
        (json!([many("a"), many("b")]), "at most 32 hosts"),
    ] {
        let policy = json!({ "metadata": { "name": "db" }, "spec": { "backends": backends } });
        let refusal = format!(
            "{:?}",
            site.ns.try_create(ENDPOINT_POLICY, policy).unwrap_err()
        );
        assert!(refusal.contains(cause), "{backends}: {refusal}");
    }
}

#[test]
fn the_subcommands_and_a_dry_run_know_policies() {
    let site = site("inspected");
    let ns = &site.ns;
    follow_lease(ns, "db-2");
    let diff = site.command(&["diff", "-n", "inspected"]);
    assert!(
        diff.code == 1 && diff.stdout.contains("10.1.0.2") && !diff.stdout.contains("10.1.0.1"),
        "{diff:?}"
    );
    let dry_run = site.trimtab(&["--dry-run"]);
    dry_run.wait_for_log(
        "would patch EndpointPolicy inspected/db (status): backend primary takes the traffic",
    );
    site.assert_no_request("inspected", |it| !it.is_read());

    let _trimtab = site.trimtab(&ALONE);
    eventually(|| verdict(ns), ["primary", "Serving"]);
    assert_eq!(site.command(&["diff", "-n", "inspected"]).code, 0);
    let explanation = site.command(&["explain", "inspected/db"]).succeeded();
    for line in [
        "primary has 1 ready, 1 on standby",
        "it is on standby: it does not hold the Lease db",
    ] {
        assert!(explanation.contains(line), "{explanation}");
    }
    let status = site
        .command(&["status", "-n", "inspected", ALONE[1]])
        .succeeded();
    let mut rows = status
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>());
    assert!(
        rows.any(|row| row == ["inspected/db", "primary", "yes", "Serving", "primary=1"]),
        "{status}"
    );
}

#[test]
fn a_controller_that_may_not_list_policies_is_unready_and_writes_nothing() {
    let cluster = cluster_with_node();
    let ns = cluster.new_namespace("shop");
    let rules =
        json!([{ "apiGroups": ["", "discovery.k8s.io"], "resources": ["*"], "verbs": ["*"] }]);
    let role = cluster.restricted_kubeconfig("unentitled", &rules);
    let diff = || {
        run(Command::new(BINARY)
            .arg("--kubeconfig")
            .arg(&role)
            .args(["diff", "-n", "shop"]))
    };
    // With no CRD there is no policy that a subcommand could miss.
    eventually(|| diff().code, 0);

    // The CRD comes while this one runs.
    let entitled = Controller::start(BINARY, &cluster.kubeconfig("entitled"), &ALONE);
    cluster.install_crds(POLICY_CRD);
    create_web(&ns, &["10.1.0.1", "10.1.0.2"]);
    select(&ns, Some("app=web"));
    ns.create(
        ENDPOINT_POLICY,
        pod_policy("web", json!({ "maxActive": 1 })),
    );
    eventually(
        || [ns.published("web"), ns.listed("web")],
        [["10.1.0.1"]; 2],
    );
    entitled.kill();

    ns.set_ready("p0", false);
    let cause = r#"cannot list resource "endpointpolicies""#;
    let trimtab = Controller::spawn(BINARY, &role, &["--leader-elect=false"]);
    wait_until(
        cause,
        || matches!(trimtab.get("/readyz"), (503, body) if body.contains(cause)),
    );
    diff().refused(cause);
    assert_eq!(cluster.writes("unentitled"), []);

    let everything = json!([{ "apiGroups": ["*"], "resources": ["*"], "verbs": ["*"] }]);
    cluster.patch(CLUSTER_ROLE, "unentitled", json!({ "rules": everything }));
    trimtab.wait_ready();
    eventually(|| ns.published("web"), ["10.1.0.2"]);
}

#[test]
fn more_leases_than_one_connection_has_streams_are_all_followed() {
    let cluster = cluster_with_node();
    cluster.install_crds(POLICY_CRD);
    let ns = cluster.new_namespace("shop");
    ns.create(POD, pod("db-1", "db", "n1", "10.1.0.1"));
    let names: Vec<_> = (0..130).map(|number| format!("db-{number}")).collect();
    for name in &names {
        ns.create(
            SERVICE,
            merged(
                bare_service(name),
                json!({ "spec": { "clusterIP": "None" } }),
            ),
        );
        let rules = json!({ "selector": { "matchLabels": { "app": "db" } }, "leaderLease": name });
        ns.create(ENDPOINT_POLICY, pod_policy(name, rules));
    }
    let _trimtab = Controller::start(BINARY, &cluster.kubeconfig("trimtab"), &ALONE);
    let count = |reason: &str| {
        ns.list(ENDPOINT_POLICY)
            .iter()
            .filter(|it| condition(it, "Ready")["reason"] == reason)
            .count()
    };
    eventually(|| count("NoReadyEndpoints"), names.len());
    names
        .iter()
        .for_each(|name| drop(ns.create(LEASE, lease(name, "db-1"))));
    eventually(|| count("Serving"), names.len());
}
