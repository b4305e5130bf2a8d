//! A CRD as it is installed: where its objects are, which contract they follow, and which fields they keep.

use std::collections::BTreeMap;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::core::{ApiResource, GroupVersionKind, Version};
use serde_json::Value;
use trimtab_common::{Collection, Text, proto, proto::Malformed, watch::Source};

use super::{Contract, values::VERSION};

/// The groups of the kinds that Trimtab reconciles.
const CORE_GROUPS: [&str; 2] = ["cluster.x-k8s.io", "addons.cluster.x-k8s.io"];

/// A kind's name in any version.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GroupKind {
    pub group: Text,
    pub kind: Text,
}

impl GroupKind {
    pub fn new(group: &str, kind: &str) -> Self {
        Self {
            group: group.into(),
            kind: kind.into(),
        }
    }

    pub fn of<K: kube::Resource<DynamicType = ()>>() -> Self {
        Self::new(&K::group(&()), &K::kind(&()))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Crd {
    pub name: String,
    pub id: GroupKind,
    pub plural: String,
    /// The newest contract that it claims and Trimtab knows, and the API version to use for it.
    pub contract: Option<(Contract, String)>,
    pub served: Vec<String>,
    pub storage: String,
    pub converts_by_webhook: bool,
    /// Read only for Cluster API's own kinds.
    pub schema: Schema,
}

/// The fields that the API server keeps of an object, or of each item of a list.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Schema {
    #[default]
    Everything,
    Only(BTreeMap<String, Schema>),
}

impl Crd {
    /// Protobuf lets the providers' schemas, which are nearly all of their CRDs, be stepped over.
    pub fn source() -> Source<Self> {
        Source::protobuf(Collection::of::<CustomResourceDefinition>(), Self::decode)
    }

    /// The numbers are those of apiextensions.k8s.io/v1's messages.
    fn decode(message: &[u8]) -> Result<Self, Malformed> {
        let metadata = proto::message_at(message, 1)?;
        let spec = proto::message_at(message, 2)?;
        let names = proto::message_at(spec, 3)?;
        let mut crd = Self {
            name: proto::string_at(metadata, 1)?.into(),
            id: GroupKind::new(proto::string_at(spec, 1)?, proto::string_at(names, 4)?),
            plural: proto::string_at(names, 1)?.into(),
            contract: claimed_contract(
                &repeated(metadata, 11)
                    .map(|label| label.pair())
                    .collect::<Result<_, _>>()?,
            ),
            served: Vec::new(),
            storage: String::new(),
            converts_by_webhook: proto::string_at(proto::message_at(spec, 9)?, 1)? == "Webhook",
            schema: Schema::Everything,
        };
        for version in repeated(spec, 7) {
            let version = version.bytes()?;
            let name = proto::string_at(version, 1)?;
            if is_set(version, 2)? {
                crd.served.push(name.into());
            }
            if is_set(version, 3)? {
                crd.storage = name.into();
            }
            if name == VERSION && crd.is_core() {
                let root = proto::message_at(proto::message_at(version, 4)?, 1)?;
                crd.schema = Schema::decode(root, Schema::DEEPEST)?;
                // The API server keeps these whether or not a schema lists them.
                if let Schema::Only(fields) = &mut crd.schema {
                    fields.extend(
                        ["apiVersion", "kind", "metadata"]
                            .map(|name| (name.into(), Schema::Everything)),
                    );
                }
            }
        }
        Ok(crd)
    }

    pub fn is_core(&self) -> bool {
        CORE_GROUPS.contains(&&*self.id.group)
    }

    pub fn serves(&self, version: &str) -> bool {
        self.served.iter().any(|served| served == version)
    }

    pub fn collection(&self, version: &str) -> Collection {
        let kind = GroupVersionKind::gvk(&self.id.group, version, &self.id.kind);
        Collection::dynamic(ApiResource::from_gvk_with_plural(&kind, &self.plural))
    }
}

/// A contract's label lists the API versions that follow it, joined by `_`.
fn claimed_contract(labels: &BTreeMap<&str, &str>) -> Option<(Contract, String)> {
    let known = [
        ("cluster.x-k8s.io/v1beta2", Contract::V1Beta2),
        ("cluster.x-k8s.io/v1beta1", Contract::V1Beta1),
    ];
    known.into_iter().find_map(|(label, contract)| {
        let versions = labels
            .get(label)?
            .split('_')
            .filter(|version| !version.is_empty());
        let newest = versions.max_by_key(|version| Version::parse(version).priority())?;
        Some((contract, newest.to_owned()))
    })
}

fn repeated(message: &[u8], number: u32) -> impl Iterator<Item = proto::Field<'_>> {
    proto::fields(message)
        .flatten()
        .filter(move |field| field.number == number)
}

fn is_set(message: &[u8], number: u32) -> Result<bool, Malformed> {
    proto::find(message, number)?.map_or(Ok(false), |field| field.bool())
}

impl Schema {
    /// No field that Trimtab writes lies deeper.
    const DEEPEST: usize = 8;

    fn decode(message: &[u8], depth: usize) -> Result<Self, Malformed> {
        const ITEMS: u32 = 24;
        const PROPERTIES: u32 = 29;
        const PRESERVE_UNKNOWN_FIELDS: u32 = 38;
        if depth == 0 || is_set(message, PRESERVE_UNKNOWN_FIELDS)? {
            return Ok(Self::Everything);
        }
        if let Some(items) = proto::find(message, ITEMS)? {
            return Self::decode(proto::message_at(items.bytes()?, 1)?, depth - 1);
        }
        let mut fields = BTreeMap::new();
        for property in repeated(message, PROPERTIES) {
            let entry = property.bytes()?;
            let schema = Self::decode(proto::message_at(entry, 2)?, depth - 1)?;
            fields.insert(proto::string_at(entry, 1)?.to_owned(), schema);
        }
        // Scalars, maps and an object's own metadata list no fields.
        Ok(if fields.is_empty() {
            Self::Everything
        } else {
            Self::Only(fields)
        })
    }

    /// Removes from `value` what the API server would.
    pub fn prune(&self, value: &mut Value) {
        match (self, value) {
            (Self::Only(_), Value::Array(items)) => {
                items.iter_mut().for_each(|item| self.prune(item));
            }
            (Self::Only(known), Value::Object(fields)) => fields.retain(|name, field| {
                known
                    .get(name)
                    .inspect(|schema| schema.prune(field))
                    .is_some()
            }),
            _ => {}
        }
    }

    pub fn keeps(&self, path: &[&str]) -> bool {
        match (self, path) {
            (Self::Only(known), [first, rest @ ..]) => {
                known.get(*first).is_some_and(|schema| schema.keeps(rest))
            }
            _ => true,
        }
    }
}

/// A `MachinePool` or an `ExtensionConfig`. Trimtab needs to know only that it exists.
#[derive(Clone, Debug, PartialEq)]
pub struct Unsupported {
    pub key: trimtab_common::Key,
    /// Empty for an `ExtensionConfig`.
    pub cluster_name: String,
}

impl Unsupported {
    pub fn source(kind: Collection) -> Source<Self> {
        Source::json(kind, |object: Value| {
            let text = |pointer| {
                object
                    .pointer(pointer)
                    .and_then(Value::as_str)
                    .unwrap_or_default()
            };
            Self {
                key: trimtab_common::Key::new(text("/metadata/namespace"), text("/metadata/name")),
                cluster_name: text("/spec/clusterName").into(),
            }
        })
        .optional()
    }
}
