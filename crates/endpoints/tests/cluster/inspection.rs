//! `diff`, `explain`, and the dry run as a monitor.

use super::*;

fn reader(lab: &Vacant) -> std::path::PathBuf {
    let resources = [
        "pods",
        "services",
        "nodes",
        "endpoints",
        "endpointslices",
        "namespaces",
        "endpointpolicies",
    ];
    let rules =
        json!([{ "apiGroups": ["*"], "resources": resources, "verbs": ["get", "list", "watch"] }]);
    let kubeconfig = lab.restricted_kubeconfig(&format!("{}-reader", lab.ns.namespace()), &rules);
    wait_until("the role to take effect", || {
        Client::new(&kubeconfig)
            .call("GET", "/api/v1/nodes", &Value::Null)
            .is_ok()
    });
    kubeconfig
}

type Plant = fn(&Client, &str, &str);

/// A Service's name, how its fault is planted, and a line that `diff` then prints.
const FAULTS: [(&str, Plant, &str); 12] = [
    (
        "readiness",
        |ns, name, _| ns.set_ready(name, false),
        "+ EndpointSlice 10.250.0.1 readiness(",
    ),
    (
        "dead-pod",
        |ns, name, _| ns.delete(POD, name),
        "- Endpoints     10.250.0.1 dead-pod(",
    ),
    (
        "new-pod",
        |ns, name, _| drop(ns.create(POD, pod("extra", name, "n1", "10.1.0.9"))),
        "+ EndpointSlice 10.1.0.9",
    ),
    (
        "no-slice",
        |ns, _, slice| ns.delete(SLICE, slice),
        ": an IPv4 slice",
    ),
    (
        "no-endpoints",
        |ns, name, _| ns.delete(ENDPOINTS, name),
        "no-endpoints: the object",
    ),
    (
        "port",
        |ns, _, slice| {
            drop(ns.patch(
                SLICE,
                slice,
                json!({ "ports": [{ "name": "http", "port": 1 }] }),
            ));
        },
        "on http:1/TCP",
    ),
    (
        "label",
        |ns, name, _| {
            drop(ns.patch(
                SERVICE,
                name,
                json!({ "metadata": { "labels": { "a": "b" } } }),
            ));
        },
        "label a=b",
    ),
    (
        "hints",
        |ns, name, _| {
            drop(ns.patch(
                SERVICE,
                name,
                json!({ "spec": { "trafficDistribution": "PreferClose" } }),
            ));
        },
        "for=a",
    ),
    (
        "owner",
        |ns, _, slice| {
            drop(ns.patch(
                SLICE,
                slice,
                json!({ "metadata": { "ownerReferences": null } }),
            ));
        },
        "owner Service owner",
    ),
    (
        "mirror",
        |ns, name, _| drop(ns.patch(SERVICE, name, json!({ "spec": { "selector": null } }))),
        "mirroring-controller",
    ),
    (
        "doubled",
        |ns, _, slice| {
            drop(ns.create(
                SLICE,
                merged(
                    ns.get(SLICE, slice),
                    json!({ "metadata": { "name": "zzz", "resourceVersion": null } }),
                ),
            ));
        },
        "- EndpointSlice zzz: an IPv4 slice",
    ),
    (
        "orphan",
        |ns, name, _| {
            ns.delete(SERVICE, name);
            ns.create(ENDPOINTS, json!({ "metadata": { "name": name } }));
        },
        "- Endpoints     orphan: the object",
    ),
];

