//! Past templates, kept as ControllerRevisions because empty old sets are deleted.

use k8s_openapi::{
    api::apps::v1::ControllerRevision,
    apimachinery::pkg::{apis::meta::v1::ObjectMeta, runtime::RawExtension},
};
use kube::ResourceExt;
use serde::Deserialize;
use trimtab_common::Key;

use crate::{MachineDeployment, names, owners, template::Replacing, values::suffix, writes::Edit};

/// How many revisions are kept, besides the last good one.
const KEPT: usize = 10;

/// One deployment's revisions.
pub struct History<'a> {
    pub deployment: Key,
    pub uid: &'a str,
    /// The deployment's template now.
    pub present: Replacing,
    pub revisions: &'a [&'a ControllerRevision],
}

/// The template that `revision` records; none if that is unreadable.
pub fn template_of(revision: &ControllerRevision) -> Option<Replacing> {
    Replacing::deserialize(&revision.data.0).ok()
}

pub fn number(revision: &ControllerRevision) -> i64 {
    revision.revision.unwrap_or(0)
}

pub fn is_completed(revision: &ControllerRevision) -> bool {
    revision.annotations().contains_key(names::COMPLETED)
}

impl<'a> History<'a> {
    pub fn of(deployment: &'a MachineDeployment, revisions: &'a [&'a ControllerRevision]) -> Self {
        Self {
            deployment: Key::of(deployment),
            uid: deployment.metadata.uid.as_deref().unwrap_or_default(),
            present: Replacing::of(&deployment.spec.group.template.spec),
            revisions,
        }
    }

    /// The name of the record of the present template.
    pub fn present_name(&self) -> String {
        // Stored names depend on this very text.
        let seed = format!("Some({:?}) {}", self.uid, self.present.fingerprint());
        format!("{}-{}", self.deployment.name, suffix(&seed, 10))
    }

    /// That record as it should be.
    pub fn record(&self, number: usize, completed: bool) -> Edit<ControllerRevision> {
        let name = self.present_name();
        let existing = self.revisions.iter().find(|it| it.name_any() == name);
        let mut revision = existing.map_or_else(|| self.new_record(name), |it| (*it).clone());
        revision.revision = trimtab_common::metrics::level(number).into();
        if completed {
            revision
                .annotations_mut()
                .insert(names::COMPLETED.into(), "true".into());
        }
        match existing {
            Some(&old) => Edit::update(
                old.clone(),
                revision,
                "its number or its outcome has changed",
            ),
            None => Edit::create(revision, "it records the present template"),
        }
    }

    fn new_record(&self, name: String) -> ControllerRevision {
        let owner = MachineDeployment {
            metadata: ObjectMeta {
                name: Some(self.deployment.name.to_string()),
                uid: Some(self.uid.to_owned()),
                ..ObjectMeta::default()
            },
            ..MachineDeployment::default()
        };
        let mut new = ControllerRevision {
            data: RawExtension(self.present.to_json()),
            ..Default::default()
        };
        new.metadata.name = Some(name);
        new.metadata.namespace = Some(self.deployment.namespace.to_string());
        new.labels_mut()
            .insert(names::HISTORY_OF.into(), owner.name_any());
        owners::add(&mut new.metadata, &owner, true);
        new
    }

    /// The newest revision, other than the present one, to which a rollout has finished.
    pub fn last_good(&self) -> Option<&'a ControllerRevision> {
        let present = self.present_name();
        self.revisions
            .iter()
            .copied()
            .filter(|revision| is_completed(revision) && revision.name_any() != present)
            .max_by_key(|revision| number(revision))
    }

    pub fn expired(&self) -> Vec<ControllerRevision> {
        let mut newest_first = self.revisions.to_vec();
        newest_first.sort_by_key(|revision| -number(revision));
        let spared = [
            Some(self.present_name()),
            self.last_good().map(ResourceExt::name_any),
        ];
        newest_first
            .into_iter()
            .skip(KEPT)
            .filter(|revision| !spared.contains(&revision.metadata.name))
            .cloned()
            .collect()
    }
}
