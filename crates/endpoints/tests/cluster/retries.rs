//! What a subcommand sends again, with kubectl as the oracle. All four binaries have the same client.
//!
//! A server on etcd 3.6 answers 429 while it fills a kind's cache, but only for a moment that no test can hold.
//! So a proxy gives that answer here, in front of a real server.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use trimtab_lab::proxy::{Fault, Meddler};

use super::*;

/// Has the first `times` requests of that method, to a path with that end, meet `fault`.
/// Returns whether `program` has succeeded, and how many such requests it has sent.
fn meet(
    fault: &Fault,
    times: usize,
    (method, end): (&'static str, &'static str),
    program: &mut Command,
) -> (bool, usize) {
    let sent = Arc::new(AtomicUsize::new(0));
    let count = sent.clone();
    let fault = fault.clone();
    let meddler = Meddler::start(&SHARED.0, move |asked, url| {
        let is_chosen = asked == method && url.split('?').next().unwrap().ends_with(end);
        if is_chosen && count.fetch_add(1, Ordering::Relaxed) < times {
            fault.clone()
        } else {
            Fault::None
        }
    });
    let kubeconfig = SHARED.0.write_kubeconfig(&meddler.url, &json!({}));
    let output = run(program.arg("--kubeconfig").arg(kubeconfig));
    (output.code == 0, sent.load(Ordering::Relaxed))
}

fn diff(namespace: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.args(["diff", "-n", namespace]);
    command
}

#[test]
fn a_subcommand_sends_a_list_again_exactly_when_kubectl_does() {
    namespace("retried");
    let list = ("GET", "/retried/pods");
    for (fault, times, expected) in [
        (Fault::Refuse(429, 1), 1, (true, 2)),
        (Fault::Refuse(429, 0), 10, (true, 11)),
        (Fault::Refuse(429, 0), 11, (false, 11)),
        (Fault::Refuse(500, 0), 1, (true, 2)),
        (Fault::Refuse(503, 0), 2, (true, 3)),
        (Fault::Refuse(409, 0), 1, (false, 1)),
    ] {
        let mut kubectl = Command::new(tools::find("kubectl"));
        kubectl
            .arg("--cache-dir")
            .arg(scratch_dir())
            .args(["get", "pods", "-n", "retried"]);
        assert_eq!(
            meet(&fault, times, list, &mut kubectl),
            expected,
            "kubectl, {fault:?}"
        );
        assert_eq!(
            meet(&fault, times, list, &mut diff("retried")),
            expected,
            "{fault:?}"
        );
    }
}

#[test]
fn a_subcommand_outlasts_a_refused_probe_a_lost_read_and_a_refused_write() {
    let ns = namespace("outlasted");
    let refusal = Fault::Refuse(429, 0);
    assert_eq!(
        meet(&refusal, 2, ("GET", "/readyz"), &mut diff("outlasted")),
        (true, 3)
    );

    web(&ns, &["10.1.0.1"]);
    select(&ns, Some("app=web"));
    let mut dry_run = Command::new(BINARY);
    dry_run.args(["release", "outlasted/web", "--dry-run"]);
    let (has_succeeded, reads) = meet(
        &Fault::LoseAnswer,
        1,
        ("GET", "/services/web"),
        &mut dry_run,
    );
    assert!(has_succeeded && reads > 1);

    let mut release = Command::new(BINARY);
    release.args(["release", "outlasted/web", "--timeout=1s"]);
    // With no kube-controller-manager here it cannot finish, but its first write shows.
    meet(&refusal, 2, ("PATCH", "/services/web"), &mut release);
    assert_eq!(
        ns.get(SERVICE, "web")["spec"]["selector"],
        json!({ "app": "web" })
    );
}
