//! What every binary shares: flags, credentials, permissions, the Lease, shutdown.

use std::fs;

use super::*;

fn bare() -> Command {
    let mut command = Command::new(BINARY);
    command.env_clear().env("HOME", scratch_dir());
    command
}

fn file(content: impl AsRef<[u8]>) -> std::path::PathBuf {
    let path = scratch_dir().join("config");
    fs::write(&path, content).unwrap();
    path
}

fn kubeconfig(server: &str) -> String {
    format!(
        "current-context: c\ncontexts:\n- name: c\n  context: {{cluster: c, user: u}}\nusers:\n- name: u\n  user: {{token: s3cret}}\nclusters:\n- name: c\n  cluster:\n    server: {server}\n"
    )
}

#[test]
fn a_wrong_flag_is_named_in_one_line() {
    for flag in [
        "--max-endpoints-per-slice=0",
        "--max-endpoints-per-slice=1001",
        "--controllers=endpoint",
        "--services=some",
        "--api-server=ftp://x",
        "--http-address=8080",
        "--log-level=verbose",
        "--log-format=xml",
        "--leader-elect=maybe",
        "--leader-elect-namespace=A/b",
        "--resync-period=5",
        "--no-such-flag",
    ] {
        run(bare().arg(flag)).refused_with(2, flag.split('=').next().unwrap());
    }
    run(bare().env("TRIMTAB_WORKERS", "many")).refused_with(2, "--workers");
}

#[test]
fn a_wrong_kubeconfig_is_named_in_one_line_without_its_secrets() {
    let good = kubeconfig("https://127.0.0.1:1");
    for (content, args, cause) in [
        (
            good.replace("{token: s3cret}", "{token: s3cret"),
            &[][..],
            "kubeconfig",
        ),
        (good.replace("{token: s3cret}", "s3cret"), &[], "kubeconfig"),
        (good.clone(), &["--context", "other"], "other"),
        (
            good.clone() + "    insecure-skip-tls-verify: true\n",
            &[],
            "insecure-skip-tls-verify",
        ),
        (
            good.clone() + "    certificate-authority: gone.crt\n",
            &[],
            "gone.crt",
        ),
        (String::new(), &[], "context"),
    ] {
        let path = file(content);
        let output = run(bare().arg("--kubeconfig").arg(&path).args(args));
        output.refused_with(1, cause);
        assert!(
            output.stderr.contains(path.to_str().unwrap()) && !output.stderr.contains("s3cret"),
            "{output:?}"
        );
    }
    run(bare().args(["--kubeconfig", "/no/such/file"])).refused_with(1, "/no/such/file");
}

type Source<'a> = &'a dyn Fn(&mut Command) -> &mut Command;

/// The server and its source, from the first log line.
fn choice(command: &mut Command) -> String {
    let child = Child::spawn(command);
    child.wait_for_log("waiting for an API server");
    assert!(child.terminate().success());
    child
        .log()
        .lines()
        .next()
        .unwrap()
        .split("uses API server ")
        .nth(1)
        .unwrap()
        .to_owned()
}

#[test]
fn a_flag_beats_a_variable_beats_the_kubeconfig_beats_the_service_account() {
    network::in_private_network(|| {
        let account = "/var/run/secrets/kubernetes.io/serviceaccount";
        let ca = file(pki::Authority::new("ca").pem());
        network::configure(&format!(
            "mount -t tmpfs none /var/run && mkdir -p {account} && cd {account} && echo t >token && echo pod >namespace && cp {} ca.crt",
            ca.display()
        ));
        let [by_flag, by_trimtab_variable, by_variable] =
            [3, 4, 5].map(|port| file(kubeconfig(&format!("https://127.0.0.1:{port}"))));
        let home = scratch_dir();
        fs::create_dir(home.join(".kube")).unwrap();
        fs::write(home.join(".kube/config"), kubeconfig("https://127.0.0.1:6")).unwrap();
        let named = |path: &Path| format!("kubeconfig {}", path.display());
        let sources: [(String, Source); 7] = [
            ("--api-server".into(), &|it| {
                it.arg("--api-server=127.0.0.1:1")
            }),
            ("TRIMTAB_API_SERVER".into(), &|it| {
                it.env("TRIMTAB_API_SERVER", "127.0.0.1:2")
            }),
            (named(&by_flag), &|it| it.arg("--kubeconfig").arg(&by_flag)),
            (named(&by_trimtab_variable), &|it| {
                it.env("TRIMTAB_KUBECONFIG", &by_trimtab_variable)
            }),
            (named(&by_variable), &|it| {
                it.env("KUBECONFIG", format!("/missing:{}", by_variable.display()))
            }),
            (named(&home.join(".kube/config")), &|it| {
                it.env("HOME", &home)
            }),
            ("the Pod's service account".into(), &|it| {
                it.env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
                    .env("KUBERNETES_SERVICE_PORT", "7")
            }),
        ];
        for (rank, (name, stronger)) in sources.iter().enumerate() {
            for (_, weaker) in &sources[rank + 1..] {
                assert_eq!(
                    choice(stronger(weaker(&mut bare()))),
                    format!("https://127.0.0.1:{}, named by {name}", rank + 1)
                );
            }
        }
        assert!(
            choice(sources[6].1(bare().env("TRIMTAB_API_SERVER", "")))
                .starts_with("https://127.0.0.1:7")
        );
    });
}

#[test]
fn without_any_configuration_the_message_says_what_was_looked_for() {
    network::in_private_network(|| {
        network::configure("mount -t tmpfs none /var/run");
        run(&mut bare()).refused_with(
            1,
            "no --kubeconfig, KUBECONFIG or ~/.kube/config, and no Pod service account",
        );
    });
}

