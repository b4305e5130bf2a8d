//! A workload cluster of the kubeadm providers, on the development provider's machines in memory.

use std::{fs, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{
    Client, condition, items,
    kinds::*,
    merged,
    provider::{self, reference},
    scratch_dir, text,
};

const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io/v1beta2";
const BOOTSTRAP: &str = "bootstrap.cluster.x-k8s.io/v1beta2";
/// The infrastructure cluster.
pub const DEV_CLUSTER: Kind = Kind::new(INFRASTRUCTURE, "DevCluster", "devclusters");
/// The infrastructure machine.
pub const DEV_MACHINE: Kind = Kind::new(INFRASTRUCTURE, "DevMachine", "devmachines");
/// Its template.
pub const DEV_MACHINE_TEMPLATE: Kind =
    Kind::new(INFRASTRUCTURE, "DevMachineTemplate", "devmachinetemplates");
/// The bootstrap config.
pub const KUBEADM_CONFIG: Kind = Kind::new(BOOTSTRAP, "KubeadmConfig", "kubeadmconfigs");
/// Its template.
pub const KUBEADM_CONFIG_TEMPLATE: Kind =
    Kind::new(BOOTSTRAP, "KubeadmConfigTemplate", "kubeadmconfigtemplates");
/// The control plane.
pub const KUBEADM_CONTROL_PLANE: Kind = Kind::new(
    "controlplane.cluster.x-k8s.io/v1beta2",
    "KubeadmControlPlane",
    "kubeadmcontrolplanes",
);

const DEV_CLUSTER_TEMPLATE: Kind =
    Kind::new(INFRASTRUCTURE, "DevClusterTemplate", "devclustertemplates");
const CONTROL_PLANE_TEMPLATE: Kind = Kind::new(
    KUBEADM_CONTROL_PLANE.api_version,
    "KubeadmControlPlaneTemplate",
    "kubeadmcontrolplanetemplates",
);

/// The version that a cluster starts with.
pub const FIRST_VERSION: &str = "v1.33.0";

/// A control plane takes minutes to roll, and longer on a busy machine.
const SLOW_DEADLINE: Duration = Duration::from_mins(15);

/// As [`crate::wait_until`], for what the real providers do. `probe` says what it still waits for.
#[track_caller]
pub fn wait_long(probe: impl FnMut() -> Result<(), String>) {
    let mut probe = probe;
    let paced = || probe().inspect_err(|_| std::thread::sleep(Duration::from_millis(200)));
    if let Err(awaited) = crate::poll_for(SLOW_DEADLINE, paced) {
        panic!("gave up waiting: {awaited}");
    }
}

/// A template of machines in memory, whose host takes `startup` to start.
pub fn machine_template(name: &str, startup: &str) -> Value {
    let after =
        |time| json!({ "provisioning": { "startupDuration": time, "startupJitter": "0.1" } });
    let parts = json!({ "vm": after(startup), "node": after("1s"), "apiServer": after("1s"), "etcd": after("1s") });
    provider::template(name, &json!({ "backend": { "inMemory": parts } }))
}

fn joining() -> Value {
    json!({ "nodeRegistration": { "criSocket": "unix:///run/containerd.sock" } })
}

fn class_reference(kind: Kind, name: &str) -> Value {
    json!({ "templateRef": { "apiVersion": kind.api_version, "kind": kind.name, "name": name } })
}

/// One cluster's objects, all of which have its name.
pub struct Workload {
    /// A client in its namespace.
    pub ns: Client,
    /// Its name.
    pub name: String,
}

impl Workload {
    /// Creates the cluster's objects. `deployment` is merged into its MachineDeployment.
    pub fn create(ns: &Client, name: &str, control_plane: usize, deployment: Value) -> Self {
        let object = |spec| json!({ "metadata": { "name": name }, "spec": spec });
        let joining = joining();
        ns.create(DEV_MACHINE_TEMPLATE, machine_template(name, "1s"));
        ns.create(
            KUBEADM_CONFIG_TEMPLATE,
            provider::template(name, &json!({ "joinConfiguration": joining })),
        );
        // The provider writes to this map without making it first.
        let annotated = json!({ "metadata": { "annotations": { "example.com/lab": "true" } } });
        ns.create(
            DEV_CLUSTER,
            merged(object(json!({ "backend": { "inMemory": {} } })), annotated),
        );
        ns.create(KUBEADM_CONTROL_PLANE, object(json!({
            "replicas": control_plane,
            "version": FIRST_VERSION,
            "machineTemplate": { "spec": { "infrastructureRef": reference(DEV_MACHINE_TEMPLATE, name) } },
            "kubeadmConfigSpec": { "initConfiguration": joining, "joinConfiguration": joining },
        })));
        let references = json!({ "infrastructureRef": reference(DEV_CLUSTER, name), "controlPlaneRef": reference(KUBEADM_CONTROL_PLANE, name) });
        ns.create(
            CLUSTER,
            merged(
                object(references),
                json!({ "metadata": { "labels": { "network": "lab" } } }),
            ),
        );
        let machine = json!({
            "clusterName": name,
            "version": FIRST_VERSION,
            "bootstrap": { "configRef": reference(KUBEADM_CONFIG_TEMPLATE, name) },
            "infrastructureRef": reference(DEV_MACHINE_TEMPLATE, name),
        });
        ns.create(
            DEPLOYMENT,
            merged(
                object(
                    json!({ "clusterName": name, "selector": {}, "template": { "spec": machine } }),
                ),
                deployment,
            ),
        );
        Self {
            ns: ns.clone(),
            name: name.into(),
        }
    }

    /// Creates a ClusterClass whose class `worker` has the machine template `workers`, and a Cluster of it with no
    /// workers. Only those two objects have the cluster's name.
    pub fn from_class(ns: &Client, name: &str, workers: &str) -> Self {
        Self::create_class(ns, name, workers);
        let workload = Self::in_class(ns, name, name, json!({}));
        workload.await_condition("ControlPlaneAvailable");
        workload
    }

    /// Creates only the class.
    pub fn create_class(ns: &Client, name: &str, workers: &str) {
        let joining = joining();
        let kubeadm = json!({ "initConfiguration": joining, "joinConfiguration": joining });
        ns.create(DEV_MACHINE_TEMPLATE, machine_template(name, "1s"));
        for (kind, spec) in [
            (
                DEV_CLUSTER_TEMPLATE,
                json!({ "backend": { "inMemory": {} } }),
            ),
            (
                CONTROL_PLANE_TEMPLATE,
                json!({ "kubeadmConfigSpec": kubeadm }),
            ),
            (
                KUBEADM_CONFIG_TEMPLATE,
                json!({ "joinConfiguration": joining }),
            ),
        ] {
            ns.create(kind, provider::template(name, &spec));
        }
        let machines =
            json!({ "machineInfrastructure": class_reference(DEV_MACHINE_TEMPLATE, name) });
        let class = json!({
            "infrastructure": class_reference(DEV_CLUSTER_TEMPLATE, name),
            "controlPlane": merged(class_reference(CONTROL_PLANE_TEMPLATE, name), machines),
        });
        ns.create(
            CLUSTER_CLASS,
            json!({ "metadata": { "name": name }, "spec": class }),
        );
        let workload = Self {
            ns: ns.clone(),
            name: name.into(),
        };
        workload.change_class(workers);
    }

    /// Creates a Cluster of `class` with one control-plane Machine and no workers, and with `more` merged into it.
    pub fn in_class(ns: &Client, class: &str, name: &str, more: Value) -> Self {
        let topology = json!({ "classRef": { "name": class }, "version": FIRST_VERSION, "controlPlane": { "replicas": 1 } });
        let cluster = json!({ "metadata": { "name": name }, "spec": { "topology": topology } });
        ns.create(CLUSTER, merged(cluster, more));
        Self {
            ns: ns.clone(),
            name: name.into(),
        }
    }

    /// Waits until this condition of the Cluster is true.
    #[track_caller]
    pub fn await_condition(&self, kind: &str) {
        wait_long(|| match condition(&self.get(CLUSTER), kind) {
            holds if holds["status"] == "True" => Ok(()),
            other => Err(format!("{kind} of {}: {other}", self.name)),
        });
    }

    /// Gives the ClusterClass's workers another machine template.
    pub fn change_class(&self, workers: &str) {
        let worker = json!({
            "class": "worker",
            "bootstrap": class_reference(KUBEADM_CONFIG_TEMPLATE, &self.name),
            "infrastructure": class_reference(DEV_MACHINE_TEMPLATE, workers),
        });
        self.patch(
            CLUSTER_CLASS,
            json!({ "spec": { "workers": { "machineDeployments": [worker] } } }),
        );
    }

    /// The cluster's object of that kind.
    pub fn get(&self, kind: Kind) -> Value {
        self.ns.get(kind, &self.name)
    }

    /// Changes it.
    pub fn patch(&self, kind: Kind, patch: Value) {
        self.ns.patch(kind, &self.name, patch);
    }

    /// Its worker Machines.
    pub fn workers(&self) -> Vec<Value> {
        self.ns.select(
            MACHINE,
            &format!("cluster.x-k8s.io/deployment-name={}", self.name),
        )
    }

    /// Whether the control plane and the workers are as their specs ask, and the Cluster says so.
    pub fn check_settled(&self) -> Result<(), String> {
        let control_plane = self.get(KUBEADM_CONTROL_PLANE);
        let cluster = self.get(CLUSTER);
        let deployment = self.get(DEPLOYMENT);
        let is_counted = |part: &str, of: &Value| {
            ["replicas", "availableReplicas", "upToDateReplicas"]
                .iter()
                .all(|count| cluster["status"][part][count] == of["spec"]["replicas"])
        };
        for (holds, object) in [
            (
                provider::is_rolled_out(&control_plane)
                    && control_plane["status"]["version"] == control_plane["spec"]["version"],
                &control_plane,
            ),
            (provider::is_rolled_out(&deployment), &deployment),
            (
                condition(&cluster, "Available")["status"] == "True"
                    && is_counted("controlPlane", &control_plane)
                    && is_counted("workers", &deployment),
                &cluster,
            ),
        ] {
            if !holds {
                let messages = items(&object["status"]["conditions"])
                    .filter(|it| it["message"] != "")
                    .map(|it| format!("{}: {}", it["type"], it["message"]));
                return Err(format!(
                    "{} {}: {:#?}",
                    object["kind"],
                    self.name,
                    messages.collect::<Vec<_>>()
                ));
            }
        }
        Ok(())
    }

    /// Waits until it has settled.
    #[track_caller]
    pub fn await_settled(&self) {
        wait_long(|| self.check_settled());
    }

    /// An administrator's client of the workload cluster itself.
    pub fn client(&self) -> Client {
        let secret = self.ns.get(SECRET, &format!("{}-kubeconfig", self.name));
        let path = scratch_dir().join("kubeconfig");
        fs::write(
            &path,
            BASE64_STANDARD
                .decode(text(&secret["data"]["value"]))
                .expect("base64"),
        )
        .expect("a scratch file");
        Client::new(&path)
    }

    /// Has the Node of `machine` report for a long time now that it is not ready.
    pub fn sicken(&self, machine: &Value) {
        let client = self.client();
        let name = text(&machine["status"]["nodeRef"]["name"]);
        crate::wait_until("the Node to be changed", || {
            let mut node = client.get(NODE, name);
            node["status"]["conditions"] = json!([{ "type": "Ready", "status": "False", "lastTransitionTime": "2020-01-01T00:00:00Z" }]);
            client.call("PUT", &client.path(NODE, name), &node).is_ok()
        });
    }
}
