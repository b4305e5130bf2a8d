//! `trimtab-endpoints` on real API servers.

mod behaviour;
mod certificates;
mod commands;
mod credentials;
mod decoding;
mod differential;
mod faults;
mod handover;
mod input;
mod inspection;
mod isolation;
mod node_check;
mod outage;
mod pod_checks;
mod policies;
mod policy_accidents;
mod policy_failures;
mod policy_holders;
mod policy_traffic;
mod preview;
mod process;
mod promise;
mod random;
mod reports;
mod retries;
mod stand_in;
mod traffic;

use std::{ops::Deref, path::Path, process::Command, sync::LazyLock};

use parking_lot::{Mutex, MutexGuard};
use trimtab_lab::{fixtures::*, kinds::*, *};

const BINARY: &str = env!("CARGO_BIN_EXE_trimtab-endpoints");
const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";
const OURS: &str = "endpoints.trimtab.dev";
const UPSTREAMS: &str = "endpointslice-controller.k8s.io";

fn cluster_with_node() -> Cluster {
    let cluster = Cluster::start();
    cluster.create(NODE, node("n1", "a"));
    cluster
}

/// A cluster that takes IPs such as `010.1.0.1`. From 1.36 only objects that were stored earlier have those.
fn cluster_with_legacy_ips() -> Cluster {
    let mut options = Options::default();
    if tools::server_minor() >= 36 {
        options
            .flags
            .push("--feature-gates=StrictIPCIDRValidation=false".into());
    }
    let cluster = Cluster::start_with(options);
    cluster.create(NODE, node("n1", "a"));
    cluster
}

/// A cluster that one Trimtab keeps for many tests, a namespace each.
static SHARED: LazyLock<(Cluster, Controller)> = LazyLock::new(|| {
    let cluster = cluster_with_node();
    let trimtab = Controller::start(
        BINARY,
        &cluster.kubeconfig("trimtab"),
        &["--resync-period=1s"],
    );
    (cluster, trimtab)
});

/// A namespace of the shared cluster.
fn namespace(name: &str) -> Client {
    SHARED.0.new_namespace(name)
}

/// Creates the Service `web` and a Pod for each IP, `p0` and on, and waits until they are published.
fn web(ns: &Client, ips: &[&str]) {
    create_web(ns, ips);
    eventually(|| ns.published("web"), ips);
    eventually(|| ns.listed("web"), ips);
}

fn create_web(ns: &Client, ips: &[&str]) {
    for (number, ip) in ips.iter().enumerate() {
        ns.create(POD, pod(&format!("p{number}"), "web", "n1", ip));
    }
    ns.create(SERVICE, service("web"));
}

/// Waits until the shared Trimtab has heard of all that was done before, and has resynced since.
fn resync(ns: &Client) {
    static BARRIERS: LazyLock<Client> = LazyLock::new(|| namespace("barriers"));
    let (cluster, trimtab) = &*SHARED;
    pass_barrier(
        &BARRIERS,
        &format!("{}-{}", ns.namespace(), fastrand::u32(..)),
    );
    let syncs = || trimtab.count("trimtab_reconciles_total", &[]);
    let goal = syncs() + 2 * 3 * cluster.list(SERVICE).len() as u64;
    wait_until("two resyncs", || syncs() >= goal);
}

/// Sends a new Service and Pod through a controller, behind whatever it was told before.
fn pass_barrier(ns: &Client, name: &str) {
    ns.create(SERVICE, service(name));
    ns.create(POD, pod(name, name, "n1", "10.250.0.1"));
    eventually(|| (ns.published(name).len(), ns.listed(name).len()), (1, 1));
}

/// Checks that after `act`, and resyncs, the shared Trimtab has written nothing more in `ns`.
#[track_caller]
fn assert_no_write(ns: &Client, act: impl FnOnce()) {
    resync(ns);
    let before = writes_in(&SHARED.0, "trimtab", ns);
    act();
    resync(ns);
    assert_eq!(writes_in(&SHARED.0, "trimtab", ns), before);
}

fn writes_in(cluster: &Cluster, user: &str, ns: &Client) -> Vec<Request> {
    cluster
        .writes(user)
        .into_iter()
        .filter(|write| write.namespace == ns.namespace())
        .collect()
}

/// A cluster with no controller running, for a test that starts its own. Such tests take turns.
struct Vacant {
    cluster: MutexGuard<'static, Option<Cluster>>,
    ns: Client,
}

impl Vacant {
    fn new(name: &str) -> Self {
        static POOL: [Mutex<Option<Cluster>>; 5] = [const { Mutex::new(None) }; 5];
        let free = || {
            POOL.iter()
                .find_map(|slot| slot.try_lock_for(std::time::Duration::from_millis(50)))
        };
        let mut cluster = std::iter::repeat_with(free).flatten().next().unwrap();
        let ns = cluster
            .get_or_insert_with(cluster_with_node)
            .new_namespace(name);
        Self { cluster, ns }
    }

