//! The manifests in a ConfigMap or a Secret.

use std::{collections::BTreeMap, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use trimtab_common::manifests;

use crate::{
    model::{ResourceKind, ResourceRef, conditions::Reason},
    plan::problem::Problem,
};

/// Only a Secret of this type is sent, so that whoever may write a set cannot send just any Secret to a cluster.
const SECRET_TYPE: &str = "addons.cluster.x-k8s.io/resource-set";

/// The kinds that others depend on, in the order in which they are created. All other kinds follow.
const CREATED_FIRST: [&str; 9] = [
    "Namespace",
    "CustomResourceDefinition",
    "StorageClass",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "Secret",
    "ConfigMap",
    "ServiceAccount",
    "LimitRange",
];

/// A ConfigMap or a Secret, as it is read.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Resource {
    metadata: ObjectMeta,
    r#type: String,
    data: BTreeMap<String, String>,
}

/// What is kept of a resource between two times that it is applied.
#[derive(Debug, PartialEq)]
pub struct Summary {
    pub metadata: ObjectMeta,
    pub hash: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Lookup {
    /// It has not been read yet.
    Pending,
    Found(Arc<Summary>),
    Unusable(Problem),
}

impl Lookup {
    pub fn missing(reference: &ResourceRef) -> Self {
        Self::Unusable(Problem::new(
            Reason::ResourceNotFound,
            format!("{reference} does not exist"),
        ))
    }
}

impl Resource {
    /// Its values, in the order of their keys.
    fn values(&self, reference: &ResourceRef) -> Result<Vec<Vec<u8>>, Problem> {
        match reference.kind {
            ResourceKind::ConfigMap => Ok(self
                .data
                .values()
                .map(|text| text.clone().into_bytes())
                .collect()),
            ResourceKind::Secret if self.r#type == SECRET_TYPE => Ok(self
                .data
                .values()
                .map(|text| BASE64_STANDARD.decode(text).unwrap_or_default())
                .collect()),
            ResourceKind::Secret => Err(Problem::new(
                Reason::WrongSecretType,
                format!("{reference} is not of the type {SECRET_TYPE}"),
            )),
        }
    }

    /// The hash is the manager's, so that neither applies again what the other has.
    pub fn summarize(&self, reference: &ResourceRef) -> Result<Summary, Problem> {
        let digest = Sha256::digest(self.values(reference)?.concat());
        let metadata = ObjectMeta {
            managed_fields: None,
            annotations: None,
            ..self.metadata.clone()
        };
        Ok(Summary {
            metadata,
            hash: format!("sha256:{digest:x}"),
        })
    }

    /// Its objects, in the order in which they are created.
    pub fn objects(&self, reference: &ResourceRef) -> Result<Vec<Value>, Problem> {
        let mut all = Vec::new();
        for (key, value) in self.data.keys().zip(self.values(reference)?) {
            let invalid = |why: &str| {
                Problem::new(
                    Reason::NotApplied,
                    format!("the key {key:?} of {reference}: {why}"),
                )
            };
            let text = str::from_utf8(&value).map_err(|_| invalid("it is not UTF-8 text"))?;
            let mut objects = manifests::parse(text).map_err(|why| invalid(&why))?;
            let is_complete = |it: &Value| {
                [&it["apiVersion"], &it["kind"], &it["metadata"]["name"]]
                    .iter()
                    .all(|field| field.is_string())
            };
            if let Some(position) = objects.iter().position(|object| !is_complete(object)) {
                return Err(invalid(&format!(
                    "object {} lacks apiVersion, kind or metadata.name",
                    position + 1
                )));
            }
            objects.sort_by_key(|object| {
                CREATED_FIRST
                    .iter()
                    .position(|kind| object["kind"] == *kind)
                    .unwrap_or(usize::MAX)
            });
            all.append(&mut objects);
        }
        Ok(all)
    }
}
