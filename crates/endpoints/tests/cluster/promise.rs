//! Under any fault a controller is right, or unready and saying why. Afterwards it recovers by itself.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use trimtab_lab::proxy::{Balancer, Fault, Link};

use super::{
    faults::{pod_lists, through, watches},
    *,
};

#[track_caller]
fn await_unready(trimtab: &Controller, cause: &str) {
    let began = Instant::now();
    trimtab.wait_until("be unready", || {
        let (code, body) = trimtab.get("/readyz");
        code == 503 && body.contains(cause)
    });
    println!("unready after {:.1?}", began.elapsed());
}

#[test]
fn after_etcd_is_restored_everything_is_listed_again() {
    let mut cluster = cluster_with_node();
    let ns = cluster.new_namespace("restored");
    let trimtab = Controller::start(BINARY, &cluster.kubeconfig("trimtab"), &[]);
    web(&ns, &["10.1.0.1"]);
    let snapshot = cluster.snapshot_etcd();
    for number in 2..40 {
        ns.create(
            POD,
            pod(
                &format!("lost{number}"),
                "web",
                "n1",
                &format!("10.1.0.{number}"),
            ),
        );
    }
    eventually(|| ns.published("web").len(), 39);

    cluster.restore_etcd(&snapshot);
    let began = Instant::now();
    let ns = cluster.within("restored");
    ns.create(POD, pod("new", "web", "n1", "10.1.1.1"));
    eventually(
        || [ns.published("web"), ns.listed("web")],
        [["10.1.0.1", "10.1.1.1"]; 2],
    );
    println!("right after {:.1?}", began.elapsed());
    trimtab.wait_ready();
}

#[test]
fn a_frozen_only_server_is_reported() {
    let cluster = cluster_with_node();
    let ns = cluster.new_namespace("frozen");
    let trimtab = Controller::start(BINARY, &cluster.kubeconfig("trimtab"), &[]);
    web(&ns, &["10.1.0.1"]);
    cluster.servers[0].process.signal(Signal::STOP);
    await_unready(&trimtab, "cannot watch pods");
    assert!(!trimtab.leads());

    cluster.servers[0].process.signal(Signal::CONT);
    cluster.servers[0].wait_ready();
    ns.set_ready("p0", false);
    eventually(|| ns.published("web"), ["10.1.0.1 unready"]);
    trimtab.wait_ready();
}

