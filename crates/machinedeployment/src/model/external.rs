//! A provider's object, of any kind: only the fields that the contract names.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::de::DeserializeOwned;
use serde_json::Value;
use trimtab_common::Key;

use super::{Endpoint, MachineAddress};

/// The version of Cluster API's contract that a provider's CRD claims.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contract {
    V1Beta1,
    V1Beta2,
}

/// A template, a clone, an infrastructure cluster or a control plane.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct External {
    pub metadata: ObjectMeta,
    /// The contract's flag: the bootstrap data, or the infrastructure, has been made.
    pub initialized: bool,
    /// The condition `Ready`: its status and its message.
    pub ready: Option<(Option<bool>, String)>,
    pub data_secret_name: Option<String>,
    pub provider_id: Option<String>,
    pub addresses: Vec<MachineAddress>,
    pub failure_domain: Option<String>,
    /// v1beta1's `failureReason` and `failureMessage`.
    pub failure: (Option<String>, Option<String>),
    pub endpoint: Option<Endpoint>,
    /// A control plane's version: wanted, then running.
    pub versions: (Option<String>, Option<String>),
}

impl External {
    /// A field of another type than the contract's is taken as absent.
    pub fn read(mut object: Value, contract: Contract) -> Self {
        fn at<T: DeserializeOwned>(object: &Value, pointer: &str) -> Option<T> {
            T::deserialize(object.pointer(pointer)?).ok()
        }
        object
            .pointer_mut("/metadata/managedFields")
            .map(Value::take);
        let text = |pointer| at::<String>(&object, pointer).filter(|text| !text.is_empty());
        let flags: &[_] = match contract {
            Contract::V1Beta1 => &["/status/ready"],
            Contract::V1Beta2 => &[
                "/status/initialization/dataSecretCreated",
                "/status/initialization/provisioned",
            ],
        };
        let ready = object["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|condition| condition["type"] == "Ready");
        let status = |ready: &Value| {
            [("True", true), ("False", false)]
                .iter()
                .find(|it| ready["status"] == it.0)
                .map(|it| it.1)
        };
        Self {
            metadata: at(&object, "/metadata").unwrap_or_default(),
            initialized: flags.iter().any(|flag| at(&object, flag) == Some(true)),
            ready: ready.map(|ready| (status(ready), at(ready, "/message").unwrap_or_default())),
            data_secret_name: text("/status/dataSecretName"),
            provider_id: text("/spec/providerID"),
            addresses: at(&object, "/status/addresses").unwrap_or_default(),
            failure_domain: text("/status/failureDomain").or(text("/spec/failureDomain")),
            failure: (
                text("/status/failureReason"),
                text("/status/failureMessage"),
            ),
            endpoint: at(&object, "/spec/controlPlaneEndpoint")
                .filter(|_| text("/spec/controlPlaneEndpoint/host").is_some()),
            versions: (text("/spec/version"), text("/status/version")),
        }
    }

    pub fn key(&self) -> Key {
        Key::new(
            self.metadata.namespace.as_deref().unwrap_or_default(),
            self.metadata.name.as_deref().unwrap_or_default(),
        )
    }
}
