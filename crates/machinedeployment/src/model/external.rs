//! A provider's object, of any kind: only the fields that the contract names.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use trimtab_common::Key;

use super::{
    Endpoint, FailureDomain, MachineAddress, ReplicaCounts, conditions::ConditionType,
    managed_fields, managed_fields::Child, values::Contract,
};

/// The conditions that Machines and Clusters take from their providers.
const MIRRORED: [ConditionType; 5] = [
    ConditionType::Ready,
    ConditionType::Available,
    ConditionType::RollingOut,
    ConditionType::ScalingUp,
    ConditionType::ScalingDown,
];

/// A template, a clone, an infrastructure cluster or a control plane.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct External {
    pub metadata: ObjectMeta,
    /// The contract's flag: the bootstrap data, or the infrastructure, has been made.
    pub initialized: bool,
    pub conditions: Vec<ExternalCondition>,
    pub data_secret_name: Option<String>,
    pub provider_id: Option<String>,
    pub addresses: Vec<MachineAddress>,
    /// Where a machine is.
    pub failure_domain: Option<String>,
    /// Where a machine was told to be, or chose to be. It is copied to the Machine's spec.
    pub spec_failure_domain: Option<String>,
    /// The host may be taken away at any time, as a spot instance is.
    pub interruptible: bool,
    pub failure: Failure,
    pub endpoint: Option<Endpoint>,
    /// An infrastructure cluster's, by name.
    pub failure_domains: Vec<FailureDomain>,
    pub control_plane: ControlPlane,
}

/// v1beta1's `failureReason` and `failureMessage`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Failure {
    pub reason: Option<String>,
    pub message: Option<String>,
}

/// What only a control plane reports.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ControlPlane {
    pub initialized: bool,
    pub wanted_version: Option<String>,
    /// `status.version`, which `status.versions` in `replicas` supersedes.
    pub running_version: Option<String>,
    pub replicas: ReplicaCounts,
}

/// A condition in either contract's form.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ExternalCondition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
}

impl ExternalCondition {
    pub fn holds(&self) -> Option<bool> {
        match &*self.status {
            "True" => Some(true),
            "False" => Some(false),
            _ => None,
        }
    }
}

/// A field of another type than the contract's is taken as absent.
fn at<T: DeserializeOwned>(object: &Value, pointer: &str) -> Option<T> {
    T::deserialize(object.pointer(pointer)?).ok()
}

fn text(object: &Value, pointer: &str) -> Option<String> {
    at::<String>(object, pointer).filter(|text| !text.is_empty())
}

impl External {
    pub fn read(object: &Value, contract: Contract) -> Self {
        let mut metadata = at(object, "/metadata").unwrap_or_default();
        managed_fields::shrink(&mut metadata, Some(Child::Clone));
        let flags: &[_] = match contract {
            Contract::V1Beta1 => &["/status/ready"],
            Contract::V1Beta2 => &[
                "/status/initialization/dataSecretCreated",
                "/status/initialization/provisioned",
            ],
        };
        let conditions = object["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten();
        let conditions = conditions
            .filter(|condition| {
                MIRRORED
                    .iter()
                    .any(|kind| condition["type"] == kind.as_str())
            })
            .filter_map(|condition| at(condition, ""));
        let spec_failure_domain = text(object, "/spec/failureDomain");
        Self {
            metadata,
            initialized: flags.iter().any(|flag| at(object, flag) == Some(true)),
            conditions: conditions.collect(),
            data_secret_name: text(object, "/status/dataSecretName"),
            provider_id: text(object, "/spec/providerID"),
            addresses: at(object, "/status/addresses").unwrap_or_default(),
            failure_domain: text(object, "/status/failureDomain").or(spec_failure_domain.clone()),
            spec_failure_domain,
            interruptible: at(object, "/status/interruptible") == Some(true),
            failure: Failure {
                reason: text(object, "/status/failureReason"),
                message: text(object, "/status/failureMessage"),
            },
            endpoint: at(object, "/spec/controlPlaneEndpoint").filter(Endpoint::is_complete),
            failure_domains: failure_domains(&object["status"]["failureDomains"]),
            control_plane: ControlPlane::read(object, contract),
        }
    }

    pub fn key(&self) -> Key {
        super::owners::key(&self.metadata)
    }

    pub fn condition(&self, kind: ConditionType) -> Option<&ExternalCondition> {
        self.conditions
            .iter()
            .find(|condition| condition.r#type == kind.as_str())
    }

    pub fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }
}

/// Contract v1beta2 has a list, and v1beta1 a map by name.
fn failure_domains(field: &Value) -> Vec<FailureDomain> {
    let mut domains: Vec<FailureDomain> = match field {
        Value::Object(by_name) => by_name
            .iter()
            .map(|(name, domain)| FailureDomain {
                name: name.clone(),
                ..at(domain, "").unwrap_or_default()
            })
            .collect(),
        list => at(list, "").unwrap_or_default(),
    };
    domains.sort_by(|a, b| a.name.cmp(&b.name));
    domains
}

impl ControlPlane {
    fn read(object: &Value, contract: Contract) -> Self {
        let mut replicas = ReplicaCounts {
            desired_replicas: at(object, "/spec/replicas"),
            replicas: at(object, "/status/replicas"),
            ready_replicas: at(object, "/status/readyReplicas"),
            available_replicas: at(object, "/status/availableReplicas"),
            up_to_date_replicas: at(object, "/status/upToDateReplicas"),
            versions: at(object, "/status/versions").unwrap_or_default(),
        };
        let flag = match contract {
            Contract::V1Beta2 => "/status/initialization/controlPlaneInitialized",
            Contract::V1Beta1 => {
                replicas.up_to_date_replicas = at(object, "/status/updatedReplicas");
                replicas.available_replicas = replicas
                    .desired_replicas
                    .zip(at::<i32>(object, "/status/unavailableReplicas"))
                    .map(|(desired, unavailable)| desired.saturating_sub(unavailable).max(0));
                "/status/initialized"
            }
        };
        Self {
            initialized: at(object, flag) == Some(true),
            wanted_version: text(object, "/spec/version"),
            running_version: text(object, "/status/version"),
            replicas,
        }
    }
}
