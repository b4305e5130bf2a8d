//! The files that `plan` is given: the deployments, Clusters and classes in them, unless `kubectl apply` would refuse one.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use k8s_openapi::api::core::v1::Namespace;
use serde::de::IgnoredAny;
use serde_json::Value;
use trimtab_common::{Api, Collection, manifests};

use crate::{
    model::{MachineDeployment, json::pruned},
    plan::manifest,
};

const GROUP: &str = "cluster.x-k8s.io";
const API_VERSION: &str = "cluster.x-k8s.io/v1beta2";
const KIND: &str = "MachineDeployment";
const PLANNED: [&str; 3] = [KIND, "Cluster", "ClusterClass"];
/// How many of one object's mistakes are named.
const MOST_MISTAKES: usize = 10;

/// Every object in the file, each with a kind and an API version.
pub fn read(file: &Path) -> anyhow::Result<Vec<Value>> {
    let objects = manifests::read(file)?;
    for (object, number) in objects.iter().zip(1..) {
        // Other projects have a kind Cluster too.
        let is_ours = text(object, "apiVersion").to_lowercase().starts_with(GROUP);
        for kind in PLANNED.into_iter().filter(|it| *it != "Cluster" || is_ours) {
            manifests::refuse_near_miss(object, kind, API_VERSION)
                .with_context(|| format!("object {number}"))?;
        }
    }
    Ok(objects)
}

fn text<'a>(object: &'a Value, field: &str) -> &'a str {
    object[field].as_str().unwrap_or_default()
}

pub fn is_planned(object: &Value) -> bool {
    object["apiVersion"] == API_VERSION && PLANNED.contains(&text(object, "kind"))
}

/// What the cluster says of Cluster API's kinds.
pub struct Schemas(Value);

impl Schemas {
    pub async fn read(api: &Api) -> anyhow::Result<Self> {
        match api
            .document("/openapi/v3/apis/cluster.x-k8s.io/v1beta2")
            .await
        {
            Err(error) if error.is_not_found() => bail!("the cluster does not serve {API_VERSION}"),
            outcome => Ok(Self(outcome?)),
        }
    }

    fn of(&self, kind: &str) -> anyhow::Result<&Value> {
        self.0["components"]["schemas"]
            .get(format!("io.x-k8s.cluster.v1beta2.{kind}"))
            .with_context(|| format!("the cluster has no kind {kind:?} in {GROUP}"))
    }

    /// None for another kind.
    pub fn deployment(&self, object: &Value) -> anyhow::Result<Option<MachineDeployment>> {
        let Some(object) = self.checked(object, KIND)? else {
            return Ok(None);
        };
        let name = text(&object["metadata"], "name");
        serde_json::from_value(pruned(&object)).with_context(|| format!("{KIND} {name}"))
    }

    /// None for another kind. An unknown one in Cluster API's group may be a misspelt `kind`, and is refused.
    pub fn checked(&self, object: &Value, kind: &str) -> anyhow::Result<Option<Value>> {
        let group = text(object, "apiVersion").split('/').next();
        if !group.is_some_and(|group| group.eq_ignore_ascii_case(GROUP)) {
            return Ok(None);
        }
        let schema = self.of(text(object, "kind"))?;
        if object["kind"] != kind {
            return Ok(None);
        }
        let mut object = object.clone();
        manifest::round_whole_numbers(&mut object);
        object["status"] = Value::Null;
        let mut mistakes = manifest::mistakes(&object, schema, &self.0);
        mistakes.truncate(MOST_MISTAKES);
        let name = text(&object["metadata"], "name");
        ensure!(
            mistakes.is_empty(),
            "{kind} {name}: {}",
            mistakes.join("; ")
        );
        Ok(Some(object))
    }
}

/// In a misspelt namespace any deployment would look new. A user who may not read namespaces gets that plan.
pub async fn check_namespace(api: &Api, name: &str, objects: &[Value]) -> anyhow::Result<()> {
    let is_created = |it: &Value| it["kind"] == "Namespace" && it["metadata"]["name"] == name;
    if objects.iter().any(is_created) {
        return Ok(());
    }
    match api
        .get::<IgnoredAny>(&Collection::of::<Namespace>(), name)
        .await
    {
        Ok(None) => {
            bail!("the namespace {name:?} does not exist, and the input does not create it")
        }
        Err(error) if error.code() != Some(403) => Err(error.into()),
        _ => Ok(()),
    }
}
