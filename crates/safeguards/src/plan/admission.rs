//! Whether the API server enforces the holds.

use serde_json::{Value, json};
use trimtab_cluster_api::{
    conditions::Reason,
    names,
    problem::Problem,
    values::{VERSION, suffix},
};

use crate::model::{
    Deployment,
    admission::{AdmissionObject, PARTS},
};

/// Each refusal of the admission policies begins so.
const REFUSAL: &str = "Trimtab holds";

/// Names the installed objects and their specs. Fails if a part of the hold is not among them.
pub fn installed(
    policies: &[&AdmissionObject],
    bindings: &[&AdmissionObject],
) -> Result<String, Problem> {
    let is_bound = |policy: &AdmissionObject| {
        let name = Some(&*policy.key.name);
        bindings.iter().any(|it| it.enforces.as_deref() == name)
    };
    let is_installed = |part: &str| policies.iter().any(|it| it.part == part && is_bound(it));
    if let Some(part) = PARTS.into_iter().find(|part| !is_installed(part)) {
        let message = format!(
            "the API server holds nothing without the ValidatingAdmissionPolicy for {part} and its binding: \
             install the chart, or run `kubectl apply -f manifests/safeguards/`"
        );
        return Err(Problem::new(Reason::AdmissionPolicyMissing, message));
    }
    let mut versions: Vec<_> = policies
        .iter()
        .chain(bindings)
        .map(|it| &*it.version)
        .collect();
    versions.sort_unstable();
    Ok(suffix(&versions.join(","), 10))
}

/// A new set of `deployment` that no policy has allowed. It is sent as a dry run, to see it refused.
pub fn probe(deployment: &Deployment) -> Value {
    let labels = json!({ names::DEPLOYMENT_NAME: deployment.meta.key.name });
    let cluster_name = &deployment.cluster_name;
    let machine = json!({
        "clusterName": cluster_name,
        "bootstrap": { "dataSecretName": "trimtab-probe" },
        "infrastructureRef": deployment.template.infrastructure_ref,
    });
    json!({
        "apiVersion": format!("cluster.x-k8s.io/{VERSION}"),
        "kind": "MachineSet",
        "metadata": { "generateName": "trimtab-probe-", "labels": labels },
        "spec": {
            "clusterName": cluster_name,
            "replicas": 0,
            "selector": { "matchLabels": labels },
            "template": { "metadata": { "labels": labels }, "spec": machine },
        },
    })
}

/// The same for a guarded Cluster: a patch that takes its mark off.
pub fn cluster_probe() -> Value {
    json!({ "metadata": { "labels": { names::GUARDED: null } } })
}

/// Fails unless the answer to a [`probe`] is the hold's own refusal. `answer` is the error, if there was one.
pub fn judge(answer: Option<&str>) -> Result<(), Problem> {
    let message = match answer {
        Some(refusal) if refusal.contains(REFUSAL) => return Ok(()),
        Some(other) => format!("the admission policies could not be tried: {other}"),
        None => "the admission policies are installed, but the API server has admitted a dry run that they \
                 forbid: if this lasts, see that it runs the plugin ValidatingAdmissionPolicy"
            .to_owned(),
    };
    Err(Problem::new(Reason::AdmissionPolicyNotInForce, message))
}
