//! The default ServiceCIDR, the system namespaces, and `--once`.

use super::*;

const INCONSISTENT: &str = "KubernetesDefaultServiceCIDRInconsistent";

/// Deletes the default outright, and returns its successor.
fn replace_default(cluster: &Cluster) -> Value {
    let old = cluster.get(SERVICE_CIDR, "kubernetes")["metadata"]["uid"].take();
    cluster.delete(SERVICE_CIDR, "kubernetes");
    wait_for("a new default", || {
        let default = cluster.get(SERVICE_CIDR, "kubernetes");
        if default["metadata"]["uid"] == old {
            let _ = cluster.try_patch(
                SERVICE_CIDR,
                "kubernetes",
                json!({ "metadata": { "uid": old, "finalizers": null } }),
            );
        }
        (default["metadata"]["uid"] != old && condition(&default, "Ready")["status"] == "True")
            .then_some(default)
    })
}

fn creates(cluster: &Cluster, resource: &str) -> usize {
    cluster
        .writes("trimtab")
        .iter()
        .filter(|write| write.verb == "create" && write.resource == resource && write.code == 201)
        .count()
}

fn finish_deleting_namespace(cluster: &Cluster, name: &str) {
    cluster.delete(NAMESPACE, name);
    let emptied = merged(
        cluster.get(NAMESPACE, name),
        json!({ "spec": { "finalizers": [] } }),
    );
    cluster
        .call(
            "PUT",
            &cluster.path(NAMESPACE, &format!("{name}/finalize")),
            &emptied,
        )
        .unwrap();
}

#[test]
fn racing_replicas_restore_the_namespaces_and_a_default_that_no_api_server_can() {
    let cluster = cluster("10.96.0.0/16,fd00:a::/108");
    cluster.refuse(
        "servicecidrs",
        "CREATE",
        "request.userInfo.username == 'system:apiserver'",
    );
    let args = [
        "--service-cluster-ip-range",
        "10.96.0.0/16 , FD00:A::/108",
        "--leader-elect=false",
    ];
    let replicas = [trimtab(&cluster, &args), trimtab(&cluster, &args)];
    wait_until("Trimtab to be first", || {
        assert_eq!(
            replace_default(&cluster)["spec"]["cidrs"],
            json!(["10.96.0.0/16", "fd00:a::/108"])
        );
        finish_deleting_namespace(&cluster, "kube-node-lease");
        eventually(
            || cluster.get(NAMESPACE, "kube-node-lease")["status"]["phase"].take(),
            "Active",
        );
        creates(&cluster, "servicecidrs") > 0 && creates(&cluster, "namespaces") > 0
    });
    for replica in replicas {
        replica.wait_ready();
        assert!(
            !replica.log().contains("WARN") && !replica.log().contains("ERROR"),
            "{}",
            replica.log()
        );
    }
}

#[test]
fn a_default_that_is_being_moved_is_not_brought_back_from_the_old_flag() {
    let mut cluster = cluster("10.96.0.0/16");
    let old_flag = [
        "--service-cluster-ip-range=10.96.0.0/16",
        "--leader-elect=false",
    ];
    let running = trimtab(&cluster, &old_flag);
    cluster.create(SERVICE_CIDR, range("temporary", "10.200.0.0/24"));
    cluster.restart_server(0, &["--service-cluster-ip-range=10.97.0.0/16"]);
    // One that has seen the old default, and then one that has not.
    running.wait_ready();
    cluster.delete(SERVICE_CIDR, "kubernetes");
    let _ = cluster.try_patch(
        SERVICE_CIDR,
        "kubernetes",
        json!({ "metadata": { "finalizers": null } }),
    );
    let _restarted = Controller::spawn(BINARY, &cluster.kubeconfig("trimtab"), &old_flag);
    eventually(
        || cluster.get(SERVICE_CIDR, "kubernetes")["spec"]["cidrs"].take(),
        json!(["10.97.0.0/16"]),
    );
    assert_eq!(creates(&cluster, "servicecidrs"), 0);
}

#[test]
fn r12289_a_default_that_differs_is_reported_and_left_to_the_api_server() {
    let cluster = cluster("10.51.0.0/16");
    let trimtab = trimtab(&cluster, &["--service-cluster-ip-range=10.52.0.0/16"]);
    let message = cluster
        .within("default")
        .wait_for_event("kubernetes", INCONSISTENT);
    assert!(
        ["10.51.0.0/16", "10.52.0.0/16", "Either set the flag"]
            .iter()
            .all(|part| message.contains(part)),
        "{message}"
    );
    eventually(|| gauge(&trimtab, "default_mismatch", &[]), 1);
    assert_eq!(
        replace_default(&cluster)["spec"]["cidrs"],
        json!(["10.51.0.0/16"])
    );
    cluster.assert_no_request("trimtab", |it| it.is_write() && it.verb == "create");
}

