//! A cluster full of production-sized Pods and Nodes, written straight into etcd.

use std::time::Instant;

use anyhow::{Context, ensure};
use trimtab_lab::{fixtures::*, kinds::*, traffic::SERVICE_RANGE, *};

pub const ZONES: usize = 3;
const PODS_PER_NODE: usize = 30;
const CREATED: &str = "2020-01-01T00:00:00Z";
/// What etcd, the API server and kube-controller-manager need together for each Pod, with a margin.
const BYTES_PER_POD: u64 = 130_000;

/// Which Pod is behind which Service. Pods are numbered from 0.
pub struct Population {
    pub pods: usize,
    pub per_namespace: usize,
    /// The sizes of each namespace's first Services. The rest have 10 Pods each.
    pub large: Vec<usize>,
    /// Whether Pods name a ReplicaSet. There is none, so a garbage collector would delete them.
    pub has_owners: bool,
}

impl Population {
    /// 3,000 Pods to a namespace: Services of 600 and 300 Pods, and 210 of 10.
    pub fn typical(pods: usize) -> Self {
        Self {
            pods,
            per_namespace: 3000,
            large: vec![600, 300],
            has_owners: true,
        }
    }

    pub fn namespace(&self, pod: usize) -> String {
        format!("team-{}", pod / self.per_namespace)
    }

    pub fn service(&self, pod: usize) -> String {
        let mut position = pod % self.per_namespace;
        for (number, &size) in self.large.iter().enumerate() {
            if position < size {
                return format!("large-{number}");
            }
            position -= size;
        }
        format!("small-{}", position / 10)
    }

    pub fn pod_name(&self, pod: usize) -> String {
        format!("{}-7d9f8b6c5d-{pod}", self.service(pod))
    }

    pub fn nodes(&self) -> usize {
        self.pods.div_ceil(PODS_PER_NODE)
    }

    /// The Pod's Node.
    pub fn node(&self, pod: usize) -> usize {
        pod % self.nodes()
    }

    /// The Pods that come first in their Service.
    pub fn firsts(&self) -> impl Iterator<Item = usize> {
        (0..self.pods).filter(|&pod| {
            pod % self.per_namespace == 0 || self.service(pod) != self.service(pod - 1)
        })
    }

    /// Marks a zone's Nodes and `pods` not ready, faster than any client could. Says when each Pod was written.
    pub fn lose(&self, cluster: &Cluster, zone: usize, pods: &[usize]) -> Vec<(usize, Instant)> {
        let lost = |object| {
            merged(
                object,
                json!({ "status": { "conditions": readiness(false) } }),
            )
        };
        // One to a transaction: a watch resumes by revision, so no two objects may share one.
        let put = |key, object| {
            etcd::put(&cluster.etcd_url(), [(key, lost(object))]);
            Instant::now()
        };
        for node in (zone..self.nodes()).step_by(ZONES) {
            put(node_key(node), large_node(node));
        }
        pods.iter()
            .map(|&pod| (pod, put(self.pod_key(pod), self.pod(pod))))
            .collect()
    }

    fn pod_key(&self, pod: usize) -> String {
        format!(
            "/registry/pods/{}/{}",
            self.namespace(pod),
            self.pod_name(pod)
        )
    }

    /// Starts a control plane that holds all this, and no Endpoints or slices yet.
    pub fn start(&self) -> anyhow::Result<Cluster> {
        let needed = self.pods as u64 * BYTES_PER_POD;
        let total = machine_memory()?;
        ensure!(
            needed < total / 2,
            "{} Pods would take about {} GiB, over half of this machine's memory",
            self.pods,
            needed >> 30
        );
        eprintln!(
            "Loading {} Pods of {} bytes each, and {} Nodes...",
            self.pods,
            self.pod(0).to_string().len(),
            self.nodes()
        );
        let mut options = Options {
            realistic: true,
            ..Options::default()
        };
        if network::is_private() {
            options.addresses = vec![network::host(1)];
            options.service_range = SERVICE_RANGE.into();
        }
        let cluster = Cluster::start_preloaded(options, |url| {
            etcd::put(
                url,
                (0..self.nodes()).map(|number| (node_key(number), large_node(number))),
            );
            etcd::put(
                url,
                (0..self.pods).map(|pod| (self.pod_key(pod), self.pod(pod))),
            );
        });
        for pod in self.firsts() {
            if pod % self.per_namespace == 0 {
                cluster.new_namespace(&self.namespace(pod));
            }
            let name = self.service(pod);
            cluster
                .within(&self.namespace(pod))
                .create(SERVICE, selecting(&name, &name));
        }
        Ok(cluster)
    }

