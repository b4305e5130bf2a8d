//! The CRDs for clusters that lack Cluster API's: the types' schemas, with the defaults and rules that
//! upstream keeps in webhooks. The controller applies the same rules itself.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::{
    Cluster, ClusterResourceSet, ClusterResourceSetBinding, Machine, MachineDeployment,
    MachineDrainRule, MachineHealthCheck, MachineSet,
};

/// The label that tells these CRDs from upstream's.
const OURS: &str = "trimtab.dev/crd";

/// Every kind that the controllers and the kubeadm providers need.
pub fn crds() -> Vec<Value> {
    vec![
        deployment(),
        set(),
        machine(),
        cluster(),
        health_check(),
        resource_set(),
        base(
            &ClusterResourceSetBinding::crd(),
            &[("Cluster", "string", ".spec.clusterName")],
        ),
        base(
            &MachineDrainRule::crd(),
            &[("Behavior", "string", ".spec.drain.behavior")],
        ),
        pool(),
    ]
}

fn health_check() -> Value {
    let columns = [
        ("Cluster", "string", ".spec.clusterName"),
        ("Replicas", "integer", ".status.expectedMachines"),
        ("Healthy", "integer", ".status.currentHealthy"),
    ];
    let mut crd = base(&MachineHealthCheck::crd(), &columns);
    cluster_name_rules(&mut crd, "spec");
    extend(
        &mut crd,
        "spec.checks.nodeStartupTimeoutSeconds",
        rule(
            "self == 0 || self >= 30",
            "give at least 30, or 0 for no limit",
        ),
    );
    extend(
        &mut crd,
        "spec.remediation.triggerIf.unhealthyLessThanOrEqualTo",
        amount_rule(),
    );
    crd
}

fn resource_set() -> Value {
    let applied = ".status.conditions[?(@.type==\"ResourcesApplied\")].status";
    let mut crd = base(
        &ClusterResourceSet::crd(),
        &[("Applied", "string", applied)],
    );
    extend(&mut crd, "spec.strategy", json!({ "default": "ApplyOnce" }));
    crd
}

/// The kubeadm providers watch this kind, and do not start without it.
fn pool() -> Value {
    let schema = json!({
        "description": "Trimtab does not run MachinePools, and leaves a Cluster that has one alone.",
        "type": "object",
        "x-kubernetes-preserve-unknown-fields": true,
    });
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": "machinepools.cluster.x-k8s.io" },
        "spec": {
            "group": "cluster.x-k8s.io",
            "scope": "Namespaced",
            "names": { "kind": "MachinePool", "plural": "machinepools", "singular": "machinepool" },
            "versions": [{ "name": super::VERSION, "served": true, "storage": true, "schema": { "openAPIV3Schema": schema } }],
        },
    });
    base(&crd, &[])
}

fn amount_rule() -> Value {
    rule(
        "type(self) == int ? self >= 0 : self.matches('^[0-9]{1,9}%$')",
        "give a whole number, or a percentage such as 25%",
    )
}

fn deployment() -> Value {
    let mut crd = group(
        &MachineDeployment::crd(),
        &[("Phase", "string", ".status.phase")],
    );
    let rule = rule(
        "size(self.metadata.name) <= 63",
        "the name is used as a label value, so it has at most 63 characters",
    );
    extend(&mut crd, "", rule);
    extend(&mut crd, "spec.rollout", json!({ "default": {} }));
    extend(&mut crd, "spec.rollout.strategy", json!({ "default": {} }));
    extend(
        &mut crd,
        "spec.rollout.strategy.type",
        json!({ "default": "RollingUpdate" }),
    );
    let is_zero = |field| format!("(type(self.{field}) == int && self.{field} == 0)");
    let not_both = format!(
        "!({} && {})",
        is_zero("maxSurge"),
        is_zero("maxUnavailable")
    );
    let bounds = "spec.rollout.strategy.rollingUpdate";
    extend(
        &mut crd,
        bounds,
        self::rule(
            &not_both,
            "maxSurge and maxUnavailable cannot both be 0: no Machine could ever be replaced",
        ),
    );
    extend(
        &mut crd,
        &format!("{bounds}.maxSurge"),
        json!({ "default": 1 }),
    );
    extend(
        &mut crd,
        &format!("{bounds}.maxUnavailable"),
        json!({ "default": 0 }),
    );
    for amount in [
        &format!("{bounds}.maxSurge"),
        &format!("{bounds}.maxUnavailable"),
        "spec.remediation.maxInFlight",
    ] {
        extend(&mut crd, amount, amount_rule());
    }
    crd
}

fn set() -> Value {
    group(&MachineSet::crd(), &[])
}

fn group(crd: &impl serde::Serialize, more_columns: &[(&str, &str, &str)]) -> Value {
    let columns = [
        ("Cluster", "string", ".spec.clusterName"),
        ("Desired", "integer", ".spec.replicas"),
        ("Current", "integer", ".status.replicas"),
        ("Ready", "integer", ".status.readyReplicas"),
        ("Available", "integer", ".status.availableReplicas"),
        ("Up-to-date", "integer", ".status.upToDateReplicas"),
        (
            "Paused",
            "string",
            ".status.conditions[?(@.type==\"Paused\")].status",
        ),
        ("Version", "string", ".spec.template.spec.version"),
    ];
    let mut crd = base(crd, &[&columns, more_columns].concat());
    let scale = json!({ "specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas", "labelSelectorPath": ".status.selector" });
    crd["spec"]["versions"][0]["subresources"]["scale"] = scale;
    machine_rules(&mut crd, "spec.template.spec");
    cluster_name_rules(&mut crd, "spec");
    extend(
        &mut crd,
        "spec",
        rule(
            "self.clusterName == self.template.spec.clusterName",
            "spec.clusterName and spec.template.spec.clusterName must be the same",
        ),
    );
    extend(
        &mut crd,
        "spec.machineNaming.template",
        rule(
            "self.matches('[{][{] *[.]random *[}][}]')",
            "the template must contain {{ .random }}",
        ),
    );
    crd
}