#[test]
fn refused_credentials_end_the_process_and_are_not_logged() {
    let lab = Vacant::new("refused");
    let trimtab = Controller::spawn(
        BINARY,
        &lab.write_kubeconfig(&lab.servers[0].url(), &json!({ "token": "s3cret" })),
        &["--log-level=trace"],
    );
    assert_eq!(trimtab.wait().code(), Some(1));
    assert!(
        trimtab
            .log()
            .contains("refuses the credentials from kubeconfig")
            && !trimtab.log().contains("s3cret")
    );
}

#[test]
fn a_missing_permission_is_named_and_keeps_the_process_unready() {
    let lab = Vacant::new("rbac");
    let rule = |verbs: &[&str], resources: &[&str]| json!({ "apiGroups": ["*"], "verbs": verbs, "resources": resources });
    let mut rules = vec![
        rule(
            &["get", "list", "watch"],
            &[
                "pods",
                "services",
                "endpoints",
                "endpointslices",
                "endpointpolicies",
            ],
        ),
        rule(
            &["*"],
            &[
                "endpoints",
                "leases",
                "events",
                "services/status",
                "services/finalizers",
                "endpoints/finalizers",
            ],
        ),
    ];
    let trimtab = Controller::spawn(
        BINARY,
        &lab.restricted_kubeconfig("rbac", &json!(rules)),
        &["--leader-elect-namespace=rbac"],
    );
    for (missing, grant) in [
        (
            r#"cannot list resource "nodes""#,
            rule(&["list", "watch"], &["nodes"]),
        ),
        (
            "missing permission to create endpointslices.discovery.k8s.io, update",
            rule(&["*"], &["endpointslices"]),
        ),
    ] {
        wait_until(
            missing,
            || matches!(trimtab.get("/readyz"), (503, body) if body.contains(missing)),
        );
        trimtab.wait_for_log(missing);
        assert_eq!(trimtab.get("/healthz").0, 200);
        rules.push(grant);
        lab.patch(CLUSTER_ROLE, "rbac", json!({ "rules": rules }));
    }
    trimtab.wait_ready();
    web(&lab.ns, &["10.1.0.1"]);
}

#[test]
fn a_standby_is_warm_and_silent_and_takes_over_at_sigterm() {
    let lab = Vacant::new("standby");
    // On a busy machine the leader could otherwise be late, and the standby would rightly stand in.
    let patient = "--leader-elect-retry-period=7s";
    let leader = lab.trimtab(&["--log-format=json", patient]);
    web(&lab.ns, &["10.1.0.1"]);
    let standby = lab.trimtab(&[patient]);
    standby.wait_for_log("standing by");
    lab.ns.set_ready("p0", false);
    eventually(|| lab.ns.published("web"), ["10.1.0.1 unready"]);
    assert_eq!(
        (
            leader.leads(),
            standby.leads(),
            standby.count("trimtab_writes_total", &[])
        ),
        (true, false, 0)
    );
    let lists = |of_one: bool| {
        lab.requests("standby")
            .iter()
            // A kind that is not installed is asked for again and again.
            .filter(|it| it.verb == "list" && it.code != 404 && it.name.is_empty() != of_one)
            // Policies that other tests have left here have their Leases read by name.
            .filter(|it| !of_one || it.resource == "pods")
            .count()
    };
    let lists_before = lists(false);

    assert!(leader.terminate().success());
    assert!(leader.log().contains("gave up the Lease"));
    assert!(
        leader
            .log()
            .lines()
            .all(|line| serde_json::from_str::<Value>(line)
                .is_ok_and(|it| it["message"].is_string()))
    );
    lab.ns.set_ready("p0", true);
    eventually(|| lab.ns.published("web"), ["10.1.0.1"]);
    assert_eq!(lists(false), lists_before);
    // Each leader's two Pod controllers ask once how far the Pods have got.
    eventually(|| lists(true), 4);
    let lease = lab.ns.get(LEASE, "trimtab-endpoints");
    assert_eq!(
        (
            &lease["spec"]["leaseDurationSeconds"],
            &lease["spec"]["leaseTransitions"]
        ),
        (&json!(15), &json!(1))
    );
}

#[test]
fn a_frozen_leader_is_replaced_and_writes_nothing_when_it_wakes() {
    let lab = Vacant::new("frozen");
    let leader = lab.trimtab(&[]);
    web(&lab.ns, &["10.1.0.1"]);
    let standby = lab.trimtab(&[]);
    leader.wait_idle();
    let written = leader.count("trimtab_writes_total", &[r#"result="ok""#]);
    leader.signal(Signal::STOP);
    lab.ns.set_ready("p0", false);
    eventually(|| lab.ns.published("web"), ["10.1.0.1 unready"]);
    standby.wait_until("lead", || standby.leads());
    leader.signal(Signal::CONT);
    leader.wait_for_log("standing by");
    assert_eq!(
        (
            standby.leads(),
            leader.count("trimtab_writes_total", &[r#"result="ok""#])
        ),
        (true, written)
    );
    assert!(
        lab.written().iter().all(|write| write.code < 300),
        "{:?}",
        lab.written()
    );
}

#[test]
fn a_dry_run_sends_only_reads() {
    let lab = Vacant::new("dry");
    create_web(&lab.ns, &["10.1.0.1", "127.0.0.1"]);
    let trimtab = lab.trimtab(&["--dry-run"]);
    trimtab.wait_for_log("would create Endpoints dry/web: it is missing");
    trimtab.wait_idle();
    assert!(trimtab.count("trimtab_writes_total", &[r#"result="dry_run""#]) >= 2);
    assert!(trimtab.terminate().success());
    lab.assert_no_request("dry", |it| !it.is_read());
}
