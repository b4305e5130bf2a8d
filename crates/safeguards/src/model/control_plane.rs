//! A control plane of any provider, as far as Cluster API's contract describes it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;
use trimtab_cluster_api::{Reference, names};
use trimtab_common::Text;

use super::meta::{Meta, fingerprint};

#[derive(PartialEq, Deserialize)]
#[serde(from = "Stored")]
pub struct ControlPlane {
    pub meta: Meta,
    /// With a `v`.
    pub version: Option<Text>,
    /// Of its spec, but for the version and the size. Only the provider knows which of the rest replaces Machines.
    pub fingerprint: Text,
    pub replicas: Option<usize>,
    pub machine_template: Option<Reference>,
    /// Its provider has seen its present spec.
    pub is_observed: bool,
    pub retry: Option<String>,
}

#[derive(Deserialize)]
struct Stored {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: serde_json::Map<String, Value>,
    #[serde(default)]
    status: Value,
}

impl From<Stored> for ControlPlane {
    fn from(mut stored: Stored) -> Self {
        let spec = &mut stored.spec;
        let version = spec.remove("version").unwrap_or_default();
        let replicas = spec.remove("replicas").unwrap_or_default();
        spec.remove("controlPlaneEndpoint");
        let template = spec.get_mut("machineTemplate");
        let machine_template = template.and_then(|template| {
            template.as_object_mut()?.remove("metadata");
            read_template(template)
        });
        let observed = stored.status["observedGeneration"].as_i64();
        let annotations = stored.metadata.annotations.as_ref();
        Self {
            meta: Meta::of(&stored.metadata),
            version: version
                .as_str()
                .map(|it| format!("v{}", it.trim_start_matches('v')).into()),
            fingerprint: fingerprint(&stored.spec.into()).into(),
            replicas: replicas.as_u64().and_then(|it| it.try_into().ok()),
            machine_template,
            is_observed: observed.is_none() || observed >= stored.metadata.generation,
            retry: annotations.and_then(|it| it.get(names::RETRY).cloned()),
        }
    }
}

/// The contract v1beta1 has the reference one level higher, and with an API version.
fn read_template(template: &Value) -> Option<Reference> {
    if let Some(reference) = template["spec"].get("infrastructureRef") {
        return Reference::deserialize(reference).ok();
    }
    let field = |name: &str| template["infrastructureRef"][name].as_str();
    Some(Reference {
        api_group: field("apiVersion")?.split('/').next()?.to_owned(),
        kind: field("kind")?.to_owned(),
        name: field("name")?.to_owned(),
    })
}
