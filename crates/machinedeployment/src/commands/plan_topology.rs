//! `plan` for a Cluster or a ClusterClass: the clusters and the Machines that an edit reaches.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use anyhow::{Context, bail, ensure};
use foldhash::HashMap;
use kube::ResourceExt;
use serde::Serialize;
use serde_json::{Value, json};
use trimtab_cluster_api::collections::CLASSES;
use trimtab_common::{Api, ApiError, Key, table::table, text::one_line, watch::Source};

use super::{
    input::{self, Schemas},
    list::list,
    templates::Templates,
};
use crate::{
    model::{CLUSTERS, MACHINES, Machine, Reference, names},
    plan::{
        template,
        topology::{self, Effect, Fate, Part},
    },
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Preview {
    kind: &'static str,
    #[serde(flatten)]
    key: Key,
    is_new: bool,
    /// Why Machines are replaced or deleted.
    causes: BTreeSet<String>,
    /// What may replace Machines too.
    unforeseen: BTreeSet<String>,
    reaches: Vec<Reach>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Reach {
    cluster: String,
    part: String,
    fate: Fate,
    machines: Vec<String>,
    /// A RolloutPolicy guards the Cluster whole.
    is_guarded: bool,
}

fn key_of(object: &Value, default: &str) -> Key {
    let field = |name: &str| {
        object["metadata"][name]
            .as_str()
            .filter(|it| !it.is_empty())
    };
    Key::new(
        field("namespace").unwrap_or(default),
        field("name").unwrap_or_default(),
    )
}

pub(super) async fn previews(
    api: &Api,
    schemas: &Schemas,
    objects: &[Value],
    namespace: &str,
) -> anyhow::Result<Vec<Preview>> {
    let mut previews = Vec::new();
    for object in objects {
        for (kind, collection) in [("Cluster", &CLUSTERS), ("ClusterClass", &CLASSES)] {
            let Some(new) = schemas.checked(object, kind)? else {
                continue;
            };
            let key = key_of(&new, namespace);
            let old: Option<Value> = api
                .get(&collection.within(&key.namespace), &key.name)
                .await?;
            let is_new = old.is_none();
            let reached = match old {
                None => {
                    input::check_namespace(api, &key.namespace, objects)
                        .await
                        .with_context(|| key.to_string())?;
                    Vec::new()
                }
                Some(old) if kind == "Cluster" => {
                    try_cluster(api, &key, &old, &new, objects).await?;
                    vec![(topology::of_cluster(&old, &new), old)]
                }
                Some(old) => {
                    let edit = ClassEdit {
                        key: &key,
                        old: &old,
                        new: &new,
                    };
                    edit.reach(api, objects, namespace).await?
                }
            };
            let mut preview = Preview {
                kind,
                key,
                is_new,
                causes: BTreeSet::new(),
                unforeseen: BTreeSet::new(),
                reaches: Vec::new(),
            };
            for (effects, cluster) in reached
                .into_iter()
                .filter(|(effects, _)| !effects.is_empty())
            {
                preview.add(api, &cluster, effects).await?;
            }
            previews.push(preview);
        }
    }
    Ok(previews)
}

/// Fails if the API server would refuse the topology, now or at the Cluster's turn. A user who may not edit it gets the
/// plan untried, and so does an edit that needs the class beside it.
async fn try_cluster(
    api: &Api,
    key: &Key,
    old: &Value,
    new: &Value,
    objects: &[Value],
) -> anyhow::Result<()> {
    let Some(version) = topology::wanted_version(old, new) else {
        return Ok(());
    };
    if objects.iter().any(|it| it["kind"] == "ClusterClass") {
        return Ok(());
    }
    let mut patch = json!({ "spec": { "topology": new["spec"]["topology"] } });
    patch["spec"]["topology"]["version"] = version.into();
    let clusters = CLUSTERS.within(&key.namespace);
    match api
        .try_patch(&clusters, &key.name, api.agent(), &patch)
        .await
    {
        Err(ApiError::Refused(it))
            if it.code == 422 || it.message.contains("denied the request") =>
        {
            bail!("Cluster {key} would be refused: {}", it.message)
        }
        Err(error) if error.code() != Some(403) => Err(error.into()),
        _ => Ok(()),
    }
}

struct ClassEdit<'a> {
    key: &'a Key,
    old: &'a Value,
    new: &'a Value,
}

impl ClassEdit<'_> {
    /// Each Cluster of the class, with what the edit does to it. A template in `objects` counts for the stored one.
    async fn reach(
        &self,
        api: &Api,
        objects: &[Value],
        namespace: &str,
    ) -> anyhow::Result<Vec<(Vec<Effect>, Value)>> {
        let reader = Templates::new(api);
        let mut stored = HashMap::default();
        for named in [self.old, self.new]
            .into_iter()
            .flat_map(topology::templates)
        {
            let found = reader.read(&self.key.namespace, &reference(named)).await?;
            stored.insert(reference(named), found);
        }
        let given = |wanted: &Reference| {
            let key = self.key.sibling(&wanted.name);
            objects
                .iter()
                .find(|it| it["kind"] == *wanted.kind && key_of(it, namespace) == key)
        };
        for wanted in topology::templates(self.new).into_iter().map(reference) {
            ensure!(
                stored[&wanted].is_some() || given(&wanted).is_some(),
                "ClusterClass {}: {wanted} does not exist, and the input does not create it",
                self.key
            );
        }
        let compare = |old: &Value, new: &Value| {
            let (old, new) = (reference(old), reference(new));
            let find = |it| stored.get(it).and_then(Option::as_ref);
            let mut lines = Vec::new();
            match (find(&old), given(&new).or(find(&new))) {
                (Some(old), Some(new)) => {
                    template::changes("spec", &old["spec"], &new["spec"], &mut lines);
                }
                _ if old == new => {}
                _ => lines.push(format!("{} -> {}", old.name, new.name)),
            }
            lines
                .iter()
                .map(|it| format!("{}: {it}", new.kind))
                .collect()
        };
        let uses_it = |cluster: &Value| {
            let class = &cluster["spec"]["topology"]["classRef"];
            let namespace = class
                .get("namespace")
                .unwrap_or(&cluster["metadata"]["namespace"]);
            class["name"] == *self.key.name && *namespace == *self.key.namespace
        };
        let clusters = list(api, Source::json(CLUSTERS.clone(), |it: Value| it)).await;
        let clusters = clusters
            .context("listing the Clusters of every namespace, since any may use the class")?;
        let with_effects = |it| (topology::of_class(&it, self.old, self.new, &compare), it);
        Ok(clusters
            .into_iter()
            .filter(uses_it)
            .map(with_effects)
            .collect())
    }
}

