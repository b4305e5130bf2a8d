//! `--reconciler lease` on three servers that are killed, frozen, stopped and partitioned.

use super::*;

fn three(flags: &[&str]) -> (Site, [Controller; 3]) {
    let site = Site::start(3, flags);
    let instances = [1, 2, 3].map(|number| site.beside(number, &[]));
    await_hosts(&site.via(1), &[1, 2, 3]);
    (site, instances)
}

#[test]
fn a_dead_server_leaves_and_a_recovered_one_returns() {
    in_private_network(|| {
        let (mut site, instances) = three(&["--shutdown-delay-duration=60s"]);
        let watch = site.via(2).watch(ENDPOINTS);

        // The server behind the load balancer, which every instance is using.
        site.server(1).signal(Signal::STOP);
        await_hosts(&site.via(2), &[2, 3]);
        site.server(1).signal(Signal::CONT);
        await_hosts(&site.via(2), &[1, 2, 3]);

        // A whole host.
        instances[2].kill();
        site.server(3).kill();
        await_hosts(&site.via(2), &[1, 2]);
        site.cluster.restart_server(2, &[]);
        await_hosts(&site.via(2), &[1, 2, 3]);

        // kubernetes#119535: unready, while the process lives.
        site.server(1).signal(Signal::TERM);
        await_hosts(&site.via(2), &[2, 3]);
        assert!(site.server(1).exit_status().is_none());
        site.cluster.restart_server(0, &[]);
        await_hosts(&site.via(2), &[1, 2, 3]);

        let status = run(Command::new(BINARY)
            .arg("status")
            .arg("--kubeconfig")
            .arg(site.cluster.kubeconfig("person")))
        .succeeded();
        let columns = |line: &str| {
            line.split("   ")
                .map(str::trim)
                .filter(|it| !it.is_empty())
                .map(String::from)
                .collect::<Vec<_>>()
        };
        let rows: Vec<_> = status.lines().skip(1).map(columns).collect();
        assert!(
            rows.len() == 3
                && rows
                    .iter()
                    .all(|row| row[1] == "yes" && row[2].ends_with('s') && row[4] == "ready"),
            "{status}"
        );
        assert!(
            watch
                .drain()
                .all(|seen| addresses(&seen.object).contains(&host(2).to_string()))
        );
        // The dead instance's Lease is cleared away.
        eventually(|| site.via(2).list(LEASE).len(), 2);
    });
}

