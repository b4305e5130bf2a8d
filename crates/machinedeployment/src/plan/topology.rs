//! Which Machines an edit of a Cluster or of its ClusterClass reaches.
//!
//! Only Cluster API's manager can work out a topology's templates, since patches may call out to extensions. So an edit
//! that goes through patches is reported as one that cannot be foreseen.

use serde::Serialize;
use serde_json::Value;

use super::{template::changes, values};
use crate::model::names;

/// Some of a Cluster's Machines.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    ControlPlane,
    /// A deployment, by its name in the topology.
    Pool(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Fate {
    /// The edit may or may not change its templates.
    Unforeseen,
    Replaced,
    Deleted,
}

#[derive(Debug, PartialEq)]
pub struct Effect {
    pub part: Part,
    pub fate: Fate,
    pub cause: String,
}

/// The lines that tell two of a class's templates apart; none if they have one content.
pub type Compare<'a> = &'a dyn Fn(&Value, &Value) -> Vec<String>;

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn pools(cluster: &Value) -> impl Iterator<Item = &Value> {
    items(&cluster["spec"]["topology"]["workers"]["machineDeployments"])
}

fn part_of(pool: &Value) -> Part {
    Part::Pool(pool["name"].as_str().unwrap_or_default().to_owned())
}

#[derive(Default)]
struct Effects(Vec<Effect>);

impl Effects {
    fn add(&mut self, part: &Part, fate: Fate, causes: impl IntoIterator<Item = String>) {
        let effect = |cause| Effect {
            part: part.clone(),
            fate,
            cause,
        };
        self.0.extend(causes.into_iter().map(effect));
    }

    fn add_to_all(&mut self, cluster: &Value, fate: Fate, causes: &[String]) {
        for part in [Part::ControlPlane]
            .into_iter()
            .chain(pools(cluster).map(part_of))
        {
            self.add(&part, fate, causes.to_vec());
        }
    }
}

fn differences(path: &str, old: &Value, new: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    changes(path, old, new, &mut lines);
    lines
}

/// The variables that `new` gives another value. The API server fills in defaults for those that it leaves out.
fn changed_variables(old: &Value, new: &Value) -> Vec<String> {
    let differs = |it: &&Value| {
        items(old).all(|old| old["name"] != it["name"] || old["value"] != it["value"])
    };
    let names = items(new)
        .filter(differs)
        .filter_map(|it| it["name"].as_str());
    names
        .map(|it| format!("patches may use the variable {it}"))
        .collect()
}

/// The version that `new` asks for, by its topology or by its annotation.
pub fn wanted_version(old: &Value, new: &Value) -> Option<String> {
    let present = old["spec"]["topology"]["version"].as_str()?;
    let edited = new["spec"]["topology"]["version"].as_str()?;
    let annotation = new["metadata"]["annotations"][names::TARGET_VERSION].as_str();
    let target = values::target_version(annotation, None).filter(|_| edited == present);
    Some(target.unwrap_or_else(|| edited.to_owned()))
}

/// What applying `new` would do to the Cluster that is `old`.
pub fn of_cluster(old: &Value, new: &Value) -> Vec<Effect> {
    let (before, after) = (&old["spec"]["topology"], &new["spec"]["topology"]);
    let mut effects = Effects::default();
    if before.is_null() || after.is_null() {
        return effects.0;
    }
    let version = wanted_version(old, new).into();
    effects.add_to_all(
        new,
        Fate::Replaced,
        &differences("version", &before["version"], &version),
    );
    let class = differences(
        "classRef.name",
        &before["classRef"]["name"],
        &after["classRef"]["name"],
    );
    effects.add_to_all(new, Fate::Unforeseen, &class);
    effects.add_to_all(
        new,
        Fate::Unforeseen,
        &changed_variables(&before["variables"], &after["variables"]),
    );
    let mut add_own = |part: &Part, old: &Value, new: &Value| {
        effects.add(
            part,
            Fate::Unforeseen,
            changed_variables(
                &old["variables"]["overrides"],
                &new["variables"]["overrides"],
            ),
        );
        effects.add(
            part,
            Fate::Unforeseen,
            differences("class", &old["class"], &new["class"]),
        );
        effects.add(
            part,
            Fate::Replaced,
            differences(
                "failureDomain",
                &old["failureDomain"],
                &new["failureDomain"],
            ),
        );
        if !new["rollout"]["after"].is_null() {
            effects.add(
                part,
                Fate::Replaced,
                differences(
                    "rollout.after",
                    &old["rollout"]["after"],
                    &new["rollout"]["after"],
                ),
            );
        }
    };
    add_own(
        &Part::ControlPlane,
        &before["controlPlane"],
        &after["controlPlane"],
    );
    let mut lost = Vec::new();
    for pool in pools(old) {
        match pools(new).find(|it| it["name"] == pool["name"]) {
            Some(edited) => add_own(&part_of(pool), pool, edited),
            None => lost.push(part_of(pool)),
        }
    }
    for part in lost {
        effects.add(
            &part,
            Fate::Deleted,
            ["the topology no longer lists it".to_owned()],
        );
    }
    effects.0
}

/// Each `templateRef` of a class.
pub fn templates(class: &Value) -> Vec<&Value> {
    let spec = &class["spec"];
    let mut holders = vec![
        &spec["controlPlane"],
        &spec["controlPlane"]["machineInfrastructure"],
    ];
    for worker in items(&spec["workers"]["machineDeployments"]) {
        holders.extend([&worker["bootstrap"], &worker["infrastructure"]]);
    }
    holders
        .into_iter()
        .filter_map(|it| it.get("templateRef"))
        .collect()
}

/// What replacing the class `old` with `new` would do to one of its Clusters.
pub fn of_class(cluster: &Value, old: &Value, new: &Value, compare: Compare) -> Vec<Effect> {
    let (before, after) = (&old["spec"], &new["spec"]);
    let inside = |old: &Value, new: &Value| compare(&old["templateRef"], &new["templateRef"]);
    let mut effects = Effects::default();
    let (old_plane, new_plane) = (&before["controlPlane"], &after["controlPlane"]);
    let machines = inside(
        &old_plane["machineInfrastructure"],
        &new_plane["machineInfrastructure"],
    );
    effects.add(&Part::ControlPlane, Fate::Replaced, machines);
    // Only its provider knows which of its fields replace Machines.
    effects.add(
        &Part::ControlPlane,
        Fate::Unforeseen,
        inside(old_plane, new_plane),
    );
    for pool in pools(cluster) {
        let class_in = |spec| {
            items(&Value::get(spec, "workers")?["machineDeployments"])
                .find(|it| it["class"] == pool["class"])
        };
        let Some((old, new)) = class_in(before).zip(class_in(after)) else {
            continue;
        };
        let mut causes = ["bootstrap", "infrastructure"]
            .map(|it| inside(&old[it], &new[it]))
            .concat();
        if pool["failureDomain"].is_null() {
            causes.extend(differences(
                "failureDomain",
                &old["failureDomain"],
                &new["failureDomain"],
            ));
        }
        effects.add(&part_of(pool), Fate::Replaced, causes);
    }
    if before["patches"] != after["patches"] {
        effects.add_to_all(
            cluster,
            Fate::Unforeseen,
            &["the class's patches change".into()],
        );
    }
    let names = |spec: &Value| {
        items(&spec["variables"])
            .map(|it| (it["name"].clone(), it["schema"].clone()))
            .collect::<Vec<_>>()
    };
    if names(before) != names(after) {
        effects.add_to_all(
            cluster,
            Fate::Unforeseen,
            &["the class's variables change, and perhaps their defaults".into()],
        );
    }
    effects.0
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use trimtab_lab::merged;

    use super::*;

    fn cluster(topology: Value) -> Value {
        let pools = json!([{ "name": "a", "class": "x" }, { "name": "b", "class": "y", "failureDomain": "1" }]);
        let own = json!({
            "classRef": { "name": "c" },
            "version": "v1.33.0",
            "variables": [{ "name": "image", "value": "old" }],
            "workers": { "machineDeployments": pools },
        });
        json!({ "spec": { "topology": merged(own, topology) } })
    }

    fn summary(effects: &[Effect]) -> String {
        let describe = |it: &Effect| match &it.part {
            Part::ControlPlane => format!("plane {:?}", it.fate),
            Part::Pool(name) => format!("{name} {:?}", it.fate),
        };
        effects.iter().map(describe).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn an_edit_of_a_cluster_reaches_what_it_names() {
        let with_pools = |pools: Value| json!({ "workers": { "machineDeployments": pools } });
        let b = json!({ "name": "b", "class": "y", "failureDomain": "1" });
        for (edit, expected) in [
            (
                json!({ "controlPlane": { "replicas": 3 }, "variables": null }),
                "",
            ),
            (
                json!({ "version": "v1.34.0" }),
                "plane Replaced, a Replaced, b Replaced",
            ),
            (
                json!({ "variables": [{ "name": "image", "value": "new" }] }),
                "plane Unforeseen, a Unforeseen, b Unforeseen",
            ),
            (
                with_pools(json!([{ "name": "a", "class": "x", "failureDomain": "2" }, b])),
                "a Replaced",
            ),
            (
                with_pools(json!([{ "name": "renamed", "class": "x" }, b])),
                "a Deleted",
            ),
        ] {
            assert_eq!(
                summary(&of_cluster(&cluster(json!({})), &cluster(edit))),
                expected
            );
        }
        let target = json!({ "metadata": { "annotations": { names::TARGET_VERSION: "v1.34.0" } } });
        let effects = of_cluster(&cluster(json!({})), &merged(cluster(json!({})), target));
        assert_eq!(effects[0].cause, "version: v1.33.0 -> v1.34.0");
    }

    #[test]
    fn an_edit_of_a_class_reaches_the_pools_of_that_class() {
        let class = |x: &str, zone: &str, more: Value| {
            let worker = |class, name| json!({ "class": class, "failureDomain": zone, "infrastructure": { "templateRef": { "name": name } } });
            json!({ "spec": merged(json!({ "workers": { "machineDeployments": [worker("x", x), worker("y", "y")] } }), more) })
        };
        let content = |it: &Value| it["name"].as_str().map(|it| it.replace("-copy", ""));
        let compare =
            |old: &Value, new: &Value| differences("", &json!(content(old)), &json!(content(new)));
        let old = class("small", "1", json!({}));
        for (new, expected) in [
            (class("small-copy", "1", json!({})), ""),
            (class("large", "1", json!({})), "a Replaced"),
            (class("small", "2", json!({})), "a Replaced"),
            (
                class("small", "1", json!({ "patches": [{}] })),
                "plane Unforeseen, a Unforeseen, b Unforeseen",
            ),
            (
                class(
                    "small",
                    "1",
                    json!({ "controlPlane": { "templateRef": { "name": "k" } } }),
                ),
                "plane Unforeseen",
            ),
        ] {
            assert_eq!(
                summary(&of_class(&cluster(json!({})), &old, &new, &compare)),
                expected
            );
        }
    }
}
