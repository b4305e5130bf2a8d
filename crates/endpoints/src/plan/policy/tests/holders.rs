//! When a Lease's holder takes traffic.

use serde_json::json;

use super::model::*;
use crate::model::policy_status::{BackendStatus, EndpointPolicyStatus};

fn led() -> Model {
    Model::new(json!({ "backends": [pods("a", json!({ "leaderLease": "l" }))] }))
}

#[test]
fn a_holder_is_a_whole_name_and_holds_until_it_has_been_silent_for_the_duration() {
    let mut model = led();
    model.set(&["a1", "a11"], true).settle();
    assert_eq!((model.reason, model.revisions.len()), ("Waiting", 0));
    for (holder, expected) in [
        ("a1", &["a1"][..]),
        ("a11_x_y", &["a11"]),
        ("a1-x", &[]),
        ("", &[]),
        ("a1_", &["a1"]),
    ] {
        assert_eq!(model.hold_lease(holder).settle(), expected, "{holder}");
    }
    assert_eq!(model.wait(14).settle(), ["a1"]);
    assert_eq!(model.restart().settle(), ["a1"]);
    assert_eq!(model.hold_lease("a1").wait(15).settle(), NOTHING);
    assert_eq!(model.hold_lease("a1").settle(), ["a1"]);
}

/// Starts the container of `a1` now, in the Pod with this UID.
fn start_process(model: &mut Model, uid: &str) {
    let now = model.now.wall.as_second();
    model.set_pod("a1", true, |pod, health| {
        pod.target = crate::model::Target::pod(&pod.key, uid);
        health.containers = vec![("db".into(), true)];
        pod.running_since = [now.try_into().unwrap()].into_iter().collect();
    });
}

#[test]
fn a_process_that_began_after_the_last_renewal_is_not_the_holder() {
    for (uid, seconds_later, restarts) in [
        ("new", 2, false),
        ("new", 0, false),
        ("old", 2, false),
        ("new", 2, true),
    ] {
        let mut model = led();
        start_process(&mut model, "old");
        assert_eq!(model.wait(5).hold_lease("a1").settle(), ["a1"]);
        start_process(model.wait(seconds_later), uid);
        if restarts {
            model.restart().read_lease();
        }
        assert_eq!(model.settle(), NOTHING, "{uid} {seconds_later} {restarts}");
        assert!(
            model
                .message
                .contains("began after the Lease l was last renewed"),
            "{}",
            model.message
        );
        assert_eq!(model.wait(1).hold_lease("a1").settle(), ["a1"]);
    }
}

#[test]
fn a_lease_that_looks_expired_counts_once_it_changes() {
    let mut model = led();
    model
        .set(&["a1"], true)
        .hold_lease("a1")
        .wait(3600)
        .restart()
        .read_lease();
    assert_eq!(model.settle(), NOTHING);
    assert!(model.message.contains("looks expired"), "{}", model.message);
    assert_eq!(model.hold_lease("a1").settle(), ["a1"]);
}

#[test]
fn a_holder_that_names_two_pods_or_none_is_nobody_and_is_quoted_on_one_line() {
    for (holder, cause) in [
        ("n_0f3a", "ambiguous: it names 2 Pods"),
        ("x\n\u{1b}[31my", "no Pod that the selector matches"),
    ] {
        let mut model = led();
        for name in ["a1", "a2"] {
            model.set_pod(name, true, |pod, _| pod.host_network = true);
        }
        assert_eq!(model.hold_lease(holder).settle(), NOTHING);
        assert!(
            model.message.contains(cause) && !model.message.contains(char::is_control),
            "{}",
            model.message
        );
    }
}

#[test]
fn while_the_lease_cannot_be_read_its_last_holder_stays_until_it_is_unready() {
    let mut model = led();
    model.set(&["a1", "a2"], true).hold_lease("a1").settle();
    for observed in model.restart().observed() {
        observed
            .unreadable_leases
            .insert("l".into(), "forbidden".into());
    }
    assert_eq!(model.settle(), ["a1"]);
    assert_eq!(model.reason, "Unverified");
    assert_eq!(model.set(&["a1"], false).settle(), NOTHING);
}

#[test]
fn the_survivor_of_two_pods_of_one_name_is_the_holder_only_if_it_renews() {
    let mut model = led();
    let set = |model: &mut Model, name, finished| {
        model.set_pod(name, true, |pod, _| {
            pod.hostname = Some("alpha".into());
            pod.finished = finished;
        });
        model.wait(1).settle()
    };
    model.hold_lease("alpha_0f3a");
    assert_eq!(set(&mut model, "a1", false), ["a1"]);
    assert_eq!(set(&mut model, "a2", false), NOTHING);
    model.wait(1).hold_lease("alpha_0f3a").settle();
    assert_eq!(set(&mut model, "a1", true), NOTHING);
    assert_eq!(model.wait(1).hold_lease("alpha_0f3a").settle(), ["a2"]);
}

#[test]
fn a_former_holder_is_withdrawn_while_another_backend_is_undecided() {
    let backends = [
        pods("a", json!({ "leaderLease": "l" })),
        outside(&["203.0.113.7"]),
    ];
    let mut model = Model::new(json!({ "backends": backends }));
    assert_eq!(model.set(&["a1"], true).hold_lease("a1").settle(), ["a1"]);
    assert_eq!(model.hold_lease("").settle(), NOTHING);
}

#[test]
fn a_renewal_that_another_replica_has_seen_run_out_stays_expired() {
    let mut model = led();
    model.set(&["a1"], true).hold_lease("a1").settle();
    let status = EndpointPolicyStatus {
        backends: vec![BackendStatus {
            expired_lease: Some(format!("a1 at {}", model.now.wall)),
            ..BackendStatus::default()
        }],
        ..EndpointPolicyStatus::default()
    };
    model
        .observed()
        .for_each(|it| it.defer_to_expiries(&status));
    assert_eq!(model.settle(), NOTHING);
    assert_eq!(model.wait(1).hold_lease("a1").settle(), ["a1"]);
}
