//! `rollout status`: what it waits out, and how it ends.

use std::{
    net::Ipv4Addr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use trimtab_lab::proxy::{Balancer, Fault, Link, Meddler};

use super::*;

/// Starts a rollout that gets no further than its first new Machine.
fn blocked_rollout(namespace: &str) -> Lab {
    let lab = Lab::new(namespace);
    lab.deploy(1, json!({}));
    lab.switch_to("broken");
    lab
}

/// Follows the blocked rollout through `server`, as a user who has the namespace's name and `-follower`.
fn follow(lab: &Lab, server: &str) -> Child {
    let namespace = lab.namespace();
    let follower = Child::spawn(
        Command::new(BINARY)
            .args(["rollout", "status", "md", "-n", namespace])
            .args(["--api-server", server, "--kubeconfig"])
            .arg(SHARED.kubeconfig(&format!("{namespace}-follower"))),
    );
    follower.wait_for_log("2 in all");
    follower
}

#[track_caller]
fn assert_ends(follower: &Child, code: i32, last_line: &str) {
    let status = follower.wait();
    let log = follower.log();
    let last = log.lines().last().unwrap_or_default();
    assert!(
        status.code() == Some(code) && last.contains(last_line),
        "{status}: {log}"
    );
}

#[test]
fn it_waits_out_refusals_and_broken_answers() {
    let lab = blocked_rollout("follow-faults");
    let mut lists = vec![Fault::Refuse(429, 0), Fault::Refuse(503, 0)];
    let mut watches = vec![
        Fault::Refuse(403, 0),
        Fault::Refuse(410, 0),
        Fault::LoseAnswer,
        Fault::Refuse(429, 0),
        Fault::Refuse(503, 0),
    ];
    let left = Arc::new(AtomicUsize::new(usize::MAX));
    let counter = left.clone();
    let meddler = Meddler::start(&SHARED, move |_, url| {
        let fault = match url {
            _ if url.contains("watch=true") => watches.pop(),
            _ if url.contains("machinedeployments") => lists.pop(),
            _ => None,
        };
        counter.store(lists.len() + watches.len(), Ordering::Relaxed);
        fault.unwrap_or(Fault::None)
    });
    let follower = follow(&lab, &meddler.url);
    follower.wait_until("meet every fault", || left.load(Ordering::Relaxed) == 0);
    lab.switch_to("large");
    assert_ends(&follower, 0, "done: 1 of 1");
}

#[test]
fn it_learns_of_an_end_that_came_while_the_server_was_away() {
    let lab = blocked_rollout("follow-outage");
    let balancer = Balancer::start(Ipv4Addr::LOCALHOST.into(), &[SHARED.servers[0].address]);
    let follower = follow(&lab, &balancer.url());
    balancer.set(Link::Cut);
    lab.switch_to("large");
    lab.await_rollout();
    assert_eq!(follower.exit_status(), None, "{}", follower.log());
    balancer.set(Link::Open);
    assert_ends(&follower, 0, "done: 1 of 1");
}

#[test]
fn it_watches_and_does_not_poll() {
    let lab = blocked_rollout("follow-watch");
    let follower = follow(&lab, &SHARED.servers[0].url());
    lab.switch_to("large");
    assert_ends(&follower, 0, "done: 1 of 1");
    let requests = SHARED.requests("follow-watch-follower");
    let verbs: Vec<_> = requests
        .iter()
        .filter(|it| it.namespace == "follow-watch")
        .map(|it| &*it.verb)
        .collect();
    let reads = verbs.iter().filter(|verb| **verb != "watch").count();
    assert!(verbs.contains(&"watch") && reads <= 3, "{verbs:?}");
}

#[test]
fn a_time_out_a_stall_and_a_rollback_are_told_apart() {
    let lab = blocked_rollout("follow-endings");
    let status = |timeout| lab.command(&["rollout", "status", "md", "--timeout", timeout]);
    let timed_out = status("100ms");
    assert!(
        timed_out.code == 3 && timed_out.stdout.contains("timed out: "),
        "{timed_out:?}"
    );

    let deadline = "trimtab.dev/progress-deadline";
    lab.annotate(DEPLOYMENT, "md", deadline, Some("1s"));
    let stalled = status("1m");
    assert!(
        stalled.code == 1 && stalled.stdout.contains("stalled: no progress"),
        "{stalled:?}"
    );

    lab.annotate(DEPLOYMENT, "md", deadline, None);
    wait_until("the stall to end", || {
        condition(&lab.get(DEPLOYMENT, "md"), "Stalled").is_null()
    });
    let follower = follow(&lab, &SHARED.servers[0].url());
    let annotations = json!({ deadline: "1s", "trimtab.dev/auto-rollback": "true" });
    lab.edit(json!({ "metadata": { "annotations": annotations } }));
    assert_ends(&follower, 1, "rolled back");
}

#[test]
fn a_deletion_and_a_missing_right_are_errors() {
    let lab = blocked_rollout("follow-errors");
    let stranger = SHARED.restricted_kubeconfig("follow-stranger", &json!([]));
    let refused = run(Command::new(BINARY)
        .args(["rollout", "status", "follow-errors/md", "--kubeconfig"])
        .arg(stranger));
    refused.refused("cannot list");
    assert_eq!(refused.code, 2);

    let follower = follow(&lab, &SHARED.servers[0].url());
    lab.delete(DEPLOYMENT, "md");
    assert_ends(&follower, 2, "follow-errors/md has been deleted");
}
