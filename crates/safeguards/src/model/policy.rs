//! RolloutPolicy, as it is stored. The doc comments are the descriptions in the CRD.

use std::sync::LazyLock;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};
use kube::{CustomResource, CustomResourceExt, KubeSchema, core::Rule};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use trimtab_cluster_api::conditions::Condition;
use trimtab_common::Collection;

pub static POLICIES: LazyLock<Collection> = LazyLock::new(Collection::of::<RolloutPolicy>);

/// How many subjects the status lists.
pub const LONGEST_QUEUE: usize = 50;

const DURATION: &str = r"^([0-9]{1,9}(\.[0-9]{1,3})?[smhd])+$";

/// What to tell somebody who has given both selectors, or neither.
pub const ONE_SELECTOR: &str = "give either spec.selector or spec.clusterSelector";

/// What to tell somebody whose `maxMachineAge` is below an hour.
pub const AGE_TOO_SHORT: &str = "below an hour, Machines would be replaced for ever. Write at least 1h, or 30d for a month: m means minutes";

/// CEL's durations have no days, so those are added up apart. A value that is stored already passes, or API servers
/// before 1.33 would refuse the status that reports it.
fn at_least_an_hour() -> Rule {
    let is_unchanged = "oldSelf.hasValue() && oldSelf.value() == self";
    let days = "self.findAll('[0-9.]+d').map(it, double(it.replace('d', ''))).sum()";
    let rest = "double(duration(self.replace('d', 'ns')).getSeconds())";
    Rule::new(format!(
        "{is_unchanged} || {days} * 86400.0 + {rest} >= 3600.0"
    ))
    .message(AGE_TOO_SHORT)
    .optional_old_self(true)
}

/// When the selected Clusters or MachineDeployments may replace their Machines.
#[derive(CustomResource, KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "trimtab.dev",
    version = "v1alpha1",
    kind = "RolloutPolicy",
    plural = "rolloutpolicies",
    status = "PolicyStatus",
    derive = "PartialEq",
    doc = "Holds the rollouts of Clusters or MachineDeployments until they are approved, inside a window, and at their turn.",
    validation = Rule::new("has(self.spec)").message("spec.selector or spec.clusterSelector is required"),
    printcolumn(name = "Clusters", type_ = "integer", json_path = ".status.clusters"),
    printcolumn(name = "Deployments", type_ = "integer", json_path = ".status.deployments"),
    printcolumn(name = "Current", type_ = "string", json_path = ".status.current"),
    printcolumn(name = "Waiting", type_ = "integer", json_path = ".status.waiting"),
    printcolumn(name = "Next", type_ = "string", json_path = ".status.next"),
    printcolumn(name = "Held by", type_ = "string", json_path = ".status.nextReason"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[x_kube(validation = Rule::new("has(self.selector) != has(self.clusterSelector)").message(ONE_SELECTOR))]
#[serde(rename_all = "camelCase")]
pub struct PolicySpec {
    /// The labels of the MachineDeployments. An empty selector takes them all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "selector")]
    pub selector: Option<LabelSelector>,

    /// In place of `selector`: the labels of Clusters. Each takes its turn whole, with its version, its control plane and its deployments.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "selector")]
    pub cluster_selector: Option<LabelSelector>,

    /// The labels of their namespaces. Default: every namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "selector")]
    pub namespace_selector: Option<LabelSelector>,

    /// With Manual, each change waits for `kubectl trimtab rollout approve`.
    #[serde(default)]
    pub approval: Approval,

    /// Rollouts go on only inside one of these. Default: always.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub windows: Vec<WindowSpec>,

    /// Dated spans in which nothing starts or goes on. They beat the windows, and `approve --now` too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub freezes: Vec<FreezeSpec>,

    /// Queries that must return nothing before each turn, and all through its soak. They go to `--prometheus-url`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub checks: Vec<CheckSpec>,

    /// How many Clusters or deployments may roll or soak at once. Default: no limit, or 1 where there is a soak.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub max_concurrent: Option<i32>,

    /// How long one must have been fully available after its rollout before the next takes its place, such as 30m.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), regex(pattern = DURATION))]
    pub soak: Option<String>,

    /// A deployment with an older Machine is rolled, through the same gates. Such as 720h or 30d: from an hour to a year.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[x_kube(validation = at_least_an_hour())]
    #[schemars(length(max = 32), regex(pattern = DURATION))]
    pub max_machine_age: Option<String>,

    /// How long a rollout may go without progress before it has stalled, and holds the others. Default: 1h. A deployment's annotation `trimtab.dev/progress-deadline` wins.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), regex(pattern = DURATION))]
    pub progress_deadline: Option<String>,

    /// Limits the replacement of unhealthy Machines. Default: no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<RepairSpec>,

    /// What it selects can be deleted only once that has the annotation `trimtab.dev/allow-deletion: "true"`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub protect: bool,
}

/// A span of time.
#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = Rule::new("self.from < self.until").message("from must be before until"))]
pub struct FreezeSpec {
    /// When it begins, with an offset, such as "2027-11-25T00:00:00Z".
    #[schemars(length(max = 40), extend("format" = "date-time"))]
    pub from: String,

    /// When it ends.
    #[schemars(length(max = 40), extend("format" = "date-time"))]
    pub until: String,

    /// Shown with each change that it holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 200))]
    pub reason: Option<String>,
}

/// A query that returns something when there is trouble, as an alert's does.
#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckSpec {
    /// Shown when it fails.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,

    /// PromQL. Inside its strings, `$cluster`, `$namespace` and `$name` stand for the Cluster or the deployment whose turn it is.
    #[schemars(length(min = 1, max = 4096))]
    pub query: String,
}

