//! Whether the control plane is in a state for new Machines to join.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::{
    model::{ControlPlane, External, MachineSet, conditions::Reason, names},
    plan::{problem::Problem, validation::version},
};

/// How many minor versions a kubelet may be behind.
const SKEW: u64 = 3;

/// The oldest version that any part of the control plane runs; none while it is provisioning.
fn oldest_running(control_plane: &ControlPlane) -> Option<semver::Version> {
    match &control_plane.replicas.versions[..] {
        [] => control_plane.running_version.as_deref().and_then(version),
        counts => counts.iter().filter_map(|it| version(&it.version)).min(),
    }
}

/// The set's own list of checks to skip or, if it has none, its bootstrap template's.
fn skipped<'a>(set: &'a MachineSet, bootstrap_template: Option<&'a External>) -> Vec<&'a str> {
    let list_on = |meta: &'a ObjectMeta| {
        let list = meta.annotations.as_ref()?.get(names::SKIP_PREFLIGHT);
        list.filter(|list| !list.is_empty())
    };
    let list = list_on(&set.metadata).or_else(|| list_on(&bootstrap_template?.metadata));
    list.into_iter()
        .flat_map(|list| list.split(','))
        .map(str::trim)
        .collect()
}

pub fn check(
    set: &MachineSet,
    bootstrap_template: Option<&External>,
    control_plane: &ControlPlane,
) -> Result<(), Problem> {
    let Some(wanted) = control_plane.wanted_version.as_deref().and_then(version) else {
        return Ok(());
    };
    let running = oldest_running(control_plane);
    let spec = &set.spec.template.spec;
    let own = spec
        .version
        .as_deref()
        .and_then(version)
        .map(|own| (own.major, own.minor));
    let is_kubeadm = spec
        .bootstrap
        .config_ref
        .as_ref()
        .is_some_and(|config| config.kind == "KubeadmConfigTemplate");
    let is_too_far = own.is_some_and(|own| {
        own > (wanted.major, wanted.minor)
            || (own.0, own.1.saturating_add(SKEW)) < (wanted.major, wanted.minor)
    });
    let checks = [
        (
            "ControlPlaneIsStable",
            running.is_none(),
            "the control plane is provisioning",
        ),
        (
            "ControlPlaneIsStable",
            running.is_some_and(|running| running < wanted),
            "the control plane is upgrading",
        ),
        (
            "KubernetesVersionSkew",
            is_too_far,
            "the version is above the control plane's, or over 3 minor versions below",
        ),
        (
            "KubeadmVersionSkew",
            is_kubeadm && own.is_some_and(|own| own != (wanted.major, wanted.minor)),
            "kubeadm joins only the control plane's minor version",
        ),
    ];
    let skipped = skipped(set, bootstrap_template);
    let failed = checks
        .into_iter()
        .find(|(name, fails, _)| *fails && !skipped.contains(name) && !skipped.contains(&"All"));
    failed.map_or(Ok(()), |(name, _, why)| {
        Err(Problem::new(
            Reason::PreflightCheckFailed,
            format!("{why} (v{wanted}; preflight check {name})"),
        ))
    })
}

#[cfg(test)]
mod tests {
    use kube::ResourceExt;
    use serde_json::json;

    use super::*;
    use crate::model::{Contract, Reference};

    #[test]
    fn the_list_of_versions_goes_before_the_single_one() {
        let list = |versions: &[&str]| -> Vec<_> {
            versions.iter().map(|it| json!({ "version": it })).collect()
        };
        for (single, versions, expected) in [
            (None, list(&[]), None),
            (Some("v1.33.0"), list(&[]), Some("1.33.0")),
            (None, list(&["v1.34.1"]), Some("1.34.1")),
            (
                Some("v1.34.1"),
                list(&["v1.33.9", "v1.34.1"]),
                Some("1.33.9"),
            ),
            (Some("v1.33.0"), list(&["v1.34.1"]), Some("1.34.1")),
        ] {
            let object = json!({ "status": { "version": single, "versions": versions } });
            let control_plane = External::read(&object, Contract::V1Beta2).control_plane;
            let oldest = oldest_running(&control_plane).map(|it| it.to_string());
            assert_eq!(oldest.as_deref(), expected, "{object}");
        }
    }

    #[test]
    fn a_sets_own_list_replaces_its_bootstrap_templates() {
        let annotated = json!({ "metadata": { "annotations": { names::SKIP_PREFLIGHT: "A, B" } } });
        let template = External::read(&annotated, Contract::V1Beta2);
        for (own, expected) in [("", &["A", "B"][..]), ("C", &["C"])] {
            let mut set = MachineSet::default();
            set.annotations_mut()
                .insert(names::SKIP_PREFLIGHT.into(), own.into());
            assert_eq!(skipped(&set, Some(&template)), expected);
        }
    }

    #[test]
    fn which_check_fails() {
        for (own, running, bootstrap, skip, failed) in [
            ("v1.31.0", Some("v1.34.1"), "Other", "", None),
            ("v1.34.0", None, "Other", "", Some("provisioning")),
            ("v1.33.0", Some("v1.33.9"), "Other", "", Some("upgrading")),
            (
                "v1.35.0",
                Some("v1.34.1"),
                "Other",
                "",
                Some("KubernetesVersionSkew"),
            ),
            (
                "v1.30.0",
                Some("v1.34.1"),
                "Other",
                "",
                Some("KubernetesVersionSkew"),
            ),
            (
                "v1.33.0",
                Some("v1.34.1"),
                "KubeadmConfigTemplate",
                "",
                Some("KubeadmVersionSkew"),
            ),
            (
                "v1.33.0",
                None,
                "KubeadmConfigTemplate",
                "KubeadmVersionSkew, ControlPlaneIsStable",
                None,
            ),
            ("v1.35.0", None, "Other", "All", None),
        ] {
            let mut set = MachineSet::default();
            set.annotations_mut()
                .insert(names::SKIP_PREFLIGHT.into(), skip.into());
            set.spec.template.spec.version = Some(own.into());
            set.spec.template.spec.bootstrap.config_ref = Some(Reference {
                kind: bootstrap.into(),
                ..Reference::default()
            });
            let outcome = check(
                &set,
                None,
                &ControlPlane {
                    wanted_version: Some("v1.34.1".into()),
                    running_version: running.map(String::from),
                    ..ControlPlane::default()
                },
            );
            assert!(
                failed.map_or(outcome.is_ok(), |cause| outcome
                    .as_ref()
                    .is_err_and(|it| it.message.contains(cause))),
                "{own} {outcome:?}"
            );
        }
    }
}