fn reference(named: &Value) -> Reference {
    let field = |name: &str| named[name].as_str().unwrap_or_default();
    Reference {
        api_group: field("apiVersion")
            .split('/')
            .next()
            .unwrap_or_default()
            .into(),
        kind: field("kind").into(),
        name: field("name").into(),
    }
}

impl Preview {
    async fn add(
        &mut self,
        api: &Api,
        cluster: &Value,
        effects: Vec<Effect>,
    ) -> anyhow::Result<()> {
        let key = key_of(cluster, "");
        let selector = format!("{}={}", names::CLUSTER_NAME, key.name);
        let machines: Vec<Machine> = api
            .list(&MACHINES.within(&key.namespace).labelled(&selector))
            .await?;
        let mut fates: BTreeMap<Part, Fate> = BTreeMap::new();
        for Effect { part, fate, cause } in effects {
            match fate {
                Fate::Unforeseen => self.unforeseen.insert(cause),
                Fate::Replaced | Fate::Deleted => self.causes.insert(cause),
            };
            let worst = fates.entry(part).or_insert(fate);
            *worst = fate.max(*worst);
        }
        for (part, fate) in fates {
            let is_in_it = |machine: &&Machine| match &part {
                Part::ControlPlane => machine.is_control_plane(),
                Part::Pool(name) => machine.labels().get(names::TOPOLOGY_POOL) == Some(name),
            };
            self.reaches.push(Reach {
                cluster: key.to_string(),
                fate,
                machines: machines
                    .iter()
                    .filter(is_in_it)
                    .map(ResourceExt::name_any)
                    .collect(),
                is_guarded: !cluster["metadata"]["labels"][names::GUARDED].is_null(),
                part: match part {
                    Part::ControlPlane => "control plane".into(),
                    Part::Pool(name) => format!("pool {name}"),
                },
            });
        }
        Ok(())
    }
}

impl fmt::Display for Preview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} {}", self.kind, one_line(&self.key.to_string()))?;
        if self.is_new {
            return writeln!(f, "It is new.");
        }
        for (heading, lines) in [
            ("Machines are replaced or deleted because of:", &self.causes),
            (
                "It cannot be foreseen whether these replace Machines:",
                &self.unforeseen,
            ),
        ] {
            if !lines.is_empty() {
                writeln!(f, "{heading}")?;
            }
            lines
                .iter()
                .try_for_each(|it| writeln!(f, "  {}", one_line(it)))?;
        }
        if self.reaches.is_empty() {
            writeln!(f, "No control-plane or deployment Machine is replaced.")?;
        } else {
            let rows = self.reaches.iter().map(|it| {
                let fate = match (it.fate, it.is_guarded) {
                    (Fate::Deleted, _) => "deleted",
                    (Fate::Replaced, true) => "replaced in its turn",
                    (Fate::Replaced, false) => "replaced",
                    (Fate::Unforeseen, true) => "perhaps replaced in its turn",
                    (Fate::Unforeseen, false) => "perhaps replaced",
                };
                [
                    it.cluster.clone(),
                    it.part.clone(),
                    fate.into(),
                    it.machines.join(" "),
                ]
            });
            writeln!(
                f,
                "{}",
                table(["CLUSTER", "PART", "FATE", "MACHINES"], rows)
            )?;
        }
        writeln!(
            f,
            "MachinePools, and what a provider or an extension does by itself, are not foreseen."
        )
    }
}