/// A brake on repair.
#[derive(KubeSchema, Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = Rule::new("has(self.maxConcurrent) || has(self.stopAbovePercent)").message("give maxConcurrent, stopAbovePercent or both"))]
#[serde(rename_all = "camelCase")]
pub struct RepairSpec {
    /// How many Machines may be under repair at once, in all that the policy selects. A repair lasts until the new Machine has a Node.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub max_concurrent: Option<i32>,

    /// Nothing is repaired in a cluster where more than this share of the Machines is unhealthy, unless that is a single one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 100))]
    pub stop_above_percent: Option<i32>,
}

/// A label selector that the API server checks, as it does those of its own kinds.
fn selector(_: &mut SchemaGenerator) -> Schema {
    const NAME: &str = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?";
    const DNS_LABEL: &str = "[a-z0-9]([-a-z0-9]*[a-z0-9])?";
    let key = format!("^({DNS_LABEL}([.]{DNS_LABEL})*/)?{NAME}$");
    let value =
        serde_json::json!({ "type": "string", "maxLength": 63, "pattern": format!("^({NAME})?$") });
    json_schema!({
        "type": "object",
        "properties": {
            "matchLabels": {
                "description": "Labels that must all be there, with just these values.",
                "type": "object",
                "maxProperties": 64,
                "additionalProperties": value,
                "x-kubernetes-validations": [{
                    "rule": format!("self.all(key, key.matches('{key}'))"),
                    "message": "a key is not a label's name, such as tier or example.com/tier",
                }],
            },
            "matchExpressions": {
                "description": "Requirements that must all hold.",
                "type": "array",
                "maxItems": 64,
                "items": {
                    "type": "object",
                    "required": ["key", "operator"],
                    "properties": {
                        "key": { "description": "The label's name.", "type": "string", "maxLength": 317, "pattern": key },
                        "operator": { "description": "How the label relates to the values.", "type": "string", "enum": ["In", "NotIn", "Exists", "DoesNotExist"] },
                        "values": { "description": "For In and NotIn.", "type": "array", "items": value },
                    },
                    "x-kubernetes-validations": [{
                        "rule": "(has(self.values) && size(self.values) > 0) == (self.operator in ['In', 'NotIn'])",
                        "message": "In and NotIn need values, and Exists and DoesNotExist take none",
                    }],
                },
            },
        },
    })
}

