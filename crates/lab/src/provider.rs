//! A Cluster API provider with no cloud. It uses only the contract, and its hosts are Nodes in the same
//! API server. The infrastructure follows contract v1beta2 and the bootstrap config v1beta1.
//!
//! A host whose `spec.broken` is true never joins. One with the annotation `hold` is not torn down.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{Client, Cluster, Failure, items, kinds::*, name, text};

const WORKERS: usize = 8;
const PAUSE: Duration = Duration::from_millis(100);
const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io/v1";
const BOOTSTRAP: &str = "bootstrap.cluster.x-k8s.io/v1";
/// The infrastructure machine.
pub const HOST: Kind = Kind::new(INFRASTRUCTURE, "SimMachine", "simmachines");
/// Its template.
pub const HOST_TEMPLATE: Kind =
    Kind::new(INFRASTRUCTURE, "SimMachineTemplate", "simmachinetemplates");
/// The infrastructure cluster.
pub const SITE: Kind = Kind::new(INFRASTRUCTURE, "SimCluster", "simclusters");
/// The bootstrap config.
pub const CONFIG: Kind = Kind::new(BOOTSTRAP, "SimConfig", "simconfigs");
/// Its template.
pub const CONFIG_TEMPLATE: Kind = Kind::new(BOOTSTRAP, "SimConfigTemplate", "simconfigtemplates");

/// The control plane. Nothing serves it: a test plays its provider.
pub const CONTROL_PLANE: Kind = Kind::new(
    "controlplane.cluster.x-k8s.io/v1",
    "SimControlPlane",
    "simcontrolplanes",
);

/// Installs Cluster API's CRDs from `path`, and the provider's.
pub fn install(cluster: &Cluster, path: &str) {
    install_provider(cluster);
    cluster.install_crds(path);
}

/// Installs only the provider's CRDs.
pub fn install_provider(cluster: &Cluster) {
    for kind in [
        HOST,
        HOST_TEMPLATE,
        SITE,
        CONFIG,
        CONFIG_TEMPLATE,
        CONTROL_PLANE,
    ] {
        cluster.create(CRD, crd(kind));
    }
}

/// Creates a Cluster that has no providers and no kubeconfig, only the endpoint and the authority of `cluster`.
pub fn create_bare_cluster(cluster: &Cluster, ns: &Client, name: &str) {
    let authority =
        json!({ "tls.crt": cluster.authority.pem(), "tls.key": cluster.authority.key_pem() });
    ns.create(
        SECRET,
        json!({ "metadata": { "name": format!("{name}-ca") }, "stringData": authority }),
    );
    let address = cluster.servers[0].address;
    let endpoint = json!({ "host": address.ip(), "port": address.port() });
    ns.create(
        CLUSTER,
        json!({ "metadata": { "name": name }, "spec": { "controlPlaneEndpoint": endpoint } }),
    );
}

/// A CRD that takes any object, and claims a contract.
pub fn crd(kind: Kind) -> Value {
    let (group, version) = kind.api_version.split_once('/').expect("a group");
    let contract = if kind.api_version == BOOTSTRAP {
        "cluster.x-k8s.io/v1beta1"
    } else {
        "cluster.x-k8s.io/v1beta2"
    };
    let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    json!({
        "metadata": { "name": format!("{}.{group}", kind.plural), "labels": { contract: format!("v1alpha1_{version}") } },
        "spec": {
            "group": group,
            "scope": if kind == EXTENSION { "Cluster" } else { "Namespaced" },
            "names": { "kind": kind.name, "plural": kind.plural },
            "versions": [{ "name": version, "served": true, "storage": true, "schema": schema, "subresources": { "status": {} } }],
        },
    })
}

/// A reference to an object.
pub fn reference(kind: Kind, name: &str) -> Value {
    json!({ "apiGroup": kind.api_version.split('/').next(), "kind": kind.name, "name": name })
}

/// A template whose clones get `spec`.
pub fn template(name: &str, spec: &Value) -> Value {
    json!({ "metadata": { "name": name }, "spec": { "template": { "spec": spec } } })
}

/// The Secret that holds the kubeconfig of the Cluster `c`.
pub fn kubeconfig_secret(kubeconfig: &[u8]) -> Value {
    let metadata =
        json!({ "name": "c-kubeconfig", "labels": { "cluster.x-k8s.io/cluster-name": "c" } });
    json!({ "metadata": metadata, "data": { "value": BASE64_STANDARD.encode(kubeconfig) } })
}

/// A deployment in the Cluster `c`, on the templates `small` and `join`.
pub fn deployment(name: &str, replicas: usize) -> Value {
    let machine = json!({
        "clusterName": "c",
        "version": "v1.33.0",
        "bootstrap": { "configRef": reference(CONFIG_TEMPLATE, "join") },
        "infrastructureRef": reference(HOST_TEMPLATE, "small"),
    });
    json!({ "metadata": { "name": name }, "spec": { "clusterName": "c", "replicas": replicas, "selector": {}, "template": { "spec": machine } } })
}

