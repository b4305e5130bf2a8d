//! `trimtab-machinedeployment` on a real API server, with the simulated provider.
//!
//! `TRIMTAB_TEST_CAPI_CRDS` names a folder of Cluster API's own CRDs to use in place of ours.

mod backup;
mod certificates;
mod clusters;
mod commands;
mod contract;
mod draining;
mod following;
mod handback;
mod health_checks;
mod kubeconfig;
mod machine_age;
mod machines;
mod manifests;
mod neighbours;
mod outages;
mod resource_sets;
mod rollouts;
mod safeguards;
#[path = "../shared/safeguards/mod.rs"]
mod scenarios;
mod sharing;
mod takeover;
mod whole_clusters;

use std::{ops::Deref, process::Command, sync::LazyLock};

use trimtab_lab::{kinds::*, provider::*, *};

const BINARY: &str = env!("CARGO_BIN_EXE_trimtab-machinedeployment");
const PAUSED: &str = "cluster.x-k8s.io/paused";

fn upstreams_crds() -> Option<String> {
    std::env::var("TRIMTAB_TEST_CAPI_CRDS").ok()
}

fn start_cluster() -> Cluster {
    let cluster = Cluster::start();
    install(
        &cluster,
        &upstreams_crds().unwrap_or("crds/cluster-api".into()),
    );
    // A folder of Cluster API's own may lack some kinds, and `create` leaves those that it has.
    cluster.kubectl(&["create", "-f", "crds/cluster-api"]);
    cluster.wait_for_crds();
    cluster
}

static SHARED: LazyLock<Cluster> = LazyLock::new(start_cluster);

/// A namespace with its own provider and its own Trimtab.
struct Lab {
    ns: Client,
    trimtab: Controller,
    args: Vec<&'static str>,
    _provider: Provider,
}

impl Deref for Lab {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.ns
    }
}

fn spawn(cluster: &Cluster, namespace: &str, args: &[&str]) -> Controller {
    Controller::spawn(
        BINARY,
        &cluster.kubeconfig(namespace),
        &[&["--leader-elect=false", "--namespace", namespace], args].concat(),
    )
}

impl Lab {
    fn new(name: &str) -> Self {
        Self::on(&SHARED, name, &[])
    }

    /// With every controller.
    fn whole(name: &str) -> Self {
        Self::on(&SHARED, name, &["--controllers=all"])
    }

    /// The name of the Node of `machine`.
    fn node_of(&self, machine: &str) -> String {
        format!("{}-{machine}", self.namespace())
    }

    /// Has Trimtab reach the workload cluster at `url`.
    fn reach_workload_at(&self, url: &str) {
        let kubeconfig =
            SHARED.write_kubeconfig(url, &SHARED.credentials("workload", Some("system:masters")));
        self.patch(
            SECRET,
            "c-kubeconfig",
            kubeconfig_secret(&std::fs::read(kubeconfig).unwrap()),
        );
    }

    fn on(cluster: &Cluster, name: &str, args: &[&'static str]) -> Self {
        let ns = cluster.new_namespace(name);
        Self {
            _provider: Provider::start(cluster, &ns),
            trimtab: spawn(cluster, name, args),
            args: args.to_vec(),
            ns,
        }
    }

    /// Creates the deployment `md`, and waits for its Machines.
    fn deploy(&self, replicas: usize, patch: Value) {
        self.create(DEPLOYMENT, merged(deployment("md", replicas), patch));
        self.await_rollout();
    }

    #[track_caller]
    fn await_rollout(&self) {
        wait_until("the rollout", || {
            self.is_rolled_out("md") && self.list(SET).len() == 1
        });
    }

    fn edit(&self, patch: Value) {
        self.patch(DEPLOYMENT, "md", patch);
    }

    fn switch_to(&self, size: &str) {
        self.edit(machine_spec(
            &json!({ "infrastructureRef": { "name": size } }),
        ));
    }

    fn names(&self, kind: Kind) -> Vec<String> {
        self.list(kind)
            .iter()
            .map(|object| name(object).to_owned())
            .collect()
    }

    /// The hosts' sizes, sorted.
    fn sizes(&self) -> Vec<String> {
        let mut sizes: Vec<_> = self
            .list(HOST)
            .iter()
            .map(|host| text(&host["spec"]["size"]).to_owned())
            .collect();
        sizes.sort();
        sizes
    }

    /// Waits for a condition to have `reason`, and returns its message.
    #[track_caller]
    fn await_reason(&self, kind: Kind, name: &str, of: &str, reason: &str) -> String {
        eventually(
            || condition(&self.get(kind, name), of)["reason"].clone(),
            reason,
        );
        text(&condition(&self.get(kind, name), of)["message"]).to_owned()
    }

    fn annotate(&self, kind: Kind, name: &str, key: &str, value: Option<&str>) {
        self.patch(
            kind,
            name,
            json!({ "metadata": { "annotations": { key: value } } }),
        );
    }

    fn command(&self, args: &[&str]) -> Output {
        run(Command::new(BINARY)
            .args(args)
            .args(["-n", self.namespace(), "--kubeconfig"])
            .arg(SHARED.kubeconfig("person")))
    }

    /// Checks that a new process finds nothing to write.
    #[track_caller]
    fn assert_settled(&self) {
        self.assert_settled_on(&SHARED);
    }

    /// A dry run holds no change back, so it shows at once whatever is left to write.
    #[track_caller]
    fn assert_settled_on(&self, cluster: &Cluster) {
        wait_until("a restart that writes nothing", || {
            self.trimtab.wait_idle();
            let successor = spawn(
                cluster,
                self.namespace(),
                &[&self.args[..], &["--dry-run"]].concat(),
            );
            successor.wait_idle();
            successor.count("trimtab_writes_total", &[]) == 0
        });
    }
}

fn bounds(surge: impl Into<Value>, unavailable: impl Into<Value>) -> Value {
    let rolling = json!({ "maxSurge": surge.into(), "maxUnavailable": unavailable.into() });
    json!({ "spec": { "rollout": { "strategy": { "type": "RollingUpdate", "rollingUpdate": rolling } } } })
}

fn replicas(count: usize) -> Value {
    json!({ "spec": { "replicas": count } })
}

/// Has a Node report for a long time now that it is, or is not, ready.
fn report_ready(cluster: &Cluster, node: &str, status: &str) {
    let mut conditions = cluster.get(NODE, node)["status"]["conditions"].take();
    conditions[0] =
        json!({ "type": "Ready", "status": status, "lastTransitionTime": "2020-01-01T00:00:00Z" });
    cluster.patch(
        NODE,
        &format!("{node}/status"),
        json!({ "status": { "conditions": conditions } }),
    );
}

fn owner_kinds(object: &Value) -> Vec<&str> {
    items(&object["metadata"]["ownerReferences"])
        .map(|owner| text(&owner["kind"]))
        .collect()
}

/// An object that has gone is not being deleted either.
fn is_living(object: &Value) -> bool {
    object.is_object() && !is_deleting(object)
}

fn is_deleting(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}
