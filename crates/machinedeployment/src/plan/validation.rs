//! The defaults and rules that upstream keeps in webhooks.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::{Selector, SelectorExt};
use trimtab_common::names::{is_label_key, is_label_value, is_object_name};

use super::{
    bounds::{Bounds, amount},
    problem::Problem,
    values::{int32, suffix},
};
use crate::model::{DeploymentSpec, GroupSpec, MachineSpec, Map, conditions::Reason, names};

/// `name`, or if that is too long for a label, a stand-in.
pub fn as_label(name: &str) -> String {
    if is_label_value(name) {
        name.to_owned()
    } else {
        format!("hash_{}_z", suffix(name, 10))
    }
}

/// Reads a version as leniently as upstream: a managed control plane may report `v1.34`, and a distribution may
/// add a suffix that is no semantic version's, such as `+build_1`.
pub fn version(text: &str) -> Option<semver::Version> {
    let text = text.trim();
    let text = text.strip_prefix('v').unwrap_or(text);
    text.parse().ok().or_else(|| {
        let mut numbers = release_of(text).split_terminator('.').map(str::parse);
        let major = numbers.next()?.ok()?;
        let mut next = || numbers.next().unwrap_or(Ok(0)).ok();
        Some(semver::Version::new(major, next()?, next()?))
    })
}

/// The digits and dots that a version starts with.
fn release_of(text: &str) -> &str {
    text.split(|it: char| !it.is_ascii_digit() && it != '.')
        .next()
        .unwrap_or_default()
}

/// A Machine's own version needs all three numbers.
fn is_machine_version(text: &str) -> bool {
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || "-_.+".contains(it);
    version(text).is_some()
        && release_of(text.trim_start_matches('v'))
            .split_terminator('.')
            .count()
            >= 3
        && text.chars().all(is_allowed)
}

/// Fills in a deployment's or a set's spec. `name_label` selects by its name, and `previous` is how many
/// replicas it had before the field was removed.
pub fn default_group(
    meta: &mut ObjectMeta,
    spec: &mut GroupSpec,
    name_label: &str,
    previous: Option<usize>,
) {
    let size = |annotation| {
        meta.annotations
            .as_ref()?
            .get(annotation)?
            .trim()
            .parse::<u32>()
            .ok()?
            .try_into()
            .ok()
    };
    spec.replicas = spec.replicas.or(Some(int32(
        match (size(names::AUTOSCALER_MIN), size(names::AUTOSCALER_MAX)) {
            (Some(least), Some(most)) => previous.unwrap_or(least).min(most).max(least),
            _ => 1,
        },
    )));
    let has_expressions = spec
        .selector
        .match_expressions
        .as_ref()
        .is_some_and(|expressions| !expressions.is_empty());
    let selected = spec.selector.match_labels.get_or_insert_default();
    // The Cluster's name alone is what is left when a manifest with an empty selector is applied again.
    let is_empty = !has_expressions && selected.keys().all(|key| key == names::CLUSTER_NAME);
    let own = (
        name_label,
        as_label(meta.name.as_deref().unwrap_or_default()),
    );
    for (key, value) in [(names::CLUSTER_NAME, spec.cluster_name.clone())]
        .into_iter()
        .chain(is_empty.then_some(own))
    {
        selected.insert(key.to_owned(), value.clone());
        spec.template.metadata.labels.insert(key.to_owned(), value);
    }
    default_machine(meta, &mut spec.template.spec);
}

pub fn default_machine(meta: &mut ObjectMeta, spec: &mut MachineSpec) {
    meta.labels
        .get_or_insert_default()
        .insert(names::CLUSTER_NAME.into(), spec.cluster_name.clone());
    if let Some(version) = spec
        .version
        .as_mut()
        .filter(|version| !version.starts_with('v'))
    {
        version.insert(0, 'v');
    }
}

fn require(holds: bool, message: impl FnOnce() -> String) -> Result<(), Problem> {
    if holds {
        Ok(())
    } else {
        Err(Problem::new(Reason::InvalidSpec, message()))
    }
}

/// Without a webhook, the label that we wrote is the only record of what `clusterName` was.
pub fn check_same_cluster(stored: &ObjectMeta, cluster_name: &str) -> Result<(), Problem> {
    let is_ours = |finalizer: &String| finalizer.contains("cluster.x-k8s.io");
    if !stored.finalizers.iter().flatten().any(is_ours) {
        return Ok(());
    }
    let before = stored
        .labels
        .as_ref()
        .and_then(|labels| labels.get(names::CLUSTER_NAME));
    before.map_or(Ok(()), |before| {
        require(before == cluster_name, || {
            format!("spec.clusterName cannot change: set it back to {before}")
        })
    })
}

