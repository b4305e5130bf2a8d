//! Beside a running kube-controller-manager: annotated Services, `adopt`, `release`, and no duel.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::{Duration, Instant},
};

use super::*;

/// Replays a watch on the slices, and checks that `ips` are ready in some slice after every event.
fn assert_always_published(watch: &Watch, before: usize, ips: &[&str]) {
    let mut slices = BTreeMap::new();
    for (position, seen) in watch.drain().enumerate() {
        let listed = if seen.change == "DELETED" {
            &Value::Null
        } else {
            &seen.object["endpoints"]
        };
        let endpoints = items(listed).map(describe_endpoint);
        slices.insert(name(&seen.object).to_owned(), endpoints.collect::<Vec<_>>());
        let missing: Vec<_> = ips
            .iter()
            .filter(|ip| !slices.values().flatten().any(|listed| listed == *ip))
            .collect();
        assert!(
            position + 1 < before || missing.is_empty(),
            "{missing:?} missing after {} {}",
            seen.change,
            name(&seen.object)
        );
    }
    assert!(slices.len() > before, "the watch saw no hand-over");
}

#[test]
fn adopt_and_release_under_churn_never_drop_a_ready_pod() {
    let lab = Vacant::new("adopt");
    let ns = &lab.ns;
    let _kcm = lab.kcm();
    let steady = ["10.1.0.1", "10.1.0.2", "10.1.0.3"];
    web(ns, &steady);
    pass_barrier(ns, "bystander");
    let trimtab = lab.trimtab(&["--services=annotated", "--max-endpoints-per-slice=2"]);
    let watch = ns.watch(SLICE);
    let before = ns.list(SLICE).len();
    let done = AtomicBool::new(false);
    let outputs = std::thread::scope(|scope| {
        scope.spawn(|| {
            for number in (10..250).cycle().take_while(|_| !done.load(SeqCst)) {
                ns.create(POD, pod("churn", "web", "n1", &format!("10.2.0.{number}")));
                ns.set_ready("churn", false);
                ns.delete(POD, "churn");
            }
        });
        let steps = [
            "adopt", "adopt", "release", "release", "adopt", "release", "adopt",
        ];
        let outputs =
            steps.map(|step| (step, lab.command(&[step, "adopt/web"]), managers(ns, "web")));
        done.store(true, SeqCst);
        outputs
    });
    for (step, output, managers) in outputs {
        output.succeeded();
        assert!(
            managers
                .iter()
                .all(|manager| manager == if step == "adopt" { OURS } else { UPSTREAMS }),
            "after {step}: {managers:?}"
        );
    }
    eventually(|| [ns.published("web"), ns.listed("web")], [steady; 2]);
    assert_eq!(
        ns.get(SERVICE, "web")["metadata"]["annotations"],
        json!({ "trimtab.dev/selector": "app=web" })
    );

    // A deployment tool puts the selector back, and leaves the annotation.
    ns.patch(
        SERVICE,
        "web",
        json!({ "spec": { "selector": { "app": "web" } } }),
    );
    eventually(|| managers(ns, "web"), [UPSTREAMS]);
    eventually(
        || ns.get(ENDPOINTS, "web")["metadata"]["labels"].clone(),
        json!({ "endpoints.kubernetes.io/managed-by": "endpoint-controller" }),
    );
    assert_always_published(&watch, before, &steady);
    lab.assert_no_request("adopt", |it| {
        it.is_write() && !(it.namespace == "adopt" && it.name.starts_with("web"))
    });
    assert_eq!(trimtab.count("trimtab_endpoints_upstream_running", &[]), 0);
}

#[test]
fn adopt_needs_a_running_trimtab_and_either_command_can_be_interrupted() {
    let lab = Vacant::new("interrupted");
    let ns = &lab.ns;
    let kcm = lab.kcm();
    web(ns, &["10.1.0.1"]);
    let watch = ns.watch(SLICE);
    let original = ns.get(SERVICE, "web");
    let is_as_it_was = || {
        let service = ns.get(SERVICE, "web");
        (&service["spec"], &service["metadata"]["annotations"]) == (&original["spec"], &Value::Null)
    };
    let monitor = lab.trimtab(&["--dry-run"]);
    lab.command(&["adopt", "interrupted/web", "--timeout=1s"])
        .refused_with(2, "no Trimtab is running");
    assert!(is_as_it_was());
    drop(monitor);

    let adopt = Child::spawn(
        Command::new(BINARY)
            .args(["adopt", "interrupted/web", "--kubeconfig"])
            .arg(lab.kubeconfig("person")),
    );
    wait_until("the first step", || !is_as_it_was());
    adopt.kill();
    let trimtab = lab.trimtab(&["--services=annotated"]);
    lab.command(&["adopt", "interrupted/web"]).succeeded();
    assert_eq!(managers(ns, "web"), [OURS]);

    // With upstream down, the selector goes back but Trimtab's slices stay, and stay current.
    kcm.kill();
    lab.command(&["release", "interrupted/web", "--timeout=1s"])
        .refused_with(2, "has written no slice yet");
    ns.create(POD, pod("p1", "web", "n1", "10.1.0.2"));
    eventually(|| ns.published("web").len(), 2);
    // With Trimtab down, the command clears its slices up.
    trimtab.kill();
    let _kcm = lab.kcm();
    lab.command(&["release", "interrupted/web"]).succeeded();
    assert_eq!(
        (managers(ns, "web"), is_as_it_was()),
        (vec![UPSTREAMS.to_owned()], true)
    );
    assert_always_published(&watch, 1, &["10.1.0.1"]);
}

