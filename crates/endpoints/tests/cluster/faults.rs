//! Broken streams, refusals, lost answers and lagging caches, put in between Trimtab and a real server.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use trimtab_lab::proxy::{Fault, Gate, Meddler};

use super::*;

pub fn through(
    lab: &Vacant,
    args: &[&str],
    rule: impl FnMut(&str, &str) -> Fault + Send + 'static,
) -> (Meddler, Controller) {
    let meddler = Meddler::start(&Client::new(&lab.kubeconfig(lab.ns.namespace())), rule);
    let trimtab = lab.trimtab(&[args, &["--api-server", &meddler.url]].concat());
    (meddler, trimtab)
}

pub fn watches(url: &str, resource: &str) -> bool {
    url.contains(&format!("/{resource}?watch=true"))
}

pub fn pod_lists(lab: &Vacant) -> usize {
    lab.requests(lab.ns.namespace())
        .iter()
        .filter(|request| {
            request.verb == "list" && request.resource == "pods" && request.name.is_empty()
        })
        .count()
}

#[test]
fn a_broken_frame_ends_the_watch_which_resumes_with_nothing_lost() {
    let lab = Vacant::new("frames");
    create_web(&lab.ns, &["10.1.0.1"]);
    let mut faults = vec![
        Fault::Garble(|frame| frame.slice(..frame.len() / 2)),
        Fault::Garble(|_| vec![0x7f, 0xff, 0xff, 0xff, 1].into()),
        Fault::Garble(|_| vec![0, 0, 0, 2, 0xff, 0xff].into()),
    ];
    let (_meddler, trimtab) = through(&lab, &[], move |_, url| {
        if !watches(url, "pods") {
            return Fault::None;
        }
        faults.pop().unwrap_or(Fault::None)
    });
    eventually(|| lab.ns.published("web"), ["10.1.0.1"]);
    lab.ns.set_ready("p0", false);
    eventually(|| lab.ns.published("web"), ["10.1.0.1 unready"]);
    assert_eq!(
        (
            trimtab.count("trimtab_watch_restarts_total", &[r#"resource="pods""#]),
            pod_lists(&lab)
        ),
        (3, 1)
    );
}

#[test]
fn a_relist_after_410_removes_what_vanished() {
    let lab = Vacant::new("relist");
    create_web(&lab.ns, &["10.1.0.1", "10.1.0.2"]);
    let mut faults = vec![Fault::Refuse(410, 0), Fault::Garble(|_| Vec::new().into())];
    let (_meddler, _trimtab) = through(&lab, &[], move |_, url| {
        if !watches(url, "pods") {
            return Fault::None;
        }
        faults.pop().unwrap_or(Fault::None)
    });
    eventually(|| lab.ns.published("web").len(), 2);
    lab.ns.delete(POD, "p1");
    eventually(|| lab.ns.published("web"), ["10.1.0.1"]);
    assert!(pod_lists(&lab) >= 2);
}

#[test]
fn retry_after_is_honoured_and_holds_up_no_other_service() {
    let lab = Vacant::new("throttled");
    let attempts = Arc::new(Mutex::new(Vec::new()));
    let log = attempts.clone();
    let (_meddler, _trimtab) = through(&lab, &[], move |method, url| {
        if method != "PUT" || !url.contains("/throttled/endpointslices/web-") {
            return Fault::None;
        }
        log.lock().push(Instant::now());
        Fault::Refuse(429, 2)
    });
    web(&lab.ns, &["10.1.0.1"]);
    lab.ns.set_ready("p0", false);
    pass_barrier(&lab.ns, "other");
    lab.ns.create(POD, pod("p1", "web", "n1", "10.1.0.2"));
    wait_until("three attempts", || attempts.lock().len() >= 3);
    assert!(
        attempts
            .lock()
            .windows(2)
            .all(|pair| pair[1] - pair[0] >= Duration::from_secs(2))
    );
}

#[test]
fn a_create_whose_answer_is_lost_makes_one_slice_even_with_a_stale_cache() {
    let lab = Vacant::new("lost");
    let gate = Gate::default();
    let held = gate.clone();
    let (_meddler, trimtab) = through(
        &lab,
        &["--controllers=endpointslice"],
        move |method, url| match method {
            "POST" if url.contains("/lost/endpointslices") => Fault::LoseAnswer,
            _ if watches(url, "endpointslices") => Fault::Hold(held.clone()),
            _ => Fault::None,
        },
    );
    trimtab.wait_idle();
    gate.shut(true);
    create_web(&lab.ns, &["10.1.0.1"]);
    wait_until("a second attempt", || lab.written().len() >= 2);
    gate.shut(false);
    trimtab.wait_idle();
    assert_eq!(
        lab.written()
            .iter()
            .filter(|write| write.verb == "create" && write.code == 201)
            .count(),
        1
    );
}

#[test]
fn a_service_is_not_planned_again_until_its_own_write_is_seen() {
    let lab = Vacant::new("echo");
    let gate = Gate::default();
    let held = gate.clone();
    let (_meddler, trimtab) = through(&lab, &[], move |_, url| {
        if watches(url, "endpointslices") {
            Fault::Hold(held.clone())
        } else {
            Fault::None
        }
    });
    web(&lab.ns, &["10.1.0.1", "10.1.0.2"]);
    trimtab.wait_idle();
    gate.shut(true);
    lab.ns.set_ready("p0", false);
    eventually(|| lab.ns.published("web"), ["10.1.0.1 unready", "10.1.0.2"]);
    lab.ns.set_ready("p1", false);
    eventually(
        || lab.ns.listed("web"),
        ["10.1.0.1 unready", "10.1.0.2 unready"],
    );
    gate.shut(false);
    eventually(
        || lab.ns.published("web"),
        ["10.1.0.1 unready", "10.1.0.2 unready"],
    );
    assert!(
        lab.written().iter().all(|write| write.code != 409),
        "{:?}",
        lab.written()
    );
}

/// Has a standby whose watches of `kinds` lag take over after `change`, and checks that it writes nothing.
/// The first of `kinds` catches up last.
fn take_over_lagging(
    name: &str,
    kinds: &'static [&str],
    change: impl Fn(&Vacant),
    expected: &[&str],
) {
    let lab = Vacant::new(name);
    let leader = lab.trimtab(&[]);
    web(&lab.ns, &["10.1.0.1"]);
    let gates = [Gate::default(), Gate::default()];
    let held = gates.clone();
    let (_meddler, standby) = through(&lab, &[], move |_, url| {
        let position = kinds.iter().position(|kind| watches(url, kind));
        position.map_or(Fault::None, |position| {
            Fault::Hold(held[position.min(1)].clone())
        })
    });
    gates.iter().for_each(|gate| gate.shut(true));
    change(&lab);
    eventually(
        || [lab.ns.published("web"), lab.ns.listed("web")],
        [expected; 2],
    );
    leader.wait_idle();
    let before = lab.written();
    assert!(leader.terminate().success());
    if kinds.len() > 1 {
        standby.wait_idle();
    }
    gates[1].shut(false);
    wait_until("the lag to be noticed", || {
        standby.count("trimtab_reconciles_total", &[r#"result="conflict""#]) >= 6
    });
    gates[0].shut(false);
    pass_barrier(&lab.new_namespace(&format!("{name}-later")), "other");
    assert_eq!(lab.written(), before);
}

const BOTH: [&str; 2] = ["10.1.0.1", "10.1.0.2"];

fn add(lab: &Vacant, node: &str) {
    lab.ns.create(POD, pod("p1", "web", node, "10.1.0.2"));
}

#[test]
fn a_new_leader_that_has_not_seen_a_pod_does_not_withdraw_it() {
    take_over_lagging("lag-new", &["pods"], |lab| add(lab, "n1"), &BOTH);
}

#[test]
fn a_new_leader_that_has_not_seen_a_pod_turn_unready_does_not_publish_it_again() {
    take_over_lagging(
        "lag-unready",
        &["pods"],
        |lab| lab.ns.set_ready("p0", false),
        &["10.1.0.1 unready"],
    );
}

#[test]
fn a_new_leader_whose_slices_catch_up_before_its_pods_undoes_nothing() {
    take_over_lagging(
        "lag-all",
        &["pods", "endpointslices", "endpoints"],
        |lab| add(lab, "n1"),
        &BOTH,
    );
}

#[test]
fn a_new_leader_that_has_not_seen_a_node_keeps_its_pods() {
    let on_a_new_node = |lab: &Vacant| {
        // Not Ready, so that it does not count in the zones of whichever test has this cluster next.
        lab.create(NODE, merged(node("lag", "a"), json!({ "status": null })));
        add(lab, "lag");
    };
    take_over_lagging("lag-node", &["nodes"], on_a_new_node, &BOTH);
}

#[test]
fn a_new_service_does_not_wait_for_the_first_sweep() {
    let lab = Vacant::new("sweep");
    for number in 0..12 {
        lab.ns.create(SERVICE, service(&format!("old-{number}")));
    }
    let gate = Gate::default();
    gate.shut(true);
    let held = gate.clone();
    let stuck = move |method: &str, url: &str| {
        if method == "POST" && url.contains("/sweep/endpoint") {
            Fault::HoldRequest(held.clone())
        } else {
            Fault::None
        }
    };
    let (_meddler, trimtab) = through(&lab, &[], stuck);
    wait_until("the sweep to be under way", || {
        trimtab.count("workqueue_depth", &[]) > 0
    });
    pass_barrier(&lab.new_namespace("sweep-new"), "new");
    let requests = |labels| trimtab.count_if_any("trimtab_api_requests_total", labels);
    assert!(requests(&[r#"code="201""#]).is_some());
    assert_eq!(
        requests(&[r#"code="none""#]),
        None,
        "it waited for the sweep's writes to time out"
    );
    assert_eq!(lab.ns.list(SLICE).len(), 0);
    gate.shut(false);
    eventually(|| lab.ns.list(SLICE).len(), 12);
}

#[test]
fn a_leader_that_cannot_renew_stops_writing_and_resumes_when_it_can() {
    let lab = Vacant::new("renewal");
    let cut = Arc::new(AtomicBool::new(false));
    let is_cut = cut.clone();
    let (_meddler, trimtab) = through(&lab, &[], move |_, url| {
        if url.contains("/leases") && is_cut.load(SeqCst) {
            Fault::Refuse(503, 1)
        } else {
            Fault::None
        }
    });
    web(&lab.ns, &["10.1.0.1"]);
    cut.store(true, SeqCst);
    trimtab.wait_for_log("no longer leading: not renewed for 10 s");
    lab.ns.set_ready("p0", false);
    trimtab.wait_for_log("cannot take the Lease");
    let asked = || trimtab.count("trimtab_api_requests_total", &[r#"code="503""#]);
    let goal = asked() + 2;
    wait_until("two more attempts", || asked() >= goal);
    assert_eq!(lab.ns.published("web"), ["10.1.0.1"]);
    cut.store(false, SeqCst);
    eventually(|| lab.ns.published("web"), ["10.1.0.1 unready"]);
}

#[test]
fn sigterm_lets_a_write_in_flight_finish_and_a_stuck_event_delays_nothing() {
    let lab = Vacant::new("drain");
    let writes = Gate::default();
    let events = Gate::default();
    events.shut(true);
    let held = writes.clone();
    let (sent, arrivals) = std::sync::mpsc::channel();
    let (_meddler, trimtab) = through(
        &lab,
        &["--controllers=endpointslice"],
        move |method, url| match method {
            "POST" if url.contains("/events") => Fault::HoldRequest(events.clone()),
            "PUT" if url.contains("/drain/endpointslices") => sent
                .send(())
                .map_or(Fault::None, |()| Fault::HoldRequest(held.clone())),
            _ => Fault::None,
        },
    );
    create_web(&lab.ns, &["10.1.0.1", "127.0.0.1"]);
    eventually(|| lab.ns.published("web"), ["10.1.0.1"]);
    trimtab.wait_idle();
    arrivals.try_iter().for_each(drop);
    writes.shut(true);
    lab.ns.set_ready("p0", false);
    arrivals.recv_timeout(DEADLINE).unwrap();
    trimtab.signal(Signal::TERM);
    trimtab.wait_for_log("stopping");
    assert_ne!(
        lab.ns.get(LEASE, "trimtab-endpoints")["spec"]["holderIdentity"],
        ""
    );
    writes.shut(false);
    assert!(trimtab.wait().success());
    assert_eq!(lab.ns.published("web"), ["10.1.0.1 unready"]);
    assert_eq!(
        lab.ns.get(LEASE, "trimtab-endpoints")["spec"]["holderIdentity"],
        ""
    );
}

#[test]
fn a_refused_write_is_an_event_and_is_retried() {
    let lab = Vacant::new("refusal");
    let mut refusals = 3;
    let (_meddler, _trimtab) = through(&lab, &[], move |method, url| {
        let refuse = method == "POST" && url.contains("/refusal/endpoints?") && refusals > 0;
        refusals -= i32::from(refuse);
        if refuse {
            Fault::Refuse(422, 0)
        } else {
            Fault::None
        }
    });
    web(&lab.ns, &["10.1.0.1"]);
    eventually(
        || {
            lab.ns
                .list(EVENT)
                .iter()
                .map(|it| json!([it["reason"], it["count"], it["source"]["component"]]))
                .collect::<Vec<_>>()
        },
        [json!(["FailedToCreateEndpoint", 2, "endpoint-controller"])],
    );
}