#[test]
fn r131261_a_second_family_that_the_server_appends_is_left_with_one_warning() {
    let mut cluster = cluster("10.96.0.0/16");
    let trimtab = trimtab(&cluster, &["--service-cluster-ip-range=10.96.0.0/16"]);
    cluster.restart_server(0, &["--service-cluster-ip-range=10.96.0.0/16,fd00::/108"]);
    eventually(|| gauge(&trimtab, "default_mismatch", &[]), 1);
    cluster
        .within("default")
        .wait_for_event("kubernetes", INCONSISTENT);
    cluster.patch(
        SERVICE_CIDR,
        "kubernetes",
        json!({ "metadata": { "labels": { "looked-at": "again" } } }),
    );
    cluster.create(SERVICE_CIDR, range("later", "10.97.0.0/24"));
    eventually(
        || condition(&cluster.get(SERVICE_CIDR, "later"), "Ready")["status"].clone(),
        "True",
    );
    assert_eq!(trimtab.log().matches(INCONSISTENT).count(), 1);
    assert_eq!(
        cluster.get(SERVICE_CIDR, "kubernetes")["spec"]["cidrs"],
        json!(["10.96.0.0/16", "fd00::/108"])
    );
}

#[test]
fn readiness_fails_until_the_default_is_ready() {
    let cluster = cluster("10.96.0.0/16");
    let unready = json!([{ "type": "Ready", "status": "False", "reason": "Test", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z" }]);
    cluster.patch(
        SERVICE_CIDR,
        "kubernetes/status",
        json!({ "status": { "conditions": unready } }),
    );
    let watcher = Controller::spawn(BINARY, &cluster.kubeconfig("dry"), &["--dry-run"]);
    eventually(
        || watcher.get("/readyz"),
        (503, "the ServiceCIDR kubernetes is not Ready\n".to_owned()),
    );
    command(&cluster, &["--once"]).succeeded();
    watcher.wait_ready();
    cluster.assert_no_request("dry", |it| !it.is_read());
}

#[test]
fn once_exits_0_when_services_can_be_created_and_otherwise_says_why() {
    let cluster = cluster("10.96.0.0/29");
    let flag = "--service-cluster-ip-range=10.96.0.0/29";
    finish_deleting_namespace(&cluster, "kube-node-lease");
    cluster.delete(SERVICE_CIDR, "kubernetes");
    command(&cluster, &["--once", flag]).succeeded();
    assert!(!cluster.get(NAMESPACE, "kube-node-lease").is_null());
    let default = cluster.within("default");
    default.create(SERVICE, fixtures::service("first"));
    assert_eq!(default.list(LEASE).len(), 0);

    command(
        &cluster,
        &["--once", "--service-cluster-ip-range=10.97.0.0/29"],
    )
    .succeeded();
    assert_eq!(default.events("kubernetes", INCONSISTENT).len(), 1);

    (0..4).for_each(|number| {
        drop(default.create(SERVICE, fixtures::service(&format!("more-{number}"))));
    });
    assert_eq!(cluster.list(IP_ADDRESS).len(), 6);
    for (server, reason) in [
        (
            &*cluster.servers[0].url(),
            "all 6 IPv4 Service addresses are in use",
        ),
        ("https://127.0.0.1:1", "Connection refused"),
    ] {
        // On a busy machine the time may be up before the first lists are in, which is another reason.
        wait_until(reason, || {
            let output = command(
                &cluster,
                &["--once", "--timeout=2s", flag, "--api-server", server],
            );
            assert_eq!(output.code, 1, "{output:?}");
            output.stderr.lines().last().unwrap().contains(reason)
        });
    }
}

#[test]
fn flags_that_cannot_work_are_refused_by_name() {
    for (flag, cause) in [
        ("--timeout=3s", "--once"),
        ("--service-cluster-ip-range=10.96.0.1/16", "host bits"),
    ] {
        run(Command::new(BINARY).arg(flag)).refused(cause);
    }
}

#[test]
fn a_cluster_without_the_api_is_told_the_version() {
    // A server emulates only the three releases before it. As 1.33 it can still be told to leave the API out.
    let emulated = (tools::server_minor() - 3).max(32);
    let mut flags = vec![
        "--feature-gates=MultiCIDRServiceAllocator=false".into(),
        format!("--emulated-version=1.{emulated}"),
    ];
    if emulated > 32 {
        flags.push("--runtime-config=networking.k8s.io/v1/servicecidrs=false,networking.k8s.io/v1/ipaddresses=false".into());
    }
    let cluster = Cluster::start_with(Options {
        flags,
        ..Options::default()
    });
    command(&cluster, &["status"]).refused("Kubernetes 1.33 or later is needed");
    let trimtab = Controller::spawn(BINARY, &cluster.kubeconfig("trimtab"), &[]);
    assert!(
        trimtab.wait().code() == Some(1)
            && trimtab.log().contains("Kubernetes 1.33 or later is needed")
    );
}
