//! A MachineDeployment.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;
use trimtab_cluster_api::{
    MachineDeployment,
    bounds::Bounds,
    conditions::{self, Condition, ConditionType},
    names,
    template::Replacing,
    values::Map,
};
use trimtab_common::{Key, Text};

use super::Meta;

pub struct Deployment {
    pub meta: Meta,
    pub generation: Option<i64>,
    pub labels: Map,
    /// Trimtab's own, the revision, the pause and the skipped checks.
    pub annotations: Map,
    pub cluster_name: Text,
    pub bounds: Bounds,
    pub is_on_delete: bool,
    pub template: Replacing,
    pub rollout_after: Option<Timestamp>,
    /// Somebody's server-side apply names `rollout.after`, and would put it back.
    pub is_rollout_after_applied: bool,
    pub pause: Pause,
    pub conditions: Vec<Condition>,
}

/// `spec.paused`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    Unset,
    Set,
    /// By a server-side apply.
    Applied,
}

impl From<&MachineDeployment> for Deployment {
    fn from(stored: &MachineDeployment) -> Self {
        let spec = &stored.spec;
        let is_read = |key: &str| {
            key.starts_with("trimtab.dev/")
                || [names::REVISION, names::PAUSED, names::SKIP_PREFLIGHT].contains(&key)
        };
        let annotations = stored.annotations().iter().filter(|(key, _)| is_read(key));
        Self {
            meta: Meta::of(&stored.metadata),
            generation: stored.metadata.generation,
            labels: stored.labels().clone(),
            annotations: annotations
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect(),
            cluster_name: spec.group.cluster_name.as_str().into(),
            // No controller rolls a deployment whose bounds are invalid, so it has no surge.
            bounds: Bounds::of(spec).unwrap_or(Bounds {
                replicas: spec.group.wanted(),
                surge: 0,
                unavailable: 0,
            }),
            is_on_delete: spec.is_on_delete(),
            template: Replacing::of(&spec.group.template.spec),
            rollout_after: spec.rollout.after.as_ref().map(|it| it.0),
            is_rollout_after_applied: is_applied(&stored.metadata, "/f:spec/f:rollout/f:after"),
            pause: match spec.paused {
                Some(true) if is_applied(&stored.metadata, "/f:spec/f:paused") => Pause::Applied,
                Some(true) => Pause::Set,
                _ => Pause::Unset,
            },
            conditions: stored.conditions().to_vec(),
        }
    }
}

fn is_applied(meta: &ObjectMeta, field: &str) -> bool {
    meta.managed_fields.iter().flatten().any(|entry| {
        let fields = entry.fields_v1.as_ref();
        entry.operation.as_deref() == Some("Apply")
            && fields.is_some_and(|it| it.0.pointer(field).is_some())
    })
}

impl Deployment {
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    pub fn condition(&self, kind: ConditionType) -> Option<&Condition> {
        conditions::find(&self.conditions, kind)
    }

    pub fn cluster(&self) -> Key {
        self.meta.key.sibling(&self.cluster_name)
    }

    pub fn is_paused(&self) -> bool {
        self.pause != Pause::Unset
    }

    pub fn is_topology_owned(&self) -> bool {
        self.labels.contains_key(names::TOPOLOGY_OWNED)
    }

    /// Whether its user has lifted `protect`.
    pub fn allows_deletion(&self) -> bool {
        let text = self.annotation(names::ALLOW_DELETION);
        text.is_some_and(|it| it.trim().eq_ignore_ascii_case("true"))
    }

    /// `rollout.after`, once it has passed.
    pub fn due_rollout(&self, now: Timestamp) -> Option<Timestamp> {
        self.rollout_after.filter(|after| *after <= now)
    }

    /// Names what it asks of its Machines: the template's fingerprint, and a `rollout.after` that has passed.
    pub fn change(&self, now: Timestamp) -> String {
        let fingerprint = self.template.fingerprint();
        match self.due_rollout(now) {
            Some(after) => format!("{fingerprint}-{}", after.as_second()),
            None => fingerprint,
        }
    }
}