#[test]
fn with_every_server_down_neither_requests_nor_the_log_run_away() {
    let lab = Vacant::new("all-down");
    let links = [(); 2].map(|()| Balancer::start([127, 0, 0, 1].into(), &[lab.servers[0].address]));
    let trimtab = lab.trimtab(&[
        "--api-server",
        &links[0].url(),
        "--api-server",
        &links[1].url(),
    ]);
    web(&lab.ns, &["10.1.0.1"]);
    links.iter().for_each(|link| link.set(Link::Cut));
    await_unready(&trimtab, "cannot watch");
    let warnings = trimtab.log().matches("WARN").count();
    let failures = trimtab.count("trimtab_api_requests_total", &[r#"code="none""#]);
    println!("{warnings} warnings, {failures} failed requests");
    assert!(
        warnings < 50 && failures < 1000,
        "{warnings} warnings, {failures} failed requests"
    );

    links[1].set(Link::Open);
    lab.ns.set_ready("p0", false);
    eventually(|| lab.ns.published("web"), ["10.1.0.1 unready"]);
    trimtab.wait_ready();
}

#[test]
fn a_watch_that_gets_a_5xx_resumes_without_a_list() {
    let lab = Vacant::new("watch-5xx");
    create_web(&lab.ns, &["10.1.0.1"]);
    let mut codes = vec![504, 503, 500];
    let (_meddler, _trimtab) = through(&lab, &[], move |_, url| {
        if !watches(url, "pods") {
            return Fault::None;
        }
        codes
            .pop()
            .map_or(Fault::None, |code| Fault::Refuse(code, 0))
    });
    eventually(|| lab.ns.published("web"), ["10.1.0.1"]);
    lab.ns.set_ready("p0", false);
    eventually(|| lab.ns.published("web"), ["10.1.0.1 unready"]);
    assert_eq!(pod_lists(&lab), 1);
}

#[test]
fn a_leader_that_goes_blind_gives_the_lease_up() {
    let lab = Vacant::new("blind");
    let is_blind = Arc::new(AtomicBool::new(false));
    let switch = is_blind.clone();
    let (_meddler, leader) = through(&lab, &[], move |_, url| {
        if watches(url, "pods") && switch.load(SeqCst) {
            Fault::Refuse(403, 0)
        } else {
            Fault::None
        }
    });
    web(&lab.ns, &["10.1.0.1"]);
    let standby = lab.trimtab(&[]);
    is_blind.store(true, SeqCst);
    await_unready(&leader, "cannot watch pods");
    wait_until("the standby to lead", || standby.leads());
    is_blind.store(false, SeqCst);
    leader.wait_ready();
}

#[test]
fn it_leads_although_every_lease_request_is_slow() {
    let lab = Vacant::new("slow-lease");
    let (_meddler, trimtab) = through(&lab, &[], |_, url| {
        if url.contains("/leases") {
            Fault::Delay(Duration::from_millis(1500))
        } else {
            Fault::None
        }
    });
    web(&lab.ns, &["10.1.0.1"]);
    wait_until("more renewals than fit one deadline", || {
        let requests = lab.requests("slow-lease");
        requests
            .iter()
            .filter(|it| it.resource == "leases" && it.verb == "update")
            .count()
            > 5
    });
    assert!(trimtab.leads() && !trimtab.log().contains("no longer leading"));
}

#[test]
fn the_elections_timing_follows_its_flags() {
    let lab = Vacant::new("quick-lease");
    let quick = [
        "--leader-elect-lease-duration=2s",
        "--leader-elect-renew-deadline=1500ms",
        "--leader-elect-retry-period=300ms",
    ];
    let mut replicas = vec![lab.trimtab(&quick), lab.trimtab(&quick)];
    let leader = wait_for("a leader", || replicas.iter().position(Controller::leads));
    assert_eq!(
        lab.ns.get(LEASE, "trimtab-endpoints")["spec"]["leaseDurationSeconds"],
        2
    );
    replicas.remove(leader).kill();
    let began = Instant::now();
    wait_until("the standby to lead", || replicas[0].leads());
    println!("led after {:.1?}", began.elapsed());
}

#[test]
fn a_lease_shorter_than_the_renew_deadline_is_refused() {
    run(Command::new(BINARY).arg("--leader-elect-lease-duration=5s"))
        .refused("must be longer than --leader-elect-renew-deadline");
}

#[test]
fn a_service_stored_without_ip_families_keeps_its_slices() {
    let cluster = cluster_with_node();
    let ns = cluster.new_namespace("legacy");
    let _trimtab = Controller::start(BINARY, &cluster.kubeconfig("trimtab"), &[]);
    web(&ns, &["10.1.0.1"]);
    let legacy = json!({
        "metadata": { "resourceVersion": null, "labels": { "stored": "long-ago" } },
        "spec": { "ipFamilies": null, "ipFamilyPolicy": null, "clusterIPs": null },
    });
    let stored = merged(ns.get(SERVICE, "web"), legacy);
    etcd::put(
        &cluster.etcd_url(),
        [("/registry/services/specs/legacy/web".to_owned(), stored)],
    );
    let labels = || {
        ns.slices("web")
            .iter()
            .map(|slice| slice["metadata"]["labels"]["stored"].clone())
            .collect::<Vec<_>>()
    };
    eventually(labels, ["long-ago"]);
    assert_eq!(ns.published("web"), ["10.1.0.1"]);
}
