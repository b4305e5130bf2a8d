//! A Cluster, and the record that it has while it is guarded.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use trimtab_cluster_api::{
    Reference,
    conditions::{self, Condition, ConditionType},
    names,
    values::{self, Map},
};
use trimtab_common::{Key, Text};

use super::{
    meta::{Meta, fingerprint},
    record::Record,
};

#[derive(PartialEq, Deserialize)]
#[serde(from = "Stored")]
pub struct Cluster {
    pub meta: Meta,
    pub generation: Option<i64>,
    pub labels: Map,
    /// Trimtab's own but for the record, the pause, and `upgrade-concurrency`.
    pub annotations: Map,
    /// An unreadable record is an empty one: the Cluster stays guarded, and nothing is allowed.
    pub record: Option<Box<ClusterRecord>>,
    pub is_paused: bool,
    pub topology: Option<Topology>,
    pub control_plane: Option<Reference>,
    pub infrastructure_group: Option<Text>,
    pub conditions: Vec<Condition>,
}

#[derive(PartialEq)]
pub struct Topology {
    pub version: String,
    pub class: Key,
    /// Of what its class's patches can make templates from, but for the version.
    pub fingerprint: String,
    /// The names of its deployments' pools, in its order.
    pub pools: Vec<String>,
    /// Those that its user keeps on their version.
    pub deferred: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterRecord {
    #[serde(flatten)]
    pub record: Record,
    pub change: Change,
    /// The fingerprint of its ClusterClass, so that a subcommand names a change as the controller does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<String>,
    /// The names of the control plane's last machine templates, oldest first, each with a fingerprint of its content.
    /// A topology deletes them, so nothing else can show that a revert has brought the same content back.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub templates: Vec<(String, String)>,
}

/// What one approval and one turn of a Cluster cover.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Change {
    pub id: String,
    /// The version that the topology is to have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// Set for an upgrade: a fingerprint of the topology and its class, as they were when it was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upgrade_inputs: Option<String>,
    /// The control plane, and each deployment by its name.
    pub parts: BTreeMap<Text, Part>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Part {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<Text>,
    /// A fingerprint of all else that it asks of its Machines.
    pub rest: Text,
    /// The change covers its rollout.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rolls: bool,
    /// Names what its Machines had when the Cluster was last at rest.
    pub origin: Text,
    /// It has had a turn for something else since.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_left: bool,
}

#[derive(Deserialize)]
struct Stored {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
    status: Option<StoredStatus>,
}

#[derive(Deserialize)]
struct StoredStatus {
    conditions: Option<Vec<Condition>>,
}

impl From<Stored> for Cluster {
    fn from(stored: Stored) -> Self {
        let meta = Meta::of(&stored.metadata);
        let mut annotations = stored.metadata.annotations.unwrap_or_default();
        let record = annotations.remove(names::RECORD);
        annotations.retain(|key, _| {
            key.starts_with("trimtab.dev/")
                || [names::PAUSED, names::UPGRADE_CONCURRENCY].contains(&&**key)
        });
        let spec = &stored.spec;
        let conditions = stored.status.and_then(|it| it.conditions);
        Self {
            generation: stored.metadata.generation,
            labels: stored.metadata.labels.unwrap_or_default(),
            annotations,
            record: record.map(|text| serde_json::from_str(&text).unwrap_or_default()),
            is_paused: spec["paused"] == true,
            topology: Topology::read(&meta.key, &spec["topology"]),
            control_plane: Reference::deserialize(&spec["controlPlaneRef"]).ok(),
            infrastructure_group: spec["infrastructureRef"]["apiGroup"]
                .as_str()
                .map(Text::from),
            conditions: conditions.unwrap_or_default(),
            meta,
        }
    }
}

impl Topology {
    fn read(cluster: &Key, stored: &Value) -> Option<Self> {
        let class = &stored["classRef"];
        let pools = stored["workers"]["machineDeployments"].as_array();
        let pools = pools.map_or(&[][..], Vec::as_slice);
        let mut deferred = Vec::new();
        let mut is_sequence_held = false;
        let mut inputs = vec![
            class,
            &stored["variables"],
            &stored["controlPlane"]["variables"],
        ];
        for pool in pools {
            let has = |key| !pool["metadata"]["annotations"][key].is_null();
            is_sequence_held |= has(names::HOLD_UPGRADE_SEQUENCE);
            if is_sequence_held || has(names::DEFER_UPGRADE) {
                deferred.extend(pool["name"].as_str().map(String::from));
            }
            inputs.extend(["class", "failureDomain", "variables", "rollout"].map(|it| &pool[it]));
        }
        Some(Self {
            version: stored["version"].as_str()?.to_owned(),
            class: Key::new(
                class["namespace"].as_str().unwrap_or(&cluster.namespace),
                class["name"].as_str().unwrap_or_default(),
            ),
            fingerprint: fingerprint(&serde_json::json!(inputs)),
            pools: pools
                .iter()
                .filter_map(|it| Some(it["name"].as_str()?.to_owned()))
                .collect(),
            deferred,
        })
    }
}

impl Cluster {
    /// One of which nothing is known but that it is not paused.
    pub fn bare(key: &Key) -> Self {
        let metadata = ObjectMeta {
            namespace: Some(key.namespace.to_string()),
            name: Some(key.name.to_string()),
            ..ObjectMeta::default()
        };
        Self::from(Stored {
            metadata,
            spec: Value::Null,
            status: None,
        })
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    pub fn condition(&self, kind: ConditionType) -> Option<&Condition> {
        conditions::find(&self.conditions, kind)
    }

    /// The version of its topology.
    pub fn version(&self) -> Option<&str> {
        self.topology.as_ref().map(|it| &*it.version)
    }

    /// The version that its user asks for, with a `v`, unless the topology has that.
    pub fn target(&self) -> Option<String> {
        values::target_version(self.annotation(names::TARGET_VERSION), self.version())
    }

    /// One under `trimtab.dev` that means nothing on a Cluster.
    pub fn unknown_annotation(&self) -> Option<&str> {
        let known = [
            names::ALLOW_DELETION,
            names::ALLOWED_VERSION,
            names::APPROVED,
            names::CONTROL_PLANE_ADMITS,
            names::PROGRESS_DEADLINE,
            names::RAISED_CONCURRENCY,
            names::RELEASED,
            names::REPAIRS,
            names::ROLLOUT_ORDER,
            names::TARGET_VERSION,
            names::TARGET_VERSION_BY,
            names::WAITS_FOR,
        ];
        let mut keys = self.annotations.keys().map(String::as_str);
        keys.find(|it| it.starts_with("trimtab.dev/") && !known.contains(it))
    }

    /// Whether the safeguards have left anything on it.
    pub fn has_marks(&self) -> bool {
        self.record.is_some()
            || self.labels.contains_key(names::GUARDED)
            || self.condition(ConditionType::RolloutHeld).is_some()
            || [names::RELEASED, names::RAISED_CONCURRENCY]
                .iter()
                .any(|key| self.annotation(key).is_some())
    }
}
