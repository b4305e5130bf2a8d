//! One object, or one client, must not hurt the rest.

use std::{
    io::Read,
    net::TcpStream,
    num::NonZeroUsize,
    sync::atomic::{AtomicU32, Ordering::SeqCst},
    time::{Duration, Instant},
};

use clap::Parser;
use trimtab_common::{
    Key, Process, Queue, Reconciler, Writer, cli::SharedArgs, health::Check,
    process::serve_until_ready, reconciler::WorkerOptions,
};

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

/// Panics at its first attempt, and becomes ready at its second.
struct Brittle {
    attempts: AtomicU32,
    readiness: Check,
}

impl Reconciler for Brittle {
    type Key = Key;

    fn keys(&self) -> Vec<Key> {
        vec![Key::global("brittle")]
    }

    async fn reconcile(&self, _: &Key, _: &Writer) -> anyhow::Result<Option<Duration>> {
        assert_ne!(self.attempts.fetch_add(1, SeqCst), 0, "on purpose");
        self.readiness.report(None);
        Ok(None)
    }
}

#[test]
fn a_reconcile_that_panics_is_retried() {
    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        shared: SharedArgs,
    }
    let kubeconfig = format!("--kubeconfig={}", SHARED.0.kubeconfig("brittle").display());
    let flags = Flags::parse_from(["brittle", &kubeconfig]);
    let set_up = async |process: &Process| {
        let reconciler = Brittle {
            attempts: 0.into(),
            readiness: process.check("not retried"),
        };
        let worker_options = WorkerOptions {
            workers: NonZeroUsize::MIN,
            resync: Duration::ZERO,
        };
        process.reconcile(&Queue::new("brittle"), reconciler, worker_options);
        Ok(())
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    runtime
        .block_on(serve_until_ready(
            "brittle",
            &flags.shared,
            DEADLINE,
            set_up,
        ))
        .unwrap();
}

#[test]
fn a_distribution_that_runs_everything_from_one_binary_is_noticed_as_upstream() {
    let lab = Vacant::new("k3s");
    let trimtab = lab.trimtab(&["--controllers=endpointslice"]);
    create_web(&lab.ns, &["10.1.0.1"]);
    eventually(|| lab.ns.published("web"), ["10.1.0.1"]);
    let slice = name(&lab.ns.slices("web")[0]).to_owned();
    lab.kubectl(&[
        "-n=k3s",
        "patch",
        "endpointslice",
        &slice,
        "--field-manager=k3s",
        "--type=merge",
        r#"-p={"endpoints":[]}"#,
    ])
    .succeeded();
    eventually(
        || trimtab.count("trimtab_endpoints_upstream_running", &[]),
        1,
    );
}