/// Creates a Cluster with these labels, whose Nodes are in `cluster`, and its deployment of the same name.
pub fn create_cluster_with_pool(
    cluster: &Cluster,
    ns: &Client,
    name: &str,
    labels: &Value,
    replicas: usize,
) {
    let kubeconfig = std::fs::read(cluster.kubeconfig("workload")).expect("a kubeconfig");
    let metadata = json!({ "name": format!("{name}-kubeconfig"), "labels": { "cluster.x-k8s.io/cluster-name": name } });
    ns.create(
        SECRET,
        crate::merged(
            kubeconfig_secret(&kubeconfig),
            json!({ "metadata": metadata }),
        ),
    );
    ns.create(
        CLUSTER,
        json!({ "metadata": { "name": name, "labels": labels }, "spec": { "paused": false } }),
    );
    ns.create(DEPLOYMENT, deployment_in(name, name, replicas));
}

/// As [`deployment`], in another Cluster.
pub fn deployment_in(cluster: &str, name: &str, replicas: usize) -> Value {
    let own = json!({ "clusterName": cluster });
    crate::merged(
        crate::merged(deployment(name, replicas), machine_spec(&own)),
        json!({ "spec": own }),
    )
}

/// A health check of the Machines of the deployment `target`, which fail once their Nodes have been unready for a minute.
pub fn health_check(name: &str, cluster: &str, target: &str) -> Value {
    let spec = json!({
        "clusterName": cluster,
        "selector": { "matchLabels": { "cluster.x-k8s.io/deployment-name": target } },
        "checks": { "unhealthyNodeConditions": [{ "type": "Ready", "status": "False", "timeoutSeconds": 60 }] },
    });
    json!({ "metadata": { "name": name }, "spec": spec })
}

/// A resource set for the Clusters with the label `network: lab`, of the ConfigMap of the same name.
pub fn resource_set(name: &str, strategy: &str) -> Value {
    let spec = json!({
        "clusterSelector": { "matchLabels": { "network": "lab" } },
        "resources": [{ "kind": "ConfigMap", "name": name }],
        "strategy": strategy,
    });
    json!({ "metadata": { "name": name }, "spec": spec })
}

/// A ConfigMap that holds the manifest of another, `name`-settings in `namespace`, whose key `value` has `value`.
pub fn manifests(name: &str, namespace: &str, value: &str) -> Value {
    let manifest = format!(
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}-settings, namespace: {namespace}}}\ndata: {{value: {value}}}\n"
    );
    json!({ "metadata": { "name": name }, "data": { "settings.yaml": manifest } })
}

/// The patch that changes fields of a deployment's Machines.
pub fn machine_spec(fields: &Value) -> Value {
    json!({ "spec": { "template": { "spec": fields } } })
}

/// Serves one namespace until it is dropped.
pub struct Provider(Arc<AtomicBool>);