fn machine() -> Value {
    let condition = |kind| format!(".status.conditions[?(@.type==\"{kind}\")].status");
    let columns = [
        ("Cluster", "string", ".spec.clusterName"),
        ("Node", "string", ".status.nodeRef.name"),
        ("Ready", "string", &condition("Ready")),
        ("Available", "string", &condition("Available")),
        ("Up-to-date", "string", &condition("UpToDate")),
        ("Phase", "string", ".status.phase"),
        ("Version", "string", ".spec.version"),
    ];
    let mut crd = base(&Machine::crd(), &columns);
    machine_rules(&mut crd, "spec");
    extend(&mut crd, "spec.deletion", json!({ "default": {} }));
    extend(
        &mut crd,
        "spec.deletion.nodeDeletionTimeoutSeconds",
        json!({ "default": 10 }),
    );
    crd
}

fn cluster() -> Value {
    let columns = [
        (
            "Available",
            "string",
            ".status.conditions[?(@.type==\"Available\")].status",
        ),
        (
            "Control plane",
            "integer",
            ".status.controlPlane.availableReplicas",
        ),
        ("Workers", "integer", ".status.workers.availableReplicas"),
        ("Phase", "string", ".status.phase"),
    ];
    let mut crd = base(&Cluster::crd(), &columns);
    extend(&mut crd, "", json!({ "required": [] }));
    for open in ["spec", "status"] {
        extend(
            &mut crd,
            open,
            json!({ "x-kubernetes-preserve-unknown-fields": true }),
        );
    }
    crd
}

fn machine_rules(crd: &mut Value, spec: &str) {
    cluster_name_rules(crd, spec);
    let semver = r"^v?(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)[-0-9A-Za-z_.+]*$";
    extend(
        crd,
        &format!("{spec}.version"),
        json!({ "pattern": semver, "maxLength": 256 }),
    );
    extend(
        crd,
        &format!("{spec}.bootstrap"),
        rule(
            "has(self.configRef) || has(self.dataSecretName)",
            "give configRef or dataSecretName",
        ),
    );
}

fn cluster_name_rules(crd: &mut Value, spec: &str) {
    let field = format!("{spec}.clusterName");
    extend(crd, &field, json!({ "minLength": 1, "maxLength": 63 }));
    extend(
        crd,
        &field,
        rule(
            "self == oldSelf",
            "clusterName cannot change: make a new object for the other Cluster",
        ),
    );
}

fn base(crd: &impl serde::Serialize, columns: &[(&str, &str, &str)]) -> Value {
    let mut crd = json!(crd);
    // `clusterctl move` and `describe` find Cluster API's kinds by the other two.
    crd["metadata"]["labels"] = json!({ OURS: "true", "clusterctl.cluster.x-k8s.io": "", "cluster.x-k8s.io/provider": "cluster-api" });
    let version = &mut crd["spec"]["versions"][0];
    let columns = columns
        .iter()
        .chain([&("Age", "date", ".metadata.creationTimestamp")]);
    version["additionalPrinterColumns"] = columns
        .map(|(name, kind, path)| json!({ "name": name, "type": kind, "jsonPath": path }))
        .collect();
    drop_derived_defaults(&mut version["schema"]["openAPIV3Schema"]);
    if version["subresources"]["status"].is_object() {
        extend(
            &mut crd,
            "status.conditions",
            json!({ "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"] }),
        );
    }
    crd
}

/// What serde falls back on when reading is not a default that the server should store.
fn drop_derived_defaults(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else {
        return;
    };
    keywords.remove("default");
    keywords.remove("nullable");
    // A field that is held as plain JSON.
    if !keywords.contains_key("type") && !keywords.contains_key("x-kubernetes-int-or-string") {
        keywords.extend([
            ("type".into(), "object".into()),
            ("x-kubernetes-preserve-unknown-fields".into(), true.into()),
        ]);
    }
    keywords.get_mut("items").map(drop_derived_defaults);
    keywords
        .get_mut("properties")
        .and_then(Value::as_object_mut)
        .into_iter()
        .flat_map(|it| it.values_mut())
        .for_each(drop_derived_defaults);
}

fn rule(rule: &str, message: &str) -> Value {
    json!({ "x-kubernetes-validations": [{ "rule": rule, "message": message }] })
}

/// Sets `keywords` on the schema of the field at `path`.
fn extend(crd: &mut Value, path: &str, keywords: Value) {
    let root = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    let schema = path
        .split_terminator('.')
        .fold(root, |schema, field| &mut schema["properties"][field]);
    if let (Some(schema), Value::Object(keywords)) = (schema.as_object_mut(), keywords) {
        schema.extend(keywords);
    }
}
