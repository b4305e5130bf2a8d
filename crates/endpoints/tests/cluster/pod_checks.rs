//! `pods.check`, on Pods whose role the test sets. `tests/databases.rs` has real databases.

use std::{
    io::{Read, Write},
    net::TcpListener,
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering},
    },
};

use trimtab_lab::network::{configure, host, in_private_network};

use super::{policy_traffic::Shop, *};

/// Answers on port 7000 as the primary while bit `number` of `primaries` is set.
fn serve_role(number: u8, primaries: &Arc<AtomicU8>) {
    let listener = TcpListener::bind((host(100 + number), 7000)).unwrap();
    let primaries = primaries.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.read(&mut [0; 64]);
            let is_primary = primaries.load(Ordering::Relaxed) & (1 << number) != 0;
            let _ = stream.write_all(if is_primary {
                b"master\r\n"
            } else {
                b"s3cret\r\n"
            });
        }
    });
}

#[test]
fn traffic_follows_the_role_through_a_rival_a_drain_a_restart_and_a_network_fault() {
    in_private_network(|| {
        let mut db = Shop::start();
        let shop = db.site.shop.clone();
        let primaries = Arc::new(AtomicU8::new(1 << 2));
        let _pods = [1, 2, 3].map(|number| {
            serve_role(number, &primaries);
            db.add_pod("db", number)
        });
        let _stranger = db.add_pod("other", 4);
        let unselected = TcpListener::bind((host(104), 7000)).unwrap();
        unselected.set_nonblocking(true).unwrap();
        let role = json!({ "port": 7000, "send": "AUTH s3cret\r\n", "expect": "master" });
        let check = json!({ "tcpSocket": role, "periodSeconds": 1, "timeoutSeconds": 2 });
        shop.create(
            ENDPOINT_POLICY,
            pod_policy("db", json!({ "maxActive": 1, "check": check })),
        );
        db.reaches(&["db-2"]);
        let slices = shop.watch(SLICE);

        primaries.store(1 << 3, Ordering::Relaxed);
        db.reaches(&["db-3"]);
        primaries.store(1 << 3 | 1 << 1, Ordering::Relaxed);
        let rival = shop.wait_for_event("db", "RivalPod");
        assert_eq!(
            rival,
            "the check also passes on db-1, and the traffic stays with db-3"
        );
        db.restart();
        let table = db
            .site
            .cluster
            .kubectl(&["get", "endpointpolicies", "-n=shop"])
            .succeeded();
        assert!(table.contains("primary   db-3"), "{table}");

        let drain = ["annotate", "-n=shop", "pod/db-3", "trimtab.dev/drain=true"];
        db.site.cluster.kubectl(&drain).succeeded();
        db.reaches(&["db-1"]);

        // Network plugins enforce a NetworkPolicy in either way.
        for action in ["drop", "reject"] {
            configure(&format!(
                "nft 'add table ip lab; add chain ip lab in {{ type filter hook input priority 0; }}; add rule ip lab in tcp dport 7000 {action}'",
            ));
            eventually(|| verdict(&shop), ["primary", "Unverified"]);
            configure("nft delete table ip lab");
            eventually(|| verdict(&shop), ["primary", "Serving"]);
        }
        assert!(
            shop.wait_for_event("db", "Unverified")
                .contains("every Pod is silent")
        );
        let expected = [102, 103, 101].map(|number| [host(number).to_string()]);
        assert_eq!(ready_at_each_revision(&slices, "IPv4"), expected);

        primaries.store(0, Ordering::Relaxed);
        eventually(|| verdict(&shop), ["primary", "NoReadyEndpoints"]);
        let explanation = db.site.command(&["explain", "shop/db"]).succeeded();
        assert!(
            explanation.contains("it fails its check: the reply lacks"),
            "{explanation}"
        );
        assert_eq!(db.site.command(&["diff"]).code, 0);
        let status = shop.get(ENDPOINT_POLICY, "db")["status"].to_string();
        for output in [status, explanation, db.trimtab.log()] {
            assert!(!output.contains("s3cret"), "{output}");
        }
        assert!(unselected.accept().is_err(), "a stranger was checked");
    });
}

#[test]
fn a_real_grpc_server_is_asked_on_a_named_port() {
    in_private_network(|| {
        let db = Shop::start();
        let shop = &db.site.shop;
        let ip = host(101).to_string();
        let url = format!("http://{ip}:2379");
        let mut etcd = Command::new(tools::find("etcd"));
        etcd.current_dir(scratch_dir());
        let _etcd = Child::spawn(etcd.args([
            "--listen-client-urls",
            &url,
            "--advertise-client-urls",
            &url,
        ]));
        let ports = json!([{ "name": "client", "containerPort": 2379 }]);
        let spec = json!({ "containers": [{ "name": "db", "image": "app", "ports": ports }] });
        shop.create(
            POD,
            merged(pod("db-1", "db", "n1", &ip), json!({ "spec": spec })),
        );
        let policy = |grpc| pod_policy("db", json!({ "check": { "grpc": grpc } }));
        shop.create(ENDPOINT_POLICY, policy(json!({ "port": "client" })));
        eventually(|| shop.published("db"), [&*ip]);

        shop.patch(
            ENDPOINT_POLICY,
            "db",
            policy(json!({ "port": "client", "service": "other" })),
        );
        let failure = || shop.get(ENDPOINT_POLICY, "db")["status"]["conditions"].to_string();
        wait_until("the unknown service", || {
            failure().contains("gRPC does not know the service")
        });
        assert_eq!(shop.published("db"), [&*ip]);
    });
}

#[test]
fn a_mistaken_check_is_refused_when_it_is_applied() {
    let cluster = Cluster::start();
    cluster.install_crds(POLICY_CRD);
    let ns = cluster.within("default");
    let of_pods = |check| pod_policy("db", json!({ "check": check }));
    let external = json!({ "hosts": ["203.0.113.7"], "check": { "grpc": { "port": "sql" } } });
    let of_hosts = json!({ "metadata": { "name": "db" }, "spec": { "backends": [{ "name": "a", "external": external }] } });
    for (policy, cause) in [
        (of_pods(json!({})), "one of tcpSocket, httpGet and grpc"),
        (
            of_pods(json!({ "grpc": { "port": 1 }, "httpGet": { "port": 1 } })),
            "one of tcpSocket",
        ),
        (of_pods(json!({ "grpc": { "port": 65536 } })), "65535"),
        (
            of_pods(json!({ "grpc": { "port": "Not a name" } })),
            "should match",
        ),
        (
            of_pods(json!({ "tcpSocket": { "port": 1, "send": "ROLE" } })),
            "send needs expect",
        ),
        (
            of_pods(json!({ "tcpSocket": { "port": 1, "expect": "" } })),
            "at least 1",
        ),
        (
            of_pods(json!({ "tcpSocket": { "port": 1, "send": "x".repeat(1025), "expect": "a" } })),
            "1024",
        ),
        (of_hosts, "no named ports"),
    ] {
        let refusal = format!("{:?}", ns.try_create(ENDPOINT_POLICY, policy).unwrap_err());
        assert!(refusal.contains(cause), "{refusal}");
    }
}
