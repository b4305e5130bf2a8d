//! The client's failover, which all four binaries share.

use std::fs;

use super::*;

#[test]
fn a_leader_rides_out_each_kind_of_loss_and_returns_to_the_balancer() {
    in_private_network(|| {
        let site = Site::start(3, &[]);
        let args = [
            "--reconciler=static",
            "--health-checks=false",
            "--address=198.18.0.40",
        ];
        let leader = site.spawn(&args);
        let client = site.via(3);
        await_hosts(&client, &[40]);
        let _standby = site.spawn(&args);

        let in_use = || leader.count("trimtab_api_server_position", &[]);
        let balancer = 0;
        let first = 1;
        let second = 2;
        let faults: [(&dyn Fn(bool), u64); 3] = [
            (
                &|on| site.balancer.set(if on { Link::Cut } else { Link::Open }),
                first,
            ),
            (
                &|on| {
                    site.balancer
                        .set(if on { Link::Silent } else { Link::Open });
                },
                first,
            ),
            (
                &|on| {
                    site.server(1)
                        .signal(if on { Signal::STOP } else { Signal::CONT });
                },
                second,
            ),
        ];
        for (fault, refuge) in faults {
            fault(true);
            // This happens while the watch is down, and must not be lost.
            client.delete(SLICE, "kubernetes");
            await_hosts(&client, &[40]);
            eventually(in_use, refuge);
            fault(false);
            eventually(in_use, balancer);
        }
        site.server(1).kill();
        client.delete(ENDPOINTS, "kubernetes");
        await_hosts(&client, &[40]);
        assert_eq!(
            client.get(LEASE, "trimtab-apiserver-endpoints")["spec"]["leaseTransitions"],
            0
        );
        assert!(!leader.log().contains("no longer leading"));
        // These are the causes after which a kind is listed again.
        for cause in [r#"cause="expired""#, r#"cause="rewound""#] {
            assert_eq!(leader.count("trimtab_watch_restarts_total", &[cause]), 0);
        }
        assert_eq!(leader.count("trimtab_cache_repairs_total", &[]), 0);
    });
}

#[test]
fn an_instance_that_was_told_only_of_its_own_server_turns_to_a_peers() {
    in_private_network(|| {
        let site = Site::start(2, &[]);
        let instances = [1, 2].map(|number| {
            let address = host(number).to_string();
            let url = format!("https://{address}:6443");
            let args = ["--advertise-address", &address, "--api-server", &url];
            Controller::start(BINARY, &site.cluster.kubeconfig("trimtab"), &args)
        });
        await_hosts(&site.via(2), &[1, 2]);
        await_checks(&instances[0], 6);
        site.server(1).kill();
        eventually(|| instances[0].count("trimtab_api_server_position", &[]), 1);
        await_hosts(&site.via(2), &[2]);
    });
}

#[test]
fn at_start_it_waits_for_any_server_and_says_why() {
    in_private_network(|| {
        let site = Site::start(1, &[]);
        let stranger = Cluster::start_with(Options {
            addresses: vec![host(20)],
            ..Options::default()
        });
        let servers = format!("{},198.18.0.30:6443", stranger.servers[0].url());
        // A kubeconfig that names no server name: the certificate is accepted as the Service's.
        let kubeconfig = site.cluster.write_kubeconfig(
            "https://127.0.0.1:1",
            &site.cluster.credentials("trimtab", Some("system:masters")),
        );
        let trimtab = Controller::spawn(
            BINARY,
            &kubeconfig,
            &["--advertise-address=198.18.0.1", "--api-server", &servers],
        );
        trimtab.wait_for_log("https://198.18.0.20:6443: cannot connect: invalid peer certificate");
        let (code, body) = trimtab.get("/readyz");
        assert!(
            code == 503
                && body.contains("https://198.18.0.30:6443: cannot connect: Connection refused"),
            "{body}"
        );
        let _late = alias(&site, host(30), 1);
        await_hosts(&site.via(1), &[1]);
    });
}

const UNELECTED: [&str; 4] = [
    "--reconciler=static",
    "--health-checks=false",
    "--address=198.18.0.40",
    "--leader-elect=false",
];

#[test]
fn a_rotated_client_certificate_is_picked_up() {
    in_private_network(|| {
        let site = Site::start(1, &[]);
        let client = site.via(1);
        let dir = scratch_dir();
        let issue = |user: &str| {
            let identity = site
                .cluster
                .authority
                .issue(user, Some("system:masters"), &[]);
            fs::write(dir.join("pem"), identity.certificate + &identity.key).unwrap();
        };
        issue("old");
        let by_file =
            json!({ "client-certificate": dir.join("pem"), "client-key": dir.join("pem") });

        let trimtab = Controller::start(
            BINARY,
            &site
                .cluster
                .write_kubeconfig(&site.balancer.url(), &by_file),
            &UNELECTED,
        );
        await_hosts(&client, &[40]);
        issue("new");
        site.balancer.set(Link::Cut);
        wait_until("the cut to be noticed", || {
            trimtab.count("trimtab_api_requests_total", &[r#"code="none""#]) > 20
        });
        site.balancer.set(Link::Open);
        client.delete(SLICE, "kubernetes");
        wait_until("a write with the new certificate", || {
            !site.cluster.writes("new").is_empty()
        });
    });
}

#[test]
fn a_rotated_token_is_picked_up() {
    in_private_network(|| {
        let site = Site::start(1, &[]);
        let client = site.via(1);
        let dir = scratch_dir();

        let subjects = json!([{ "kind": "Group", "name": "system:serviceaccounts" }]);
        site.cluster.create(CLUSTER_ROLE_BINDING, json!({ "metadata": { "name": "all" }, "subjects": subjects, "roleRef": { "kind": "ClusterRole", "name": "cluster-admin" } }));
        let issue = |account: &str| {
            client.create(SERVICE_ACCOUNT, json!({ "metadata": { "name": account } }));
            fs::write(dir.join("token"), site.cluster.token("default", account)).unwrap();
        };
        issue("old");
        let _trimtab = Controller::start(
            BINARY,
            &site.cluster.write_kubeconfig(
                &site.balancer.url(),
                &json!({ "tokenFile": dir.join("token") }),
            ),
            &UNELECTED,
        );
        issue("new");
        client.delete(SERVICE_ACCOUNT, "old");
        wait_until("a write with the new token", || {
            client.delete(SLICE, "kubernetes");
            await_hosts(&client, &[40]);
            !site
                .cluster
                .writes("system:serviceaccount:default:new")
                .is_empty()
        });
    });
}
