//! The admission policies of `manifests/safeguards/`, and their bindings, as they are installed.

use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};
use kube::{Resource, ResourceExt};
use trimtab_common::{Collection, Key, watch::Source};

/// The label that says which part of the hold an object is. A chart's release gives the objects names of its own.
const PART: &str = "trimtab.dev/rollout-hold";
pub const PARTS: [&str; 13] = [
    "new-sets",
    "sets",
    "machines",
    "growth",
    "clusters",
    "control-planes",
    "worker-repair",
    "control-plane-repair",
    "protected-clusters",
    "protected-parts",
    "protected-namespaces",
    "protected-deployments",
    "protected-crds",
];

/// A policy or a binding.
#[derive(PartialEq)]
pub struct AdmissionObject {
    pub key: Key,
    pub part: String,
    /// Changes with its spec.
    pub version: String,
    /// The name of the policy whose refusals a binding enforces; none if it only warns or audits.
    pub enforces: Option<String>,
}

impl AdmissionObject {
    fn new(object: &impl Resource, enforces: Option<String>) -> Self {
        Self {
            key: Key::of(object),
            part: object.labels().get(PART).cloned().unwrap_or_default(),
            version: format!("{:?} {:?}", object.uid(), object.meta().generation),
            enforces,
        }
    }

    pub fn policies() -> Source<Self> {
        let kind = Collection::of::<ValidatingAdmissionPolicy>().labelled(PART);
        let read = |policy: ValidatingAdmissionPolicy| Self::new(&policy, None);
        Source::json(kind, read).optional()
    }

    pub fn bindings() -> Source<Self> {
        let kind = Collection::of::<ValidatingAdmissionPolicyBinding>().labelled(PART);
        let read = |binding: ValidatingAdmissionPolicyBinding| {
            let spec = serde_json::json!(binding.spec);
            let actions = spec["validationActions"].as_array();
            let denies = actions.is_some_and(|all| all.contains(&"Deny".into()));
            let policy = spec["policyName"].as_str().filter(|_| denies);
            Self::new(&binding, policy.map(String::from))
        };
        Source::json(kind, read).optional()
    }
}