    /// Starts Trimtab as the user `<namespace>`, with its Lease in that namespace.
    fn spawn(&self, args: &[&str]) -> Controller {
        let name = self.ns.namespace();
        Controller::spawn(
            BINARY,
            &self.kubeconfig(name),
            &[args, &["--leader-elect-namespace", name]].concat(),
        )
    }

    fn trimtab(&self, args: &[&str]) -> Controller {
        let trimtab = self.spawn(args);
        trimtab.wait_ready();
        trimtab
    }

    fn kcm(&self) -> Child {
        self.controller_manager(ENDPOINT_CONTROLLERS, NO_RATE_LIMIT)
    }

    /// What this test's Trimtab has written in its namespace.
    fn written(&self) -> Vec<Request> {
        writes_in(self, self.ns.namespace(), &self.ns)
    }

    fn command(&self, args: &[&str]) -> Output {
        command(&self.kubeconfig("person"), args)
    }
}

impl Deref for Vacant {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        self.cluster.as_ref().unwrap()
    }
}

fn command(kubeconfig: &Path, args: &[&str]) -> Output {
    run(Command::new(BINARY)
        .args(args)
        .arg("--kubeconfig")
        .arg(kubeconfig))
}

/// A Service without a selector, and a hand-made Endpoints for it.
fn hand_made(ns: &Client, endpoints: Value) {
    ns.create(
        SERVICE,
        merged(service("db"), json!({ "spec": { "selector": null } })),
    );
    let subsets = json!([{ "addresses": [{ "ip": "10.9.0.1" }], "ports": [{ "name": "http", "port": 5432 }] }]);
    ns.create(
        ENDPOINTS,
        merged(
            json!({ "metadata": { "name": "db" }, "subsets": subsets }),
            endpoints,
        ),
    );
}

const POLICY_CRD: &str = "crds/endpointpolicies.trimtab.dev.yaml";

/// The active backend of the policy `db`, and the reason of its condition.
fn verdict(ns: &Client) -> [String; 2] {
    let policy = ns.get(ENDPOINT_POLICY, "db");
    [
        &policy["status"]["activeBackend"],
        &condition(&policy, "Ready")["reason"],
    ]
    .map(|it| text(it).to_owned())
}

/// The status that a kubelet writes for a Pod with the containers `db` and `sidecar`.
fn containers(db: bool, sidecar: bool) -> Value {
    let container = |name, ready| json!({ "name": name, "ready": ready, "image": "app", "imageID": "", "restartCount": 0 });
    let ready = readiness(db && sidecar)[0].take();
    let summary = merged(ready.clone(), json!({ "type": "ContainersReady" }));
    json!({ "status": { "conditions": [ready, summary], "containerStatuses": [container("db", db), container("sidecar", sidecar)] } })
}

fn pod_with_sidecar(name: &str, app: &str, node: &str, ip: &str) -> Value {
    let spec = json!({ "containers": [{ "name": "db", "image": "app" }, { "name": "sidecar", "image": "app" }] });
    merged(
        merged(pod(name, app, node, ip), json!({ "spec": spec })),
        containers(true, true),
    )
}

/// Replays a watch of slices. For each revision, the ready addresses of one family.
fn ready_at_each_revision(watch: &Watch, family: &str) -> Vec<Vec<String>> {
    let mut slices = std::collections::BTreeMap::new();
    let of_family = watch
        .drain()
        .filter(|seen| seen.object["addressType"] == family);
    let history = of_family.map(|seen| {
        let endpoints = items(&seen.object["endpoints"])
            .filter(|it| it["conditions"]["ready"] == true && seen.change != "DELETED");
        slices.insert(
            name(&seen.object).to_owned(),
            endpoints.map(describe_endpoint).collect::<Vec<_>>(),
        );
        slices.values().flatten().cloned().collect()
    });
    history.collect()
}

/// The managed-by values of a Service's slices, sorted.
fn managers(ns: &Client, service: &str) -> Vec<String> {
    let mut managers: Vec<_> = ns
        .slices(service)
        .iter()
        .map(|it| text(&it["metadata"]["labels"][MANAGED_BY]).to_owned())
        .collect();
    managers.sort();
    managers
}

/// Leaves the Service `web` with only this selector annotation.
fn select(ns: &Client, selector: Option<&str>) {
    ns.patch(SERVICE, "web", json!({ "metadata": { "annotations": { "trimtab.dev/selector": selector } }, "spec": { "selector": null } }));
}