pub fn check_machine(spec: &MachineSpec) -> Result<(), Problem> {
    require(
        is_object_name(&spec.cluster_name) && is_label_value(&spec.cluster_name),
        || format!("clusterName {:?} is not a valid name", spec.cluster_name),
    )?;
    require(
        spec.bootstrap.config_ref.is_some() || spec.bootstrap.data_secret_name.is_some(),
        || "bootstrap needs configRef or dataSecretName".into(),
    )?;
    spec.version.as_ref().map_or(Ok(()), |text| {
        require(is_machine_version(text), || {
            format!("version {text:?} is not of the form v1.34.3")
        })
    })
}

/// Checks a defaulted spec, and returns its selector.
pub fn check_group(spec: &GroupSpec) -> Result<Selector, Problem> {
    let template = &spec.template;
    require(spec.replicas >= Some(0), || {
        "spec.replicas cannot be negative".into()
    })?;
    require(spec.cluster_name == template.spec.cluster_name, || {
        "spec.clusterName and spec.template.spec.clusterName must be the same".into()
    })?;
    check_machine(&template.spec)?;
    for (key, value) in &template.metadata.labels {
        require(is_label_key(key) && is_label_value(value), || {
            format!("the template's label {key:?}: {value:?} is malformed")
        })?;
    }
    for key in template.metadata.annotations.keys() {
        require(is_label_key(&key.to_lowercase()), || {
            format!("the template's annotation {key:?} is malformed")
        })?;
    }
    let selector = Selector::try_from(spec.selector.clone())
        .map_err(|error| Problem::new(Reason::InvalidSpec, format!("spec.selector: {error}")))?;
    require(selector.matches(&template.metadata.labels), || {
        format!("spec.selector ({selector}) does not match the template's labels")
    })?;
    machine_name(spec, "set", "x2345").map(|_| selector)
}

/// A Machine's name by `machineNaming`: at most 63 characters, since it becomes a host name.
pub fn machine_name(spec: &GroupSpec, set: &str, random: &str) -> Result<String, Problem> {
    let template = spec
        .machine_naming
        .template
        .as_deref()
        .unwrap_or("{{ .machineSet.name }}-{{ .random }}");
    let invalid = |why: &str| {
        Problem::new(
            Reason::InvalidSpec,
            format!("spec.machineNaming.template {template:?} {why}"),
        )
    };
    let mut pieces = template.split("{{");
    let mut name = pieces.next().unwrap_or_default().to_owned();
    let mut is_random = false;
    for piece in pieces {
        let (variable, rest) = piece
            .split_once("}}")
            .ok_or_else(|| invalid("lacks a }}"))?;
        is_random |= variable.trim() == ".random";
        let value = match variable.trim() {
            ".random" => random,
            ".cluster.name" => &spec.cluster_name,
            ".machineSet.name" => set,
            _ => {
                return Err(invalid(
                    "may use only .random, .cluster.name and .machineSet.name",
                ));
            }
        };
        name.extend([value, rest]);
    }
    if name.len() > 63 {
        name = format!(
            "{}{random}",
            &name[..name.floor_char_boundary(63 - random.len())]
        );
    }
    match (is_random, is_object_name(&name)) {
        (false, _) => Err(invalid("must contain {{ .random }}")),
        (_, false) => Err(invalid("does not give a valid name")),
        _ => Ok(name),
    }
}

/// Checks a defaulted deployment.
pub fn check_deployment(name: &str, spec: &DeploymentSpec) -> Result<(Selector, Bounds), Problem> {
    require(is_label_value(name), || {
        "the name is used as a label value: at most 63 ASCII letters, digits, dashes and dots"
            .into()
    })?;
    let selector = check_group(&spec.group)?;
    let replicas = spec.group.wanted();
    spec.remediation
        .max_in_flight
        .as_ref()
        .map(|limit| amount("maxInFlight", limit, replicas, true))
        .transpose()?;
    Ok((selector, Bounds::of(spec)?))
}

/// Whether `selector` matches `labels`, which an object may not have.
pub fn selects(selector: &Selector, labels: Option<&Map>) -> bool {
    labels.is_some_and(|labels| selector.matches(labels))
}

