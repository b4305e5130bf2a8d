//! `--reconciler static`.

use std::fs;

use super::*;

#[test]
fn kubermatic_9047_a_name_is_followed_and_keeps_its_last_addresses() {
    in_private_network(|| {
        let hosts = scratch_dir().join("hosts");
        let name = |numbers: &[u8]| {
            fs::write(
                &hosts,
                numbers
                    .iter()
                    .map(|&it| format!("{} lb.test\n", host(it)))
                    .collect::<Vec<_>>()
                    .concat(),
            )
            .unwrap();
        };
        name(&[11, 12]);
        let settings = scratch_dir().join("host.conf");
        fs::write(&settings, "multi on\n").unwrap();
        network::configure(&format!("mount --bind {} /etc/hosts", hosts.display()));
        let site = Site::start(1, &[]);
        let client = site.via(1);
        let fronts = [11, 12, 13].map(|number| alias(&site, host(number), 1));
        let start = || {
            let mut command = Command::new(BINARY);
            command.env("RESOLV_HOST_CONF", &settings).args([
                "--reconciler=static",
                "--address=lb.test",
                "--kubeconfig",
            ]);
            Controller::from_command(command.arg(site.cluster.kubeconfig("trimtab")))
        };
        let leader = start();
        await_hosts(&client, &[11, 12]);
        name(&[12, 13, 14]);
        await_hosts(&client, &[12, 13]);

        name(&[]);
        eventually(|| gauge(&leader, "unresolved_names"), 1);
        site.assert_still(&leader, 10);
        // A successor has never seen the name resolve.
        let standby = start();
        standby.wait_for_log("standing by");
        assert!(leader.terminate().success());
        site.assert_still(&standby, 10);
        name(&[12, 13]);

        fronts[1].set(Link::Silent);
        await_hosts(&client, &[13]);
        fronts[2].set(Link::Cut);
        eventually(|| gauge(&standby, "all_checks_failing"), 1);
        client.delete(ENDPOINTS, "kubernetes");
        await_hosts(&client, &[13]);
        fronts[1].set(Link::Open);
        await_hosts(&client, &[12]);
    });
}

#[test]
fn a_flapping_address_is_damped() {
    in_private_network(|| {
        let site = Site::start(1, &[]);
        let client = site.via(1);
        let flapping = alias(&site, host(11), 1);
        let trimtab = site.spawn(&["--reconciler=static", "--address=198.18.0.1,198.18.0.11"]);
        await_hosts(&client, &[1, 11]);
        let watch = client.watch(ENDPOINTS);
        for flap in 1..=8 {
            for (link, line) in [
                (Link::Cut, "11:6443 is down"),
                (Link::Open, "11:6443 is ready"),
            ] {
                flapping.set(link);
                wait_until(line, || {
                    trimtab.log().matches(line).count() >= flap + usize::from(link == Link::Open)
                });
            }
        }
        assert!(
            watch.drain().count() <= 6,
            "16 changes of health should make far fewer writes"
        );
    });
}

#[test]
fn a_server_that_the_ca_does_not_vouch_for_gets_no_credentials_and_is_published_only_unchecked() {
    in_private_network(|| {
        let site = Site::start(1, &[]);
        let stranger = Cluster::start_with(Options {
            addresses: vec![host(20)],
            ..Options::default()
        });
        let args = ["--reconciler=static", "--address=198.18.0.1,198.18.0.20"];
        let checked = site.spawn(&args);
        checked.wait_for_log("198.18.0.20:6443 is down: cannot connect: invalid peer certificate");
        await_hosts(&site.via(1), &[1]);
        assert!(checked.terminate().success());
        let unchecked = site.spawn(&[&args[..], &["--health-checks=false"]].concat());
        await_hosts(&site.via(1), &[1, 20]);
        assert_eq!(
            unchecked.count("trimtab_apiserver_endpoints_checks_total", &[]),
            0
        );
        let has_seen_a_certificate = || {
            let metrics = stranger.read("/metrics", "text/plain").unwrap();
            String::from_utf8_lossy(&metrics).contains(r#"authentication_attempts{result="error"}"#)
        };
        assert!(!has_seen_a_certificate());
        // That series does appear when the server is shown one.
        let user = site.cluster.credentials("trimtab", None);
        let trusting = Client::new(&stranger.write_kubeconfig(&stranger.servers[0].url(), &user));
        assert_eq!(trusting.read("/readyz", "*/*").unwrap_err().code, 401);
        assert!(has_seen_a_certificate());
    });
}

#[test]
fn instances_with_different_flags_settle() {
    in_private_network(|| {
        let site = Site::start(1, &[]);
        let _second = alias(&site, host(11), 1);
        let start = |address| {
            site.spawn(&[
                "--reconciler=static",
                "--leader-elect=false",
                "--address",
                address,
            ])
        };
        let instances = [start("198.18.0.1"), start("198.18.0.11")];
        wait_until("both to give in", || {
            instances
                .iter()
                .all(|instance| instance.log().contains("keeps putting back"))
        });
        await_hosts(&site.via(1), &[1, 11]);
        await_checks(&instances[0], 3);
        site.assert_still(&instances[0], 10);
    });
}
