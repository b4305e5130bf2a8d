//! The renewal of a kubeconfig Secret that was made from the Cluster's authority.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use trimtab_lab::pki::{Authority, Identity};

use super::*;

const NAME: &str = "bare-kubeconfig";

fn with_bare_cluster(namespace: &str) -> Lab {
    let lab = Lab::whole(namespace);
    create_bare_cluster(&SHARED, &lab, "bare");
    lab.await_reason(CLUSTER, "bare", "RemoteConnectionProbe", "ProbeSucceeded");
    lab
}

fn stored(lab: &Lab) -> Value {
    let encoded = lab.get(SECRET, NAME)["data"]["value"].take();
    serde_json::from_slice(&BASE64_STANDARD.decode(text(&encoded)).unwrap()).unwrap()
}

/// The lab's certificates begin in 1975, so one with a day left is long past half of its life.
fn aged(authority: &Authority, user: &str, days_left: u64) -> Identity {
    authority.issue_for(user, "system:masters", Duration::from_hours(24 * days_left))
}

/// Puts `identity` into the Secret, and returns the kubeconfig.
fn replace_user(lab: &Lab, identity: &Identity) -> Value {
    let mut kubeconfig = stored(lab);
    kubeconfig["contexts"][0]["context"]["namespace"] = "edited".into();
    kubeconfig["users"][0]["user"] = json!({
        "client-certificate-data": BASE64_STANDARD.encode(&identity.certificate),
        "client-key-data": BASE64_STANDARD.encode(&identity.key),
    });
    let value = BASE64_STANDARD.encode(kubeconfig.to_string());
    lab.patch(SECRET, NAME, json!({ "data": { "value": value } }));
    kubeconfig
}

#[test]
fn an_ageing_or_expired_certificate_is_renewed_once_and_the_rest_is_kept() {
    let lab = with_bare_cluster("renewal");
    for days_left in [100, 0] {
        let old = replace_user(
            &lab,
            &aged(&SHARED.authority, "kubernetes-admin", days_left),
        );
        wait_until("the renewal", || stored(&lab)["users"] != old["users"]);
        let new = stored(&lab);
        assert_eq!(merged(old, json!({ "users": new["users"] })), new);

        let path = scratch_dir().join("kubeconfig");
        std::fs::write(&path, new.to_string()).unwrap();
        let listed = Client::new(&path).within("renewal").list(CLUSTER);
        assert_eq!(listed.len(), 2);
        lab.await_reason(CLUSTER, "bare", "RemoteConnectionProbe", "ProbeSucceeded");
        lab.assert_settled();
        assert_eq!(stored(&lab), new);
    }
}

#[test]
fn credentials_that_somebody_else_supplied_are_left_alone() {
    let lab = with_bare_cluster("own-credentials");
    let supplied = replace_user(&lab, &aged(&SHARED.authority, "operator", 0));
    lab.await_reason(CLUSTER, "bare", "RemoteConnectionProbe", "ProbeFailed");
    lab.assert_settled();
    assert_eq!(stored(&lab), supplied);

    let foreign = replace_user(&lab, &aged(&Authority::new("lab"), "kubernetes-admin", 1));
    let message = lab.wait_for_event("bare", "KubeconfigNotRenewed");
    assert!(message.contains("bare-ca did not issue"), "{message}");
    assert_eq!(stored(&lab), foreign);
}
