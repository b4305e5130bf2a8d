//! Small, valid objects, with the status that a kubelet would write. Vary them with [`crate::merged`].

use serde_json::{Value, json};

use crate::{Client, items, kinds::*, merged, text};

/// The label that gives a Node's zone.
pub const ZONE: &str = "topology.kubernetes.io/zone";
/// kube-controller-manager's names for its three endpoint controllers.
pub const ENDPOINT_CONTROLLERS: &str =
    "endpoints-controller,endpointslice-controller,endpointslice-mirroring-controller";
/// Flags that lift kube-controller-manager's limit of 20 requests a second.
pub const NO_RATE_LIMIT: &[&str] = &["--kube-api-qps=5000", "--kube-api-burst=10000"];

/// A ready Node with four CPUs.
pub fn node(name: &str, zone: &str) -> Value {
    json!({
        "metadata": { "name": name, "labels": { ZONE: zone } },
        "status": { "allocatable": { "cpu": "4" }, "conditions": [{ "type": "Ready", "status": "True" }] },
    })
}

/// A Service that selects `app=<name>`, from port 80 to 8080.
pub fn service(name: &str) -> Value {
    json!({
        "metadata": { "name": name },
        "spec": { "selector": { "app": name }, "ports": [{ "name": "http", "port": 80, "targetPort": 8080 }] },
    })
}

/// A Service without a selector, from port 80 to 8080.
pub fn bare_service(name: &str) -> Value {
    merged(service(name), json!({ "spec": { "selector": null } }))
}

/// An EndpointPolicy whose one backend, `primary`, has the Pods labelled `app=<name>` and these further `rules`.
pub fn pod_policy(name: &str, rules: Value) -> Value {
    let pods = merged(
        json!({ "selector": { "matchLabels": { "app": name } } }),
        rules,
    );
    json!({ "metadata": { "name": name }, "spec": { "backends": [{ "name": "primary", "pods": pods }] } })
}

/// A Lease that `holder` has just renewed, for an hour.
pub fn lease(name: &str, holder: &str) -> Value {
    let now = jiff::Timestamp::now().strftime("%FT%T%.6fZ").to_string();
    json!({ "metadata": { "name": name }, "spec": { "holderIdentity": holder, "leaseDurationSeconds": 3600, "renewTime": now } })
}

/// A ready Pod labelled `app=<app>`.
pub fn pod(name: &str, app: &str, node: &str, ip: &str) -> Value {
    json!({
        "metadata": { "name": name, "labels": { "app": app } },
        "spec": { "nodeName": node, "containers": [{ "name": "main", "image": "app" }] },
        "status": { "phase": "Running", "podIP": ip, "podIPs": [{ "ip": ip }], "conditions": readiness(true) },
    })
}

/// The conditions of a Pod that has just turned ready or unready.
pub fn readiness(ready: bool) -> Value {
    let now = jiff::Timestamp::now().strftime("%FT%TZ").to_string();
    json!([{ "type": "Ready", "status": if ready { "True" } else { "False" }, "lastTransitionTime": now }])
}

impl Client {
    /// Turns a Pod ready or unready.
    #[track_caller]
    pub fn set_ready(&self, pod: &str, ready: bool) {
        self.patch(
            POD,
            &format!("{pod}/status"),
            json!({ "status": { "conditions": readiness(ready) } }),
        );
    }

    /// A Service's slices.
    #[track_caller]
    pub fn slices(&self, service: &str) -> Vec<Value> {
        self.select(SLICE, &format!("kubernetes.io/service-name={service}"))
    }

    /// What a Service's slices list, sorted, as [`describe_endpoint`] puts it.
    #[track_caller]
    pub fn published(&self, service: &str) -> Vec<String> {
        let slices = self.slices(service);
        let mut lines: Vec<_> = slices
            .iter()
            .flat_map(|slice| items(&slice["endpoints"]))
            .map(describe_endpoint)
            .collect();
        lines.sort();
        lines
    }

    /// What a Service's Endpoints lists, in order: each IP, followed by `unready` where it is.
    #[track_caller]
    pub fn listed(&self, service: &str) -> Vec<String> {
        addresses(&self.get(ENDPOINTS, service))
    }
}

/// What an Endpoints object lists, in order: each IP, followed by `unready` where it is.
pub fn addresses(endpoints: &Value) -> Vec<String> {
    let lists = items(&endpoints["subsets"]).flat_map(|it| {
        [
            (&it["addresses"], ""),
            (&it["notReadyAddresses"], " unready"),
        ]
    });
    lists
        .flat_map(|(list, note)| {
            items(list).map(move |address| format!("{}{note}", text(&address["ip"])))
        })
        .collect()
}

/// An endpoint's IP, followed by `unready` or `terminating` where it is.
pub fn describe_endpoint(endpoint: &Value) -> String {
    let note = match &endpoint["conditions"] {
        conditions if conditions["terminating"] == true => " terminating",
        conditions if conditions["ready"] == false => " unready",
        _ => "",
    };
    format!("{}{note}", text(&endpoint["addresses"][0]))
}
