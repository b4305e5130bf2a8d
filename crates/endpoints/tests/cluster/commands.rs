//! `status`, `release --all`, and kubectl's habits.

use super::*;

fn json_of(output: Output) -> Value {
    serde_json::from_str(&output.succeeded()).unwrap()
}

#[test]
fn status_names_the_leader_its_mode_and_what_is_adopted() {
    let lab = Vacant::new("status");
    let _trimtab = lab.trimtab(&[]);
    web(&lab.ns, &["10.1.0.1"]);
    select(&lab.ns, Some("app=web"));
    eventually(|| managers(&lab.ns, "web"), [OURS]);
    let args = ["status", "-n=status", "--leader-elect-namespace=status"];
    let status = || json_of(lab.command(&[&args[..], &["-o=json"]].concat()));
    eventually(
        || status()["leaders"][0]["mode"].take(),
        "--services=all --controllers=endpointslice,endpoints,mirroring",
    );
    assert_eq!(
        status()["adopted"],
        json!([{ "namespace": "status", "name": "web", "selector": "app=web", "problem": null }])
    );
    let page = lab.command(&args).succeeded();
    assert!(page.contains("Upstream:  not seen"), "{page}");
}

#[test]
fn status_says_when_upstream_runs_too() {
    let lab = Vacant::new("status-upstream");
    let trimtab = lab.trimtab(&[]);
    let _kcm = lab.kcm();
    let mut services = 0;
    wait_until("upstream to win a race", || {
        services += 1;
        pass_barrier(&lab.ns, &format!("race-{services}"));
        trimtab.count("trimtab_endpoints_upstream_running", &[]) > 0
    });
    wait_until("status to say so", || {
        let page = lab.command(&["status", "--leader-elect-namespace=status-upstream"]);
        page.succeeded()
            .contains("Upstream:  running too: kube-controller-manager's")
    });
}

#[test]
fn release_all_goes_on_past_a_service_that_it_cannot_release() {
    let lab = Vacant::new("release-all");
    let ns = &lab.ns;
    let _kcm = lab.kcm();
    let _trimtab = lab.trimtab(&["--services=annotated"]);
    for (name, selector) in [("a", "app=a"), ("b", "app in (b,c)"), ("c", "app=c")] {
        let annotated = json!({ "metadata": { "annotations": { "trimtab.dev/selector": selector } }, "spec": { "selector": null } });
        ns.create(SERVICE, merged(service(name), annotated));
        eventually(|| managers(ns, name), [OURS]);
    }
    let output = lab.command(&["release", "--all", "-n", "release-all"]);
    assert!(
        output.code == 2 && output.stderr.contains("1 of 3 Services were not released"),
        "{output:?}"
    );
    assert_eq!(
        ["a", "b", "c"].map(|name| managers(ns, name)),
        [[UPSTREAMS], [OURS], [UPSTREAMS]]
    );
}

#[test]
fn after_release_a_server_side_apply_may_change_the_selector() {
    let lab = Vacant::new("apply");
    let _kcm = lab.kcm();
    let _trimtab = lab.trimtab(&["--services=annotated"]);
    let apply = |app: &str| {
        let typed = json!({ "apiVersion": "v1", "kind": "Service", "spec": { "selector": { "app": app } } });
        let path = scratch_dir().join("web.json");
        std::fs::write(&path, merged(service("web"), typed).to_string()).unwrap();
        lab.kubectl(&[
            "apply",
            "--server-side",
            "-n=apply",
            "-f",
            path.to_str().unwrap(),
        ])
        .succeeded();
    };
    apply("web");
    let adopted = lab.command(&["adopt", "apply/web"]);
    assert!(
        adopted.stderr.contains("`exec`") && adopted.stderr.contains("readiness gates"),
        "{adopted:?}"
    );
    lab.command(&["release", "apply/web"]).succeeded();
    apply("other");
    assert_eq!(
        lab.ns.get(SERVICE, "web")["spec"]["selector"]["app"],
        "other"
    );
}

#[test]
fn a_service_is_named_as_kubectl_names_it() {
    let ns = namespace("habits");
    web(&ns, &["10.1.0.1"]);
    let kubeconfig = SHARED.0.kubeconfig("person");
    let explain = |args: &[&str]| command(&kubeconfig, &[&["explain"], args].concat()).succeeded();
    let page = explain(&["habits/web"]);
    assert_eq!(explain(&["svc/web", "-n", "habits"]), page);
    assert_eq!(explain(&["--namespace=habits", "web"]), page);

    let mut config: Value = serde_json::from_slice(&std::fs::read(&kubeconfig).unwrap()).unwrap();
    config["contexts"][0]["context"]["namespace"] = "habits".into();
    std::fs::write(&kubeconfig, config.to_string()).unwrap();
    assert_eq!(explain(&["web"]), page);
}

#[test]
fn yaml_says_what_json_says() {
    web(&namespace("forms"), &["10.1.0.1"]);
    let explain = |form| {
        command(
            &SHARED.0.kubeconfig("person"),
            &["explain", "forms/web", "-o", form],
        )
    };
    let yaml: Value = serde_yaml::from_str(&explain("yaml").succeeded()).unwrap();
    assert_eq!(yaml["pods"][0]["ready"], true);
    assert_eq!(yaml, json_of(explain("json")));
}

#[test]
fn completion_needs_no_cluster() {
    let script = run(Command::new(BINARY).args(["completion", "bash"])).succeeded();
    assert!(script.contains("adopt") && script.contains("--all-namespaces"));
}

#[test]
fn with_trimtab_dead_status_fails_and_release_waits_for_nobody() {
    let lab = Vacant::new("dead");
    lab.install_crds(POLICY_CRD);
    let ns = &lab.ns;
    let trimtab = lab.trimtab(&["--services=annotated"]);
    ns.create(POD, pod("db-1", "db", "n1", "10.1.0.1"));
    ns.create(SERVICE, bare_service("db"));
    ns.create(ENDPOINT_POLICY, pod_policy("db", json!({})));
    let annotated = json!({ "metadata": { "annotations": { "trimtab.dev/selector": "app=db" } } });
    let names: Vec<_> = (0..20).map(|number| format!("web-{number}")).collect();
    for name in &names {
        ns.create(SERVICE, merged(bare_service(name), annotated.clone()));
    }
    eventually(
        || (ns.list(SLICE).len(), verdict(ns)[1] == "Serving"),
        (21, true),
    );
    let command = |args: &[&str]| {
        lab.command(&[args, &["-n=dead", "--leader-elect-namespace=dead"]].concat())
    };
    command(&["status"]).succeeded();

    assert!(trimtab.terminate().success());
    let status = command(&["status"]);
    assert!(
        status.code == 1 && status.stdout.contains("nobody keeps these Services"),
        "{status:?}"
    );
    assert!(
        status.stdout.contains("NoController") && !status.stdout.contains("Serving"),
        "{status:?}"
    );
    assert!(
        command(&["explain", "db"])
            .succeeded()
            .contains("nobody keeps this Service")
    );

    let _kcm = lab.kcm();
    let began = std::time::Instant::now();
    let all = command(&["release", "--all"]);
    assert!(
        all.code == 1 && all.stderr.contains("Delete the Service"),
        "{all:?}"
    );
    assert!(began.elapsed() < DEADLINE, "5 s for each would be 100 s");
    assert!(names.iter().all(|name| managers(ns, name) == [UPSTREAMS]));
    command(&["release", "db"]).refused("no selector to go back to");
    names.iter().for_each(|name| ns.delete(SERVICE, name));
}