#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Approval {
    #[default]
    Automatic,
    Manual,
}

/// A stretch of time that recurs.
#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WindowSpec {
    /// The days on which it opens. Default: every day.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 7))]
    pub days: Vec<Day>,

    /// The time of day at which it opens, such as "22:00".
    #[schemars(regex(pattern = "^([01]?[0-9]|2[0-3]):[0-5][0-9]$"))]
    pub start: String,

    /// How long it stays open, whatever the clocks do meanwhile. Such as 6h, and at most 7d.
    #[schemars(length(max = 32), regex(pattern = DURATION))]
    pub duration: String,

    /// A name from the IANA database, such as Europe/Berlin. Default: UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    #[x_kube(validation = Rule::new("timestamp('2000-01-01T00:00:00Z').getHours(self) >= 0").message("give a name such as Europe/Berlin"))]
    pub time_zone: Option<String>,
}

#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Day {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}

/// Who rolls, and who waits.
#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyStatus {
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,

    /// How many Clusters it selects. Unset without `clusterSelector`.
    pub clusters: Option<i32>,

    /// How many MachineDeployments it selects, or those Clusters have.
    #[serde(default)]
    pub deployments: i32,

    /// How many Clusters or deployments are allowed to roll now.
    #[serde(default)]
    pub rolling: i32,

    /// How many have a change that is held.
    #[serde(default)]
    pub waiting: i32,

    /// Since when the oldest of those changes has been held.
    pub waiting_since: Option<Time>,

    /// Unhealthy Machines of held deployments that have not been replaced.
    #[serde(default)]
    pub unhealed_machines: i32,

    /// How many Machines with a Node the held deployments lack.
    #[serde(default)]
    pub missing_machines: i32,

    /// How many Machines are under repair. Unset without `repair`.
    pub repairing: Option<i32>,

    /// How many more the brake keeps from being repaired.
    pub repairs_held: Option<i32>,

    /// The API groups whose CRDs may not be deleted, since what it protects would go with them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub protected_groups: Vec<String>,

    /// Names the admission policies, as they were when Trimtab saw them refuse a change.
    pub admission_checked: Option<String>,

    /// The first Cluster or deployment that has its turn.
    pub current: Option<String>,

    /// The first whose change is held.
    pub next: Option<String>,

    /// What holds that one: the reason of its condition `RolloutHeld`.
    pub next_reason: Option<String>,

    /// The first 50 that have their turn or wait for it. Those that have it come first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub queue: Vec<QueueEntry>,

    /// Ready is true while the policy is valid, has taken charge of all its deployments, and the API server enforces its holds. Stalled names a rollout or a check that has failed. RepairHeld, HealingBlocked and Uncovered are there only while they are true.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["type".into()]))]
    pub conditions: Vec<Condition>,
}

impl PolicyStatus {
    /// How many Clusters it selects, or else deployments.
    pub fn subjects(&self) -> i32 {
        self.clusters.unwrap_or(self.deployments)
    }
}

/// One Cluster or deployment.
#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueueEntry {
    /// Its namespace and name, with `cluster/` before the name of a Cluster.
    pub deployment: String,

    /// Rolling, Stalled, Soaking, Withdrawn, or what holds it.
    pub state: String,

    /// The Kubernetes version that its oldest Machines have.
    pub version: Option<String>,

    /// The version that it is to have, if that is another.
    pub target: Option<String>,

    /// When its wait or its soak ends, if time decides that.
    pub until: Option<Time>,
}

/// The definition of RolloutPolicy.
pub fn policy_crd() -> serde_json::Value {
    serde_json::json!(RolloutPolicy::crd())
}