    pub fn pod(&self, pod: usize) -> Value {
        let app = self.service(pod);
        let ip = ip(pod);
        let condition =
            |kind| json!({ "type": kind, "status": "True", "lastTransitionTime": CREATED });
        let state = |name| {
            json!({
                "name": name, "ready": true, "started": true, "restartCount": 0,
                "state": { "running": { "startedAt": CREATED } },
                "image": format!("registry.example.com/shop/{name}:1.42.0"),
                "imageID": format!("registry.example.com/shop/{name}@sha256:{:064x}", 42),
                "containerID": format!("containerd://{pod:064x}"),
            })
        };
        let toleration = |key| json!({ "key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300 });
        let mut object = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": self.pod_name(pod), "generateName": format!("{app}-7d9f8b6c5d-"), "namespace": self.namespace(pod),
                "uid": uid(1, pod), "creationTimestamp": CREATED,
                "labels": Value::from_iter(labels(&app)),
                "annotations": { "checksum/config": format!("{:064x}", 7), "prometheus.io/scrape": "true" },
                "ownerReferences": [{ "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{app}-7d9f8b6c5d"), "uid": uid(2, 0), "controller": true }],
            },
            "spec": {
                "nodeName": format!("node-{}", self.node(pod)),
                "serviceAccountName": "shop",
                "containers": [container("app", "http", 8080), container("proxy", "metrics", 9090)],
                "volumes": [{ "name": "config", "configMap": { "name": "shop" } }],
                "tolerations": [toleration("node.kubernetes.io/not-ready"), toleration("node.kubernetes.io/unreachable")],
            },
            "status": {
                "phase": "Running", "hostIP": "192.168.0.1", "podIP": ip, "podIPs": [{ "ip": ip }], "startTime": CREATED, "qosClass": "Burstable",
                "conditions": (["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"].map(condition)),
                "containerStatuses": [state("app"), state("proxy")],
            },
        });
        if !self.has_owners {
            object["metadata"]["ownerReferences"] = json!([]);
        }
        let metadata = json!({ "labels": object["metadata"]["labels"], "annotations": object["metadata"]["annotations"] });
        object["metadata"]["managedFields"] = json!([
            managed(
                "kube-controller-manager",
                "",
                &json!({ "metadata": metadata, "spec": object["spec"] })
            ),
            managed("kubelet", "status", &json!({ "status": object["status"] })),
        ]);
        object
    }
}

/// A Service for the Pods of `app`.
pub fn selecting(name: &str, app: &str) -> Value {
    let spec = json!({ "selector": { "app": app, "app.kubernetes.io/instance": "shop" }, "ports": [{ "name": "http", "port": 80, "targetPort": "http" }] });
    merged(service(name), json!({ "spec": spec }))
}

pub fn labels(app: &str) -> [(&str, &str); 5] {
    [
        ("app", app),
        ("app.kubernetes.io/instance", "shop"),
        ("app.kubernetes.io/version", "1.42.0"),
        ("app.kubernetes.io/managed-by", "Helm"),
        ("pod-template-hash", "7d9f8b6c5d"),
    ]
}

pub fn ip(pod: usize) -> String {
    format!(
        "10.{}.{}.{}",
        128 + pod / 62_500,
        pod / 250 % 250,
        pod % 250 + 1
    )
}

fn node_key(number: usize) -> String {
    format!("/registry/minions/node-{number}")
}

pub fn uid(kind: u8, number: usize) -> String {
    format!("{kind:08x}-0000-4000-8000-{number:012x}")
}

fn container(name: &str, port_name: &str, port: u16) -> Value {
    let variables = [
        "LOG_LEVEL",
        "DATABASE_HOST",
        "CACHE_HOST",
        "OTEL_EXPORTER_OTLP_ENDPOINT",
        "FEATURE_FLAGS",
        "REGION",
    ];
    let probe = json!({ "httpGet": { "path": "/healthz", "port": port, "scheme": "HTTP" }, "periodSeconds": 10, "timeoutSeconds": 1, "successThreshold": 1, "failureThreshold": 3 });
    json!({
        "name": name,
        "image": format!("registry.example.com/shop/{name}:1.42.0"),
        "ports": [{ "name": port_name, "containerPort": port, "protocol": "TCP" }],
        "env": variables.map(|name| json!({ "name": name, "value": "service.namespace.svc.cluster.local:4317" })),
        "resources": { "requests": { "cpu": "100m", "memory": "128Mi" }, "limits": { "memory": "512Mi" } },
        "volumeMounts": [{ "name": "config", "mountPath": "/etc/shop", "readOnly": true }],
        "readinessProbe": probe,
        "livenessProbe": probe,
    })
}

fn large_node(number: usize) -> Value {
    let image = |it: usize| json!({ "names": [format!("registry.example.com/shop/image-{it}@sha256:{it:064x}")], "sizeBytes": 123_456_789 });
    let more = json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": { "uid": uid(3, number), "creationTimestamp": CREATED },
        "status": { "images": (0..40).map(image).collect::<Vec<_>>() },
    });
    merged(
        node(
            &format!("node-{number}"),
            &format!("zone-{}", number % ZONES),
        ),
        more,
    )
}

/// A managedFields entry that owns every field of `owned`.
fn managed(manager: &str, subresource: &str, owned: &Value) -> Value {
    fn fields(value: &Value) -> Value {
        let keyed = |item: &Value| {
            let key = ["name", "type"]
                .into_iter()
                .find(|key| !item[key].is_null())?;
            Some((format!("k:{}", json!({ key: item[key] })), fields(item)))
        };
        match value {
            Value::Object(map) => map
                .iter()
                .map(|(key, value)| (format!("f:{key}"), fields(value)))
                .collect(),
            other => items(other).filter_map(keyed).collect(),
        }
    }
    json!({ "manager": manager, "operation": "Update", "apiVersion": "v1", "time": CREATED, "fieldsType": "FieldsV1", "fieldsV1": fields(owned), "subresource": subresource })
}

fn machine_memory() -> anyhow::Result<u64> {
    let info = std::fs::read_to_string("/proc/meminfo")?;
    Ok(info
        .split_whitespace()
        .nth(1)
        .context("no MemTotal in /proc/meminfo")?
        .parse::<u64>()?
        << 10)
}