#[test]
fn a_server_that_answers_is_never_dropped() {
    in_private_network(|| {
        let (site, [first, second, third]) = three(&[]);
        let client = site.via(1);
        let before = site.writes();
        let labels = json!({ "trimtab.dev/apiserver-member": "true" });
        client.create(LEASE, json!({ "metadata": { "name": "junk", "labels": labels, "annotations": { "trimtab.dev/address": "x\ny" } } }));
        first.wait_for_log(
            r#"skipping Lease default/junk: annotation trimtab.dev/address: "x\ny" is not IP:PORT"#,
        );

        // An upgrade of one instance, and a long pause of another.
        assert!(third.terminate().success());
        assert_eq!(client.list(LEASE).len(), 3);
        second.signal(Signal::STOP);
        await_checks(&first, 30);
        second.signal(Signal::CONT);

        // Instances with a wrong port, and with a CA that makes every server look dead to them alone.
        let _wrong_port = site.beside(3, &["--secure-port=7443"]);
        let front =
            proxy::Meddler::start(&Client::new(&site.cluster.kubeconfig("trimtab")), |_, _| {
                proxy::Fault::None
            });
        let mut config: Value =
            serde_json::from_slice(&std::fs::read(site.cluster.kubeconfig("trimtab")).unwrap())
                .unwrap();
        config["clusters"][0]["cluster"]["tls-server-name"] = "elsewhere".into();
        let path = scratch_dir().join("kubeconfig");
        std::fs::write(&path, config.to_string()).unwrap();
        let blind = Controller::start(
            BINARY,
            &path,
            &["--advertise-address=198.18.0.2", "--api-server", &front.url],
        );
        eventually(
            || blind.count("trimtab_apiserver_endpoints_servers", &[r#"state="down""#]),
            3,
        );
        await_checks(&blind, 40);
        assert_eq!(site.writes(), before);
    });
}

#[test]
fn a_one_way_partition_causes_no_write() {
    in_private_network(|| {
        let site = Site::start(3, &[]);
        // The first instance lives in a network of its own, from which it reaches each server by a route.
        let island = Child::spawn(Command::new("unshare").args(["--net", "sleep", "1000"]));
        let namespace = format!("/proc/{}/ns/net", island.id());
        wait_until("the second network", || {
            std::fs::read_link(&namespace).ok() != std::fs::read_link("/proc/self/ns/net").ok()
        });
        let inside = format!("nsenter --net={namespace}");
        network::configure(&format!(
            "ip link add near type veth peer name far netns {} && ip address add 198.18.1.1/24 dev near && ip link set near up && \
             {inside} sh -c 'ip address add 198.18.1.2/24 dev far && ip link set far up && ip route add 198.18.0.0/24 via 198.18.1.1'",
            island.id()
        ));
        let mut command = Command::new("nsenter");
        command.arg(format!("--net={namespace}")).args([
            BINARY,
            "--advertise-address=198.18.0.1",
            "--kubeconfig",
        ]);
        let first = Child::spawn(command.arg(site.cluster.kubeconfig("trimtab")));
        let [second, third] = [2, 3].map(|number| site.beside(number, &[]));
        await_hosts(&site.via(1), &[1, 2, 3]);
        first.wait_for_log("198.18.0.3:6443 is ready");

        let before = site.writes();
        network::configure(&format!("{inside} ip route add blackhole 198.18.0.3/32"));
        first.wait_for_log("198.18.0.3:6443 is down");
        await_checks(&second, 50);
        assert_eq!(site.writes(), before);

        // Once nobody who can reach it is left, it goes.
        drop((second, third));
        await_hosts(&site.via(1), &[1, 2]);
    });
}

#[test]
fn r118777_servers_behind_one_address_restart_in_turn_with_no_write() {
    in_private_network(|| {
        let mut site = Site::start(3, &[]);
        let _shared = Balancer::start_at(
            (host(50), 6443).into(),
            &site
                .cluster
                .servers
                .iter()
                .map(|it| it.address)
                .collect::<Vec<_>>(),
        );
        let mut instances: Vec<_> = (0..3).map(|_| site.beside(50, &[])).collect();
        await_hosts(&site.via(1), &[50]);
        let revisions = |site: &Site| {
            [ENDPOINTS, SLICE].map(|kind| {
                site.via(1).get(kind, "kubernetes")["metadata"]["resourceVersion"].clone()
            })
        };
        let before = revisions(&site);
        for position in 0..3 {
            assert!(instances.remove(0).terminate().success());
            site.cluster.restart_server(position, &[]);
            instances.push(site.beside(50, &[]));
        }
        assert_eq!(revisions(&site), before);
    });
}

#[test]
fn with_etcd_stalled_the_last_good_list_stays() {
    in_private_network(|| {
        let (site, instances) = three(&[]);
        let watch = site.via(1).watch(ENDPOINTS);
        site.cluster.etcd.signal(Signal::STOP);
        eventually(
            || {
                instances
                    .each_ref()
                    .map(|instance| gauge(instance, "all_checks_failing"))
            },
            [1; 3],
        );
        site.cluster.etcd.signal(Signal::CONT);
        eventually(
            || {
                instances
                    .each_ref()
                    .map(|instance| gauge(instance, "all_checks_failing"))
            },
            [0; 3],
        );
        await_hosts(&site.via(1), &[1, 2, 3]);
        assert!(
            watch
                .drain()
                .all(|seen| !addresses(&seen.object).is_empty())
        );
    });
}
