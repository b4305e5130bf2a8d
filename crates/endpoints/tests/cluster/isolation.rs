//! One object, or one client, must not hurt the rest.

use std::{io::Read, net::TcpStream, time::Instant};

use super::*;

#[test]
fn an_endpoints_with_thousands_of_subsets_holds_up_no_other_service() {
    let cluster = cluster_with_node();
    let ns = cluster.new_namespace("wide");
    let trimtab = Controller::start(BINARY, &cluster.kubeconfig("trimtab"), &[]);
    let subsets: Vec<_> = (1..=5000)
        .map(|port| json!({ "addresses": [{ "ip": format!("10.9.{}.{}", port / 250, port % 250 + 1) }], "ports": [{ "port": port }] }))
        .collect();
    hand_made(&ns, json!({ "subsets": subsets }));
    wait_until("the first slices", || {
        trimtab.count("trimtab_writes_total", &[]) > 20
    });
    pass_barrier(&cluster.new_namespace("narrow"), "other");
    assert!(
        trimtab.count("trimtab_writes_total", &[]) < 5000,
        "it waited for all the slices"
    );
}

#[test]
fn writes_that_admission_alters_are_slowed_down_and_explained() {
    let flags = [
        "--feature-gates=MutatingAdmissionPolicy=true",
        "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
    ];
    let cluster = Cluster::start_with(Options {
        flags: flags.map(String::from).into(),
        ..Options::default()
    });
    let kind = |name, plural| Kind::new("admissionregistration.k8s.io/v1beta1", name, plural);
    let rule = json!({ "apiGroups": ["discovery.k8s.io"], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["endpointslices"] });
    let strip = json!({ "patchType": "JSONPatch", "jsonPatch": { "expression": "[JSONPatch{op: 'add', path: '/metadata/ownerReferences', value: []}]" } });
    let policy = json!({ "matchConstraints": { "resourceRules": [rule] }, "reinvocationPolicy": "Never", "mutations": [strip] });
    cluster.create(
        kind("MutatingAdmissionPolicy", "mutatingadmissionpolicies"),
        json!({ "metadata": { "name": "strip" }, "spec": policy }),
    );
    cluster.create(
        kind(
            "MutatingAdmissionPolicyBinding",
            "mutatingadmissionpolicybindings",
        ),
        json!({ "metadata": { "name": "strip" }, "spec": { "policyName": "strip" } }),
    );
    let ns = cluster.new_namespace("stripped");
    let owner = json!({ "apiVersion": "v1", "kind": "Service", "name": "x", "uid": "x" });
    let probe = json!({ "metadata": { "generateName": "probe-", "ownerReferences": [owner] }, "addressType": "IPv4", "endpoints": [] });
    wait_until("the policy to be in force", || {
        ns.create(SLICE, probe.clone())["metadata"]["ownerReferences"].is_null()
    });

    let trimtab = Controller::start(
        BINARY,
        &cluster.kubeconfig("trimtab"),
        &["--controllers=endpointslice"],
    );
    let began = Instant::now();
    ns.create(SERVICE, service("web"));
    trimtab.wait_for_log("ownerReferences");
    wait_until("four pauses", || {
        trimtab.count("trimtab_futile_writes_total", &[]) >= 4
    });
    let writes = writes_in(&cluster, "trimtab", &ns).len();
    println!("{writes} writes in {:.1?}", began.elapsed());
    assert!(writes <= 14, "{writes} writes");
}

#[test]
fn idle_connections_are_closed_and_probes_still_answer() {
    let trimtab = &SHARED.1;
    let idle: Vec<_> = (0..600)
        .map(|_| TcpStream::connect(trimtab.address()).unwrap())
        .collect();
    assert_eq!(trimtab.get("/healthz").0, 200);
    for mut connection in idle {
        connection.set_read_timeout(Some(DEADLINE)).unwrap();
        connection.read_to_end(&mut Vec::new()).unwrap();
    }
}