#[test]
fn diff_reports_each_kind_of_fault_and_the_dry_run_counts_them() {
    let lab = Vacant::new("diff");
    let ns = &lab.ns;
    let trimtab = lab.trimtab(&[]);
    let kubeconfig = reader(&lab);
    FAULTS
        .iter()
        .map(|fault| fault.0)
        .chain(["healthy"])
        .for_each(|name| pass_barrier(ns, name));
    trimtab.wait_idle();
    assert!(trimtab.terminate().success());
    assert_eq!(command(&kubeconfig, &["diff"]).succeeded(), "");

    for (service, plant, _) in FAULTS {
        plant(ns, service, name(&ns.slices(service)[0]));
    }
    let output = command(&kubeconfig, &["diff", "-n", "diff"]);
    assert_eq!(output.code, 1, "{output:?}");
    for (service, _, line) in FAULTS {
        let section = output
            .stdout
            .split(&format!("diff/{service}\n"))
            .nth(1)
            .and_then(|rest| rest.split("\ndiff/").next());
        assert!(
            section.is_some_and(|section| section.contains(line)),
            "{service} lacks {line:?} in\n{}",
            output.stdout
        );
    }
    let report: Value =
        serde_json::from_str(&command(&kubeconfig, &["diff", "-o", "json"]).stdout).unwrap();
    assert_eq!(items(&report["services"]).count(), FAULTS.len());
    assert_eq!(report["services"][0]["differences"][0]["change"], "remove");

    let monitor = Controller::start(BINARY, &kubeconfig, &["--dry-run"]);
    eventually(
        || monitor.count("trimtab_endpoints_services_differing", &[]),
        12,
    );
    let _trimtab = lab.trimtab(&[]);
    eventually(
        || monitor.count("trimtab_endpoints_services_differing", &[]),
        0,
    );
}

#[test]
fn diff_does_not_report_a_change_in_flight() {
    use trimtab_lab::proxy::{Fault, Gate, Meddler};
    let lab = Vacant::new("in-flight");
    create_web(&lab.ns, &["10.1.0.1"]);
    let second_look = Gate::default();
    let (sent, arrived) = std::sync::mpsc::channel();
    let mut looks = 0;
    second_look.shut(true);
    let held = second_look.clone();
    let meddler = Meddler::start(&lab, move |_, url| {
        looks += i32::from(url.contains("/nodes?"));
        if looks == 2 && url.contains("/nodes?") {
            sent.send(())
                .map_or(Fault::None, |()| Fault::HoldRequest(held.clone()))
        } else {
            Fault::None
        }
    });
    let kubeconfig = lab.kubeconfig("person");
    std::thread::scope(|scope| {
        let diff = scope.spawn(|| {
            command(
                &kubeconfig,
                &["diff", "-n", "in-flight", "--api-server", &meddler.url],
            )
        });
        arrived.recv_timeout(DEADLINE).unwrap();
        lab.trimtab(&[]).wait_idle();
        second_look.shut(false);
        assert_eq!(diff.join().unwrap().succeeded(), "");
    });
}

