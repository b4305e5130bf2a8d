//! Whether the control plane is in a state for new Machines to join.

use kube::ResourceExt;

use crate::{
    model::{ControlPlane, MachineSet, conditions::Reason, names},
    plan::{problem::Problem, validation::version},
};

/// How many minor versions a kubelet may be behind.
const SKEW: u64 = 3;

pub fn check(set: &MachineSet, control_plane: &ControlPlane) -> Result<(), Problem> {
    let Some(wanted) = control_plane.wanted_version.as_deref().and_then(version) else {
        return Ok(());
    };
    let running = control_plane.running_version.as_deref().and_then(version);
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
    let skipped: Vec<_> = set
        .annotations()
        .get(names::SKIP_PREFLIGHT)
        .into_iter()
        .flat_map(|list| list.split(','))
        .map(str::trim)
        .collect();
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
    use super::*;
    use crate::model::Reference;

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
