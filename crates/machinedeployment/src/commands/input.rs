//! The files that `plan` is given: the deployments in them, unless `kubectl apply` would refuse one.

use std::{io::Read, path::Path};

use anyhow::{Context, bail, ensure};
use k8s_openapi::api::core::v1::Namespace;
use serde::de::IgnoredAny;
use serde_json::Value;
use trimtab_common::{Api, Collection};

use crate::{
    model::{MachineDeployment, json::pruned, manifests},
    plan::manifest,
};

const LARGEST_FILE: u64 = 16 << 20;
const GROUP: &str = "cluster.x-k8s.io";
const API_VERSION: &str = "cluster.x-k8s.io/v1beta2";
const KIND: &str = "MachineDeployment";
/// How many of one object's mistakes are named.
const MOST_MISTAKES: usize = 10;

/// Every object in the file, each with a kind and an API version.
pub fn read(file: &Path) -> anyhow::Result<Vec<Value>> {
    let input: Box<dyn Read> = if file.as_os_str() == "-" {
        Box::new(std::io::stdin())
    } else {
        Box::new(std::fs::File::open(file)?)
    };
    let mut bytes = Vec::new();
    input.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= LARGEST_FILE,
        "it is larger than 16 MiB"
    );
    // This follows a byte order mark, such as that of the UTF-16 which PowerShell's `>` writes.
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "it is neither UTF-8 nor UTF-16 text");
    let objects = manifests::parse(&text).map_err(anyhow::Error::msg)?;
    for (object, number) in objects.iter().zip(1..) {
        check_type(object).with_context(|| format!("object {number}"))?;
    }
    Ok(objects)
}

fn text<'a>(object: &'a Value, field: &str) -> &'a str {
    object[field].as_str().unwrap_or_default()
}

/// To pass over a deployment as some other kind would leave it out of the plan.
fn check_type(object: &Value) -> anyhow::Result<()> {
    for field in ["kind", "apiVersion"] {
        ensure!(!text(object, field).is_empty(), "it has no {field}");
    }
    let kind = text(object, "kind");
    if kind.trim().trim_end_matches('s').eq_ignore_ascii_case(KIND) {
        ensure!(kind == KIND, "kind is {kind:?}: expected {KIND}");
        ensure!(
            object["apiVersion"] == API_VERSION,
            "this {KIND} has apiVersion {}, and only {API_VERSION} is read",
            object["apiVersion"]
        );
        ensure!(
            !object["metadata"]["name"].is_null(),
            "this {KIND} has no metadata.name"
        );
    }
    Ok(())
}

pub fn is_deployment(object: &Value) -> bool {
    object["kind"] == KIND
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

    /// None for another kind. An unknown one in Cluster API's group may be a misspelt deployment, and is refused.
    pub fn deployment(&self, object: &Value) -> anyhow::Result<Option<MachineDeployment>> {
        let group = text(object, "apiVersion").split('/').next();
        if !group.is_some_and(|group| group.eq_ignore_ascii_case(GROUP)) {
            return Ok(None);
        }
        let schema = self.of(text(object, "kind"))?;
        if !is_deployment(object) {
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
            "{KIND} {name}: {}",
            mistakes.join("; ")
        );
        serde_json::from_value(pruned(&object)).with_context(|| format!("{KIND} {name}"))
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