#[test]
fn explain_gives_each_pods_reason() {
    let lab = Vacant::new("explain");
    let ns = &lab.ns;
    let spec =
        json!({ "selector": { "tier": "front" }, "ports": [{ "port": 80, "targetPort": "http" }] });
    let auto = json!({ "annotations": { "service.kubernetes.io/topology-mode": "Auto" } });
    ns.create(
        SERVICE,
        merged(service("web"), json!({ "metadata": auto, "spec": spec })),
    );
    let container = json!({ "name": "main", "image": "app", "ports": [{ "name": "http", "containerPort": 8080 }] });
    let cases = [
        ("fine", json!({}), ""),
        (
            "unready",
            json!({ "status": { "conditions": readiness(false) } }),
            "it is not ready",
        ),
        ("leaving", json!({}), "it is terminating"),
        (
            "six",
            json!({ "status": { "podIP": "fd00::1", "podIPs": [{ "ip": "fd00::1" }] } }),
            "it has no IPv4 address",
        ),
        ("pending", json!({ "status": null }), "it has no IP yet"),
        (
            "portless",
            json!({ "spec": { "containers": [{ "name": "main", "image": "app" }] } }),
            "it has no TCP port named http",
        ),
        (
            "lost",
            json!({ "spec": { "nodeName": "gone" } }),
            "its Node gone is unknown",
        ),
        (
            "typo",
            json!({ "metadata": { "labels": { "tier": "fornt" } } }),
            "its label tier=fornt misses tier=front",
        ),
        (
            "bare",
            json!({ "metadata": { "labels": { "tier": null } } }),
            "it has no label tier, and so misses tier=front",
        ),
    ];
    for (number, (name, patch, _)) in cases.iter().enumerate() {
        let common = json!({ "metadata": { "labels": { "tier": "front" } }, "spec": { "containers": [container] } });
        ns.create(
            POD,
            merged(
                merged(
                    pod(name, "web", "n1", &format!("10.1.0.{}", number + 1)),
                    common,
                ),
                patch.clone(),
            ),
        );
    }
    ns.create(POD, pod("unrelated", "db", "n1", "10.1.0.99"));
    ns.delete_with_grace(POD, "leaving", 3600);

    let trimtab = lab.trimtab(&[]);
    eventually(|| ns.published("web").len(), 4);
    trimtab.wait_idle();
    let kubeconfig = reader(&lab);
    let report: Value = serde_json::from_str(
        &command(&kubeconfig, &["explain", "explain/web", "-o", "json"]).succeeded(),
    )
    .unwrap();
    assert_eq!(items(&report["pods"]).count(), cases.len());
    for (name, _, reason) in cases {
        let verdict = items(&report["pods"])
            .find(|pod| pod["name"] == name)
            .unwrap();
        assert_eq!(
            (text(&verdict["reasons"][0]), &verdict["ready"]),
            (reason, &json!(name == "fine"))
        );
    }
    let page = command(&kubeconfig, &["explain", "explain/web"]).succeeded();
    assert!(
        page.contains("no topology hints: the Ready Nodes are in fewer than two zones"),
        "{page}"
    );
    // It asks for Trimtab's own Leases by name, and does without them here.
    let is_confined = |request: &Request| {
        request.namespace == "explain"
            || (request.resource == "leases" && request.name.starts_with("trimtab-endpoints"))
            || ["nodes", "/readyz", "/apis/trimtab.dev/v1alpha1"].contains(&&*request.resource)
    };
    lab.assert_no_request("explain-reader", |it| !is_confined(it));

    ns.patch(SERVICE, "web", json!({ "spec": { "selector": null } }));
    assert!(
        command(&kubeconfig, &["explain", "explain/web"])
            .succeeded()
            .contains("slices from its old one still take traffic")
    );
}

#[test]
fn explain_starts_with_what_is_published_and_calls_no_missing_pod_ready() {
    let lab = Vacant::new("unpublished");
    let kcm = lab.kcm();
    web(&lab.ns, &["10.1.0.1"]);
    kcm.kill();
    lab.ns.create(POD, pod("late", "web", "n1", "10.1.0.2"));
    let page = lab.command(&["explain", "unpublished/web"]).succeeded();
    assert_eq!(
        page.lines().nth(1).unwrap(),
        format!(
            "Slices:   1 of 1 endpoints are ready, in 1 slice managed by {UPSTREAMS}, last written by kube-controller-manager"
        )
    );
    let late = page.lines().find(|line| line.starts_with("late")).unwrap();
    assert!(
        late.contains("none lists it") && !late.contains("ready"),
        "{late}"
    );
}

#[test]
fn what_does_not_exist_is_named_with_status_2() {
    let lab = Vacant::new("unknown");
    for (args, cause) in [
        (
            &["explain", "unknown/web"][..],
            r#"there is no Service "web" in namespace "unknown""#,
        ),
        (
            &["explain", "nowhere/web"],
            r#"there is no namespace "nowhere""#,
        ),
        (
            &["explain", "web"],
            r#"there is no Service "web" in namespace "default""#,
        ),
        (&["explain", "a/b/c"], "NAMESPACE/NAME"),
        (&["explain", "web", "-A"], "use -n in place of -A"),
        (&["adopt", "unknown/a b?"], r#"there is no Service "a b?""#),
        (
            &["release", "nowhere/web"],
            r#"there is no namespace "nowhere""#,
        ),
        (
            &["diff", "-n", "nowhere"],
            r#"there is no namespace "nowhere""#,
        ),
        (&["diff", "--api-server=127.0.0.1:1"], "Connection refused"),
    ] {
        lab.command(args).refused_with(2, cause);
    }
}