type Objects = Mutex<HashMap<(&'static str, String), Value>>;

impl Provider {
    /// Gives `ns` the Cluster `c` unless it has one, its kubeconfig, and the templates `join`, `small`, `large` and `broken`.
    pub fn start(cluster: &Cluster, ns: &Client) -> Self {
        if ns.get(CLUSTER, "c").is_null() {
            ns.create(
                CLUSTER,
                json!({ "metadata": { "name": "c" }, "spec": { "paused": false } }),
            );
        }
        ns.create(
            SECRET,
            kubeconfig_secret(
                &std::fs::read(cluster.kubeconfig("workload")).expect("a kubeconfig"),
            ),
        );
        ns.create(CONFIG_TEMPLATE, template("join", &json!({ "token": "t" })));
        for size in ["small", "large", "broken"] {
            ns.create(
                HOST_TEMPLATE,
                template(size, &json!({ "size": size, "broken": size == "broken" })),
            );
        }
        let stopped = Arc::new(AtomicBool::new(false));
        let objects = Arc::new(Objects::default());
        let worker = |_| {
            let (sender, names) = mpsc::channel::<String>();
            let ns = ns.clone();
            let objects = objects.clone();
            let stopped = stopped.clone();
            std::thread::spawn(move || {
                for name in names {
                    // A conflict is a race with some other write, whose event brings the name back.
                    while serve(&ns, &objects, &name)
                        .is_err_and(|it| ![404, 409, 422].contains(&it.code))
                        && !stopped.load(Ordering::Relaxed)
                    {
                        std::thread::sleep(PAUSE);
                    }
                }
            });
            sender
        };
        let workers = (0..WORKERS).map(worker).collect::<Vec<_>>();
        let hasher = RandomState::new();
        for kind in [MACHINE, HOST, CONFIG] {
            let ns = ns.clone();
            let stopped = stopped.clone();
            let objects = objects.clone();
            let workers = workers.clone();
            let hasher = hasher.clone();
            let wake = move |name: String| {
                let _ = workers[usize::from(hasher.hash_one(&name).to_le_bytes()[0]) % WORKERS]
                    .send(name);
            };
            std::thread::spawn(move || {
                while !stopped.load(Ordering::Relaxed) {
                    follow(&ns, kind, &objects, &stopped, &wake);
                    std::thread::sleep(PAUSE);
                }
            });
        }
        Self(stopped)
    }
}

impl Drop for Provider {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Lists and watches `kind` until the watch breaks or the provider stops.
fn follow(ns: &Client, kind: Kind, objects: &Objects, stopped: &AtomicBool, wake: impl Fn(String)) {
    let Ok(watch) = ns.try_watch(kind) else {
        return;
    };
    objects.lock().retain(|key, _| key.0 != kind.name);
    while !stopped.load(Ordering::Relaxed) {
        let Ok(seen) = watch.events.recv_timeout(PAUSE) else {
            continue;
        };
        if seen.change == "ERROR" {
            return;
        }
        let name = name(&seen.object).to_owned();
        remember(
            objects,
            kind,
            &name,
            (seen.change != "DELETED").then_some(seen.object),
        );
        wake(name);
    }
}

/// Keeps the newest state, whether that came from a watch or from a write's answer.
fn remember(objects: &Objects, kind: Kind, name: &str, object: Option<Value>) {
    let revision = |object: &Value| {
        text(&object["metadata"]["resourceVersion"])
            .parse::<u64>()
            .ok()
    };
    let mut objects = objects.lock();
    let key = (kind.name, name.to_owned());
    match object {
        Some(object)
            if objects
                .get(&key)
                .is_some_and(|known| revision(known) >= revision(&object)) => {}
        Some(object) => drop(objects.insert(key, object)),
        None => drop(objects.remove(&key)),
    }
}

fn serve(ns: &Client, objects: &Objects, name: &str) -> Result<(), Failure> {
    let [machine, host, config] = [MACHINE, HOST, CONFIG].map(|kind| {
        objects
            .lock()
            .get(&(kind.name, name.to_owned()))
            .cloned()
            .unwrap_or_default()
    });
    let patch = |kind, part: &str, patch| {
        ns.try_patch(kind, &format!("{name}{part}"), patch)
            .map(|new| remember(objects, kind, name, Some(new)))
    };
    let is_owned = |clone: &Value| {
        items(&clone["metadata"]["ownerReferences"]).any(|owner| owner["kind"] == "Machine")
    };
    if is_owned(&config) && config["status"].is_null() {
        patch(
            CONFIG,
            "/status",
            json!({ "status": { "ready": true, "dataSecretName": name } }),
        )?;
    }
    if !host["metadata"]["deletionTimestamp"].is_null() {
        if host["metadata"]["annotations"]["hold"].is_null()
            && items(&host["metadata"]["finalizers"]).count() > 0
        {
            patch(HOST, "", json!({ "metadata": { "finalizers": null } }))?;
        }
    } else if is_owned(&host)
        && host["status"].is_null()
        && machine["spec"]["bootstrap"]["dataSecretName"].is_string()
    {
        let id = format!("sim://{}/{name}", ns.namespace());
        let metadata = json!({ "resourceVersion": host["metadata"]["resourceVersion"], "finalizers": ["example.com/host"] });
        patch(
            HOST,
            "",
            json!({ "metadata": metadata, "spec": { "providerID": id } }),
        )?;
        if host["spec"]["broken"] != true {
            let node = node(
                &format!("{}-{name}", ns.namespace()),
                &id,
                &machine["spec"]["version"],
            );
            match ns.within("").try_create(NODE, node) {
                Err(failure) if failure.code != 409 => return Err(failure),
                _ => {}
            }
        }
        let addresses = json!([{ "type": "Hostname", "address": name }]);
        patch(
            HOST,
            "/status",
            json!({ "status": { "initialization": { "provisioned": true }, "addresses": addresses } }),
        )?;
    }
    Ok(())
}

fn node(name: &str, provider_id: &str, version: &Value) -> Value {
    let states = [
        ("Ready", "True"),
        ("MemoryPressure", "False"),
        ("DiskPressure", "False"),
        ("PIDPressure", "False"),
    ];
    json!({
        "metadata": { "name": name },
        "spec": { "providerID": provider_id, "taints": [{ "key": "node.cluster.x-k8s.io/uninitialized", "effect": "NoSchedule" }] },
        "status": { "nodeInfo": { "kubeletVersion": version }, "conditions": states.map(|(kind, status)| json!({ "type": kind, "status": status })) },
    })
}

impl Client {
    /// Whether a deployment has seen its latest change, and all of its Machines are up to date and available.
    pub fn is_rolled_out(&self, deployment: &str) -> bool {
        is_rolled_out(&self.get(DEPLOYMENT, deployment))
    }
}

/// As [`Client::is_rolled_out`].
pub fn is_rolled_out(deployment: &Value) -> bool {
    let status = &deployment["status"];
    status["observedGeneration"] == deployment["metadata"]["generation"]
        && crate::condition(deployment, "RollingOut")["status"] == "False"
        && ["replicas", "upToDateReplicas", "availableReplicas"]
            .iter()
            .all(|count| status[count] == deployment["spec"]["replicas"])
}
