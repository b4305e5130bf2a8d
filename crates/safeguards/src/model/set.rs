//! A MachineSet, with the safeguards' marks.

use kube::ResourceExt;
use trimtab_cluster_api::{
    MachineSet,
    conditions::{self, ConditionType},
    names,
    template::{self, Replacing},
};

use super::{Meta, TemplateKey, record::SetRecord};

pub struct Set {
    pub meta: Meta,
    /// In Unix seconds, as far as `rollout.after` is concerned.
    pub made_at: i64,
    pub revision: usize,
    pub replicas: usize,
    pub may_create: bool,
    pub template: Replacing,
    /// A topology keeps the templates of its own sets.
    pub is_topology_owned: bool,
    /// What its controller says of the Machines that it has yet to make.
    pub scaling_up: Option<String>,
    /// The names of its Machines whose repair has yet to end.
    pub repairs: Option<String>,
    pub marks: Marks,
}

/// What the safeguards have written, and the admission policies read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Marks {
    /// From its deployment, by whoever made the set.
    pub policies: Option<String>,
    /// An unreadable record is an empty one: the set stays guarded, and nothing is allowed.
    pub record: Option<Box<SetRecord>>,
    pub admits: Option<String>,
    pub waits_for: Option<String>,
    pub is_held: bool,
    pub has_brake: bool,
    pub is_protected: bool,
    /// Cluster API's own annotation, whoever has set it.
    pub skipped_checks: Option<String>,
}

impl From<&MachineSet> for Set {
    fn from(stored: &MachineSet) -> Self {
        let annotation = |key: &str| stored.annotations().get(key).cloned();
        let conditions = stored.status.as_ref().map_or(&[][..], |it| &it.conditions);
        let scaling_up = [ConditionType::Stalled, ConditionType::ScalingUp]
            .into_iter()
            .filter_map(|kind| conditions::find(conditions, kind))
            .find(|it| it.status == "True");
        Self {
            meta: Meta::of(&stored.metadata),
            made_at: template::made_at(stored),
            revision: stored.number(names::REVISION).unwrap_or(0),
            replicas: stored.spec.wanted(),
            may_create: stored.may_create(),
            template: Replacing::of(&stored.spec.template.spec),
            is_topology_owned: stored.labels().contains_key(names::TOPOLOGY_OWNED),
            scaling_up: scaling_up.map(|it| it.message.clone()),
            repairs: annotation(names::REPAIRS),
            marks: Marks {
                policies: annotation(names::POLICIES),
                record: annotation(names::RECORD)
                    .map(|text| serde_json::from_str(&text).unwrap_or_default()),
                admits: annotation(names::ADMITS),
                waits_for: annotation(names::WAITS_FOR),
                is_held: stored.labels().contains_key(names::HELD),
                has_brake: stored.labels().contains_key(names::REPAIR_BRAKE),
                is_protected: stored.labels().contains_key(names::PROTECTED),
                skipped_checks: annotation(names::SKIP_PREFLIGHT),
            },
        }
    }
}

impl Set {
    pub fn is_guarded(&self) -> bool {
        self.marks.record.is_some() || self.marks.policies.is_some()
    }

    /// The providers' templates that it could not heal or grow without, if it is guarded.
    pub fn templates_to_keep(&self) -> Vec<TemplateKey> {
        if !self.is_guarded() || self.meta.is_deleting || self.is_topology_owned {
            return Vec::new();
        }
        let key = |reference| TemplateKey::new(&self.meta.key, reference);
        self.template.references().map(key).collect()
    }
}
