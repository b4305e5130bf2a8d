//! Past templates, kept as ControllerRevisions because empty old sets are deleted.

use k8s_openapi::{api::apps::v1::ControllerRevision, apimachinery::pkg::runtime::RawExtension};
use kube::ResourceExt;
use serde::Deserialize;

use crate::{
    model::{Bootstrap, MachineDeployment, MachineSpec, Reference, names, owners},
    plan::{template, values::suffix, writes::Edit},
};

/// How many revisions are kept, besides the last good one.
const KEPT: usize = 10;

/// A revision holds only the fields that replace Machines. The rest are not part of a rollout.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Recorded {
    version: Option<String>,
    infrastructure_ref: Reference,
    #[serde(default)]
    bootstrap: Bootstrap,
    failure_domain: Option<String>,
}

/// `spec` as it would be after returning to `revision`; none if that is unreadable.
pub fn restore(spec: &MachineSpec, revision: &ControllerRevision) -> Option<MachineSpec> {
    let Recorded {
        version,
        infrastructure_ref,
        bootstrap,
        failure_domain,
    } = Recorded::deserialize(&revision.data.0).ok()?;
    Some(MachineSpec {
        bootstrap,
        infrastructure_ref,
        version,
        failure_domain,
        ..spec.clone()
    })
}

pub fn number(revision: &ControllerRevision) -> i64 {
    revision.revision.unwrap_or(0)
}

pub fn is_completed(revision: &ControllerRevision) -> bool {
    revision.annotations().contains_key(names::COMPLETED)
}

/// The name of the record of the deployment's present template.
pub fn name(deployment: &MachineDeployment) -> String {
    let fingerprint = template::fingerprint(&deployment.spec.group.template.spec);
    format!(
        "{}-{}",
        deployment.name_any(),
        suffix(&format!("{:?} {fingerprint}", deployment.metadata.uid), 10)
    )
}

/// That record as it should be.
pub fn record(
    deployment: &MachineDeployment,
    revisions: &[&ControllerRevision],
    number: usize,
    completed: bool,
) -> Edit<ControllerRevision> {
    let present = name(deployment);
    let existing = revisions
        .iter()
        .copied()
        .find(|it| it.name_any() == present);
    let mut revision = existing.cloned().unwrap_or_else(|| {
        let mut new = ControllerRevision {
            data: RawExtension(template::replacing_fields(
                &deployment.spec.group.template.spec,
            )),
            ..Default::default()
        };
        new.metadata.name = Some(present);
        new.metadata.namespace = deployment.namespace();
        new.labels_mut()
            .insert(names::HISTORY_OF.into(), deployment.name_any());
        owners::add(&mut new.metadata, deployment, true);
        new
    });
    revision.revision = trimtab_common::metrics::level(number).into();
    if completed {
        revision
            .annotations_mut()
            .insert(names::COMPLETED.into(), "true".into());
    }
    match existing {
        Some(old) => Edit::update(
            old.clone(),
            revision,
            "its number or its outcome has changed",
        ),
        None => Edit::create(revision, "it records the present template"),
    }
}

/// The newest revision, other than the present one, to which a rollout has finished.
pub fn last_good<'a>(
    deployment: &MachineDeployment,
    revisions: &[&'a ControllerRevision],
) -> Option<&'a ControllerRevision> {
    let present = name(deployment);
    revisions
        .iter()
        .copied()
        .filter(|revision| is_completed(revision) && revision.name_any() != present)
        .max_by_key(|revision| number(revision))
}

pub fn expired(
    deployment: &MachineDeployment,
    revisions: &[&ControllerRevision],
) -> Vec<ControllerRevision> {
    let mut newest_first = revisions.to_vec();
    newest_first.sort_by_key(|revision| -number(revision));
    let spared = [
        Some(name(deployment)),
        last_good(deployment, revisions).map(ResourceExt::name_any),
    ];
    newest_first
        .into_iter()
        .skip(KEPT)
        .filter(|revision| !spared.contains(&revision.metadata.name))
        .cloned()
        .collect()
}
