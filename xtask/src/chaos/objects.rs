//! Single objects that are hard on a controller, and must not hurt the rest.

use trimtab_lab::{kinds::*, *};

const ADMISSION: &str = "admissionregistration.k8s.io/v1beta1";
const POLICY: Kind = Kind::new(
    ADMISSION,
    "MutatingAdmissionPolicy",
    "mutatingadmissionpolicies",
);
const BINDING: Kind = Kind::new(
    ADMISSION,
    "MutatingAdmissionPolicyBinding",
    "mutatingadmissionpolicybindings",
);
/// The API servers need these for [`strip_owners`].
pub const SERVER_FLAGS: [&str; 2] = [
    "--feature-gates=MutatingAdmissionPolicy=true",
    "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
];
const STRIPPED: &str = "stripped";
/// The Service of the hand-made Endpoints.
const WIDE: &str = "wide";

pub fn create_unreadable_deployment(cluster: &Cluster) {
    let strategy =
        json!({ "type": "RollingUpdate", "rollingUpdate": { "maxSurge": 3_000_000_000_u64 } });
    let deployment = merged(
        provider::deployment("unreadable", 0),
        json!({ "spec": { "rollout": { "strategy": strategy } } }),
    );
    cluster.within("default").create(DEPLOYMENT, deployment);
}

/// It has no cluster IP, which the small range may not have left.
fn headless(name: &str) -> Value {
    merged(
        fixtures::service(name),
        json!({ "spec": { "clusterIP": "None" } }),
    )
}

pub fn create_wide_endpoints(cluster: &Cluster) {
    let subset = |port: u16| json!({ "addresses": [{ "ip": "10.9.0.1" }, { "ip": format!("10.9.{}.{}", port / 250 + 1, port % 250 + 1) }], "ports": [{ "port": port }] });
    let subsets: Vec<_> = (1..=300).map(subset).collect();
    let default = cluster.within("default");
    default.create(
        SERVICE,
        merged(headless(WIDE), json!({ "spec": { "selector": null } })),
    );
    default.delete(ENDPOINTS, WIDE);
    default.create(
        ENDPOINTS,
        json!({ "metadata": { "name": WIDE }, "subsets": subsets }),
    );
}

pub fn strip_owners(cluster: &Cluster) {
    let rule = json!({ "apiGroups": ["discovery.k8s.io"], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["endpointslices"] });
    let selector = json!({ "matchLabels": { "kubernetes.io/service-name": STRIPPED } });
    let patch = "[JSONPatch{op: 'add', path: '/metadata/ownerReferences', value: []}]";
    let spec = json!({
        "matchConstraints": { "resourceRules": [rule], "objectSelector": selector },
        "reinvocationPolicy": "Never",
        "mutations": [{ "patchType": "JSONPatch", "jsonPatch": { "expression": patch } }],
    });
    cluster.create(
        POLICY,
        json!({ "metadata": { "name": STRIPPED }, "spec": spec }),
    );
    cluster.create(
        BINDING,
        json!({ "metadata": { "name": STRIPPED }, "spec": { "policyName": STRIPPED } }),
    );
}

/// Has the Service's slice written anew, once the policy is in force.
pub fn provoke_stripping(cluster: &Cluster) {
    let default = cluster.within("default");
    if default.get(SERVICE, STRIPPED).is_null() {
        default.create(SERVICE, headless(STRIPPED));
    } else {
        for slice in default.slices(STRIPPED) {
            default.delete(SLICE, name(&slice));
        }
    }
}

pub fn stop_stripping_owners(cluster: &Cluster) {
    cluster.delete(BINDING, STRIPPED);
    cluster.delete(POLICY, STRIPPED);
}
