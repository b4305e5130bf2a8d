use serde_json::{Value, json};

use super::content::Resource;
use crate::{
    model::{ResourceKind, ResourceRef, conditions::Reason},
    plan::tests::parse,
};

fn read(kind: ResourceKind, object: Value) -> (Resource, ResourceRef) {
    (
        parse(object),
        ResourceRef {
            kind,
            name: "r".into(),
        },
    )
}

#[test]
fn the_hash_is_of_the_values_in_the_order_of_their_keys() {
    let of_abc = "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    for (resource, reference) in [
        read(
            ResourceKind::ConfigMap,
            json!({ "data": { "2": "c", "1": "ab" } }),
        ),
        read(
            ResourceKind::Secret,
            json!({ "type": "addons.cluster.x-k8s.io/resource-set", "data": { "1": "YWJj" } }),
        ),
    ] {
        assert_eq!(resource.summarize(&reference).unwrap().hash, of_abc);
    }
}

#[test]
fn a_secret_of_another_type_is_never_sent() {
    let (resource, reference) = read(
        ResourceKind::Secret,
        json!({ "type": "Opaque", "data": { "1": "YWJj" } }),
    );
    assert_eq!(
        resource.objects(&reference).unwrap_err().reason,
        Reason::WrongSecretType
    );
}

#[test]
fn what_others_depend_on_is_created_first() {
    let objects = ["DaemonSet", "ServiceAccount", "Role", "Namespace"]
        .map(|kind| json!({ "apiVersion": "v1", "kind": kind, "metadata": { "name": "n" } }));
    let (resource, reference) = read(
        ResourceKind::ConfigMap,
        json!({ "data": { "all": json!(objects).to_string() } }),
    );
    let kinds: Vec<_> = resource
        .objects(&reference)
        .unwrap()
        .iter()
        .map(|it| it["kind"].clone())
        .collect();
    assert_eq!(kinds, ["Namespace", "ServiceAccount", "DaemonSet", "Role"]);
}

#[test]
fn a_broken_manifest_is_named_and_not_quoted() {
    for text in [
        "password: [hunter2",
        "password: hunter2",
        "password: *hunter2",
        "password: !!int hunter2",
        "a: b\nhunter2\n",
    ] {
        let (resource, reference) = read(
            ResourceKind::ConfigMap,
            json!({ "data": { "bad.yaml": text } }),
        );
        let message = resource.objects(&reference).unwrap_err().message;
        assert!(
            message.contains("\"bad.yaml\" of ConfigMap r") && !message.contains("hunter2"),
            "{message}"
        );
    }
}