#[test]
fn release_waits_for_a_slow_upstream_to_list_every_ready_pod() {
    let lab = Vacant::new("slow");
    let ns = &lab.ns;
    let kcm = lab.kcm();
    web(ns, &["10.1.0.1"]);
    let trimtab = lab.trimtab(&["--services=annotated"]);
    ns.patch(
        SERVICE,
        "web",
        json!({ "metadata": { "annotations": { "trimtab.dev/adopting": "true" } } }),
    );
    eventually(|| ns.slices("web").len(), 2);
    kcm.signal(Signal::STOP);
    ns.create(POD, pod("late", "web", "n1", "10.1.0.2"));
    wait_until("Trimtab to list it", || {
        ns.published("web").iter().any(|it| it == "10.1.0.2")
    });
    trimtab.kill();
    let watch = ns.watch(SLICE);
    let impatient = lab.command(&["release", "slow/web", "--timeout=1s"]);
    assert!(
        impatient.code == 2
            && impatient
                .stderr
                .contains("has yet to list the ready Pod late"),
        "{impatient:?}"
    );

    let release = Child::spawn(
        Command::new(BINARY)
            .args(["release", "slow/web", "--kubeconfig"])
            .arg(lab.kubeconfig("person")),
    );
    release.wait_for_log("waiting for kube-controller-manager to list the ready Pod late");
    kcm.signal(Signal::CONT);
    assert!(release.wait().success(), "{}", release.log());
    assert_eq!(managers(ns, "web"), [UPSTREAMS]);
    assert_eq!(
        watch.until(|seen| seen.change != "ADDED").change,
        "MODIFIED",
        "upstream lists it first"
    );
}

#[test]
fn an_annotation_selects_what_a_service_cannot() {
    let ns = namespace("annotated");
    web(&ns, &["10.1.0.1", "10.1.0.2"]);
    ns.create(POD, pod("canary", "web-canary", "n1", "10.1.0.3"));
    select(&ns, Some("app in (web, web-canary), !quarantined\n"));
    ns.patch(
        POD,
        "p1",
        json!({ "metadata": { "labels": { "quarantined": "" } } }),
    );
    eventually(
        || [ns.published("web"), ns.listed("web")],
        [["10.1.0.1", "10.1.0.3"]; 2],
    );
    assert_eq!(managers(&ns, "web"), [OURS]);
}

/// A namespace whose Service `web` Trimtab keeps by the annotation `selector`.
fn annotated(name: &str, selector: &str) -> Client {
    let ns = namespace(name);
    web(&ns, &["10.1.0.1"]);
    select(&ns, Some(selector));
    eventually(|| managers(&ns, "web"), [OURS]);
    eventually(
        || {
            ns.get(ENDPOINTS, "web")["metadata"]["labels"]["endpoints.kubernetes.io/managed-by"]
                .take()
        },
        OURS,
    );
    ns
}