/// In seconds, as upstream's webhook has it.
pub const DEFAULT_NODE_DELETION_TIMEOUT: i32 = 10;

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use trimtab_lab::merged;

    use super::*;
    use crate::model::MachineDeployment;

    fn defaulted(patch: Value, previous: Option<usize>) -> MachineDeployment {
        let machine = json!({ "clusterName": "c", "bootstrap": { "dataSecretName": "s" }, "infrastructureRef": { "apiGroup": "g", "kind": "K", "name": "n" } });
        let base = json!({ "metadata": { "name": "md" }, "spec": { "clusterName": "c", "selector": {}, "template": { "spec": machine } } });
        let mut deployment: MachineDeployment =
            serde_json::from_value(merged(base, patch)).unwrap();
        default_group(
            &mut deployment.metadata,
            &mut deployment.spec.group,
            names::DEPLOYMENT_NAME,
            previous,
        );
        deployment
    }

    #[test]
    fn surge_rounds_up_and_unavailable_down() {
        for (replicas, surge, unavailable, expected) in [
            (3, json!(null), json!(null), (1, 0)),
            (3, json!("35%"), json!("35%"), (2, 1)),
            (3, json!("0%"), json!("10%"), (0, 1)),
            (3, json!(0), json!(9), (0, 3)),
            (0, json!("50%"), json!(0), (0, 0)),
        ] {
            let strategy =
                json!({ "rollingUpdate": { "maxSurge": surge, "maxUnavailable": unavailable } });
            let spec = defaulted(
                json!({ "spec": { "replicas": replicas, "rollout": { "strategy": strategy } } }),
                None,
            )
            .spec;
            let bounds = check_deployment("md", &spec).unwrap().1;
            assert_eq!((bounds.surge, bounds.unavailable), expected);
        }
    }

    #[test]
    fn unset_replicas_respect_the_autoscaler() {
        let scaled = json!({ "metadata": { "annotations": { names::AUTOSCALER_MIN: "3", names::AUTOSCALER_MAX: "9" } } });
        for (patch, previous, expected) in [
            (json!({}), Some(5), 1),
            (scaled.clone(), None, 3),
            (scaled.clone(), Some(5), 5),
            (scaled, Some(20), 9),
        ] {
            assert_eq!(
                defaulted(patch, previous).spec.group.replicas,
                Some(expected)
            );
        }
    }

    #[test]
    fn versions_are_read_leniently() {
        for (text, read, suits_a_machine) in [
            ("v1.34.3", Some("1.34.3"), true),
            ("v1.34.3-rc.1", Some("1.34.3-rc.1"), true),
            ("v1.34.3+vendor_1", Some("1.34.3"), true),
            ("v1.34.3-eks.01", Some("1.34.3"), true),
            ("v1.34", Some("1.34.0"), false),
            (" 1.34.3", Some("1.34.3"), false),
            ("latest", None, false),
        ] {
            assert_eq!(
                version(text).map(|it| it.to_string()).as_deref(),
                read,
                "{text}"
            );
            assert_eq!(is_machine_version(text), suits_a_machine, "{text}");
        }
    }

    #[test]
    fn each_fault_is_named() {
        for (spec, cause) in [
            (json!({ "replicas": -1 }), "negative"),
            (
                json!({ "selector": { "matchLabels": { "a": "b" } } }),
                "does not match",
            ),
            (
                json!({ "selector": { "matchExpressions": [{ "key": "a", "operator": "Near" }] } }),
                "spec.selector",
            ),
            (
                json!({ "template": { "metadata": { "labels": { "a b": "c" } } } }),
                "malformed",
            ),
            (
                json!({ "template": { "spec": { "version": "1.34" } } }),
                "v1.34",
            ),
            (
                json!({ "machineNaming": { "template": "fixed" } }),
                "must contain",
            ),
            (
                json!({ "machineNaming": { "template": "{{ .random }}-{{ .other }}" } }),
                "may use only",
            ),
            (
                json!({ "machineNaming": { "template": "É_{{.random}}" } }),
                "valid name",
            ),
            (
                json!({ "remediation": { "maxInFlight": "some" } }),
                "maxInFlight is \"some\"",
            ),
        ] {
            let problem =
                check_deployment("md", &defaulted(json!({ "spec": spec }), None).spec).unwrap_err();
            assert!(problem.message.contains(cause), "{problem:?}");
        }
    }
}
