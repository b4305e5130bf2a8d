//! Only the process that holds the Lease takes traffic, judged through the real kube-proxy.

use std::net::SocketAddr;

use trimtab_lab::{
    network::{host, http_get, in_private_network},
    traffic::{Requests, Responder},
};

use super::{
    policy_traffic::{PORT, Shop},
    *,
};

#[test]
fn a_successor_of_the_same_name_takes_no_traffic_until_it_renews() {
    in_private_network(|| {
        let db = Shop::start();
        let shop = &db.site.shop;
        let _pods = [1, 2].map(|number| db.add_pod("db", number));
        shop.create(LEASE, lease("db-leader", "db-1"));
        db.apply("leaderLease");
        db.reaches(&["db-1"]);
        let requests = Requests::start(db.address);

        let _successor = Responder::start(SocketAddr::new(host(111), PORT), "successor");
        shop.delete(POD, "db-1");
        shop.create(
            POD,
            pod_with_sidecar("db-1", "db", "n1", &host(111).to_string()),
        );
        wait_until("the successor to be told apart", || {
            let events = shop.events("db", "NoReadyEndpoints");
            events
                .iter()
                .any(|it| it.contains("Pod db-1 began after the Lease db-leader was last renewed"))
        });
        eventually(|| http_get(&format!("http://{}/", db.address)), None);
        assert!(requests.finish().answers.keys().all(|it| it == "db-1"));

        shop.patch(LEASE, "db-leader", lease("db-leader", "db-1"));
        db.reaches(&["successor"]);
    });
}

#[test]
fn a_real_scheduler_is_found_by_its_host_name() {
    in_private_network(|| {
        let db = Shop::start();
        let cluster = &db.site.cluster;
        let shop = &db.site.shop;
        let scheduler = |host_name: &str| {
            let mut command = Command::new("unshare");
            command.args([
                "--uts",
                "sh",
                "-c",
                r#"hostname "$0" && exec "$@""#,
                host_name,
            ]);
            command
                .arg(tools::find("kube-scheduler"))
                .arg("--kubeconfig")
                .arg(cluster.kubeconfig("scheduler"));
            command.args([
                "--secure-port=0",
                "--leader-elect-resource-namespace=shop",
                "--leader-elect-resource-name=db-leader",
            ]);
            Child::spawn(&mut command)
        };
        let add_pod = |name: &str, number, spec: Value| {
            let ip = host(number);
            shop.create(
                POD,
                merged(
                    pod(name, "db", "n1", &ip.to_string()),
                    json!({ "spec": spec }),
                ),
            );
            Responder::start(SocketAddr::new(ip, PORT), name)
        };
        let _pods = [
            add_pod("on-host", 101, json!({ "hostNetwork": true })),
            add_pod("renamed", 102, json!({ "hostname": "alpha" })),
        ];
        let first = scheduler("n1");
        db.apply("leaderLease");
        db.reaches(&["on-host"]);
        let _second = scheduler("alpha");
        first.terminate();
        db.reaches(&["renamed"]);

        let _twin = add_pod("twin", 103, json!({ "hostname": "alpha" }));
        wait_until("the status to say so", || {
            shop.get(ENDPOINT_POLICY, "db")["status"]
                .to_string()
                .contains("ambiguous")
        });
        assert_eq!(shop.published("db"), [""; 0]);
    });
}