#[test]
fn release_refuses_a_selector_that_a_service_cannot_hold() {
    annotated("unreleasable", "app in (web, web-canary)");
    command(
        &SHARED.0.kubeconfig("person"),
        &["release", "unreleasable/web"],
    )
    .refused_with(2, r#"cannot say "app in (web,web-canary)""#);
}

#[track_caller]
fn assert_follows_its_pod(ns: &Client) {
    ns.set_ready("p0", false);
    eventually(
        || [ns.published("web"), ns.listed("web")],
        [["10.1.0.1 unready"]; 2],
    );
}

#[test]
fn an_annotation_that_does_not_parse_leaves_the_last_good_one_in_force() {
    let ns = annotated("misspelt", "app=web");
    for (wrong, cause) in [
        ("app in (web", r#"expected a comma or ")" at the end"#),
        ("", "is empty"),
    ] {
        select(&ns, Some(wrong));
        wait_until("the Event", || {
            let messages = ns.events("web", "InvalidSelector");
            messages.iter().any(|message| message.contains(cause))
        });
    }
    assert_follows_its_pod(&ns);
}

#[test]
fn a_dropped_annotation_stays_in_force_and_an_event_gives_the_way_back() {
    let ns = annotated("unannotated", "app=web");
    select(&ns, None);
    let advice = ns.wait_for_event("web", "SelectorMissing");
    assert!(advice.contains("kubectl trimtab endpoints release unannotated/web"));
    assert_follows_its_pod(&ns);
}

#[test]
fn a_service_that_is_labelled_to_forget_its_selector_loses_its_endpoints() {
    let ns = annotated("forgotten", "app=web");
    select(&ns, None);
    let label = json!({ "metadata": { "labels": { "trimtab.dev/forget-selector": "true" } } });
    ns.patch(SERVICE, "web", label);
    eventually(
        || (ns.slices("web").len(), ns.get(ENDPOINTS, "web")),
        (0, Value::Null),
    );
}

#[test]
fn a_hand_made_endpoints_takes_the_place_of_a_dropped_annotation() {
    let ns = annotated("by-hand", "app=web");
    select(&ns, None);
    ns.wait_for_event("web", "SelectorMissing");
    let subsets =
        json!([{ "addresses": [{ "ip": "10.9.0.1" }], "ports": [{ "name": "http", "port": 80 }] }]);
    let own = json!({ "metadata": { "labels": null, "annotations": null }, "subsets": subsets });
    ns.patch(ENDPOINTS, "web", own);
    eventually(
        || [ns.published("web"), ns.listed("web")],
        [["10.9.0.1"]; 2],
    );
}

#[test]
fn where_the_two_disagree_upstream_has_the_last_word_for_a_while() {
    let lab = Vacant::new("disagree");
    let ns = &lab.ns;
    let trimtab = lab.trimtab(&["--leader-elect=false"]);
    trimtab.signal(Signal::STOP);
    let _kcm = lab.controller_manager(
        ENDPOINT_CONTROLLERS,
        &["--mirroring-max-endpoints-per-subset=1"],
    );
    let addresses = json!([{ "ip": "10.9.0.1" }, { "ip": "10.9.0.2" }]);
    hand_made(ns, json!({ "subsets": [{ "addresses": addresses }] }));
    eventually(|| ns.published("db").len(), 1);
    let started = Instant::now();
    trimtab.signal(Signal::CONT);
    trimtab.wait_for_log("Add -endpointslice-mirroring-controller");

    // The first try comes soon. Once that is undone, the second must wait.
    let tries = || {
        lab.written()
            .iter()
            .filter(|it| it.verb == "update" && it.code < 300)
            .count()
    };
    wait_until("Trimtab to try again", || tries() >= 2);
    assert!(
        started.elapsed() > Duration::from_secs(8),
        "{:?}",
        lab.written()
    );
}

#[test]
fn trimtab_yields_to_a_running_upstream_and_resumes_when_it_has_gone() {
    let lab = Vacant::new("duel");
    let ns = &lab.ns;
    let kcm = lab.kcm();
    web(ns, &["10.1.0.1"]);
    kcm.kill();
    let trimtab = lab.trimtab(&[]);
    let upstreams_seen = || trimtab.count("trimtab_endpoints_upstream_running", &[]);
    ns.set_ready("p0", false);
    eventually(|| ns.published("web"), ["10.1.0.1 unready"]);
    assert_eq!(upstreams_seen(), 0, "old managedFields are no sign");

    let kcm = lab.kcm();
    let mut services = 0;
    wait_until("upstream to win a race for each kind", || {
        services += 1;
        pass_barrier(ns, &format!("race-{services}"));
        ns.create(
            POD,
            pod(
                &format!("second-{services}"),
                &format!("race-{services}"),
                "n1",
                "10.250.0.2",
            ),
        );
        ["endpoints-controller", "endpointslice-controller"]
            .iter()
            .all(|name| {
                trimtab.count(
                    "trimtab_endpoints_upstream_running",
                    &[&format!("\"{name}\"")],
                ) == 1
            })
    });
    trimtab.wait_for_log("Add -endpointslice-controller to its --controllers flag");
    let events = || {
        lab.list(EVENT)
            .into_iter()
            .filter(|event| event["reason"] == "UpstreamControllerRunning")
    };
    wait_until("an Event", || {
        events().any(|event| text(&event["message"]).contains("-endpoints-controller"))
    });
    for number in 1..=services {
        eventually(
            || ns.published(&format!("race-{number}")),
            ["10.250.0.1", "10.250.0.2"],
        );
    }
    trimtab.wait_idle();
    // On a busy machine upstream may be too slow for one Service, and Trimtab rightly steps in.
    wait_until("a Service that upstream publishes alone", || {
        services += 1;
        let before = lab.written();
        pass_barrier(ns, &format!("alone-{services}"));
        lab.written() == before
    });

    kcm.kill();
    ns.set_ready("p0", true);
    eventually(
        || [ns.published("web"), ns.listed("web")],
        [["10.1.0.1"]; 2],
    );
    trimtab.wait_for_log("has stopped correcting things");
}
