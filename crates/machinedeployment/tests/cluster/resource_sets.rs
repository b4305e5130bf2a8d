//! `ClusterResourceSets`. The workload cluster is the same API server.

use trimtab_lab::proxy::{Fault, Gate, Meddler};

use super::*;

fn selected(name: &str) -> Lab {
    let lab = Lab::whole(name);
    lab.patch(
        CLUSTER,
        "c",
        json!({ "metadata": { "labels": { "network": "lab" } } }),
    );
    lab
}

fn setting(lab: &Lab, set: &str) -> Value {
    lab.get(CONFIG_MAP, &format!("{set}-settings"))["data"]["value"].take()
}

#[test]
fn a_change_is_applied_under_reconcile_and_not_under_apply_once() {
    let lab = selected("strategies");
    for (set, strategy) in [("once", "ApplyOnce"), ("always", "Reconcile")] {
        lab.create(RESOURCE_SET, resource_set(set, strategy));
        lab.await_reason(RESOURCE_SET, set, "ResourcesApplied", "ResourceNotFound");
        lab.create(CONFIG_MAP, manifests(set, lab.namespace(), "first"));
        lab.await_reason(RESOURCE_SET, set, "ResourcesApplied", "Applied");
        assert_eq!(setting(&lab, set), "first");
        lab.patch(CONFIG_MAP, set, manifests(set, lab.namespace(), "second"));
    }
    eventually(|| setting(&lab, "always"), "second");
    lab.assert_settled();
    assert_eq!(setting(&lab, "once"), "first");
    assert_eq!(
        owner_kinds(&lab.get(CONFIG_MAP, "once")),
        ["ClusterResourceSet"]
    );

    lab.delete(RESOURCE_SET, "once");
    eventually(|| lab.names(RESOURCE_SET), ["always"]);
    assert_eq!(items(&lab.get(BINDING, "c")["spec"]["bindings"]).count(), 1);
    lab.delete(CLUSTER, "c");
    eventually(|| lab.list(BINDING).len(), 0);
    assert_eq!(setting(&lab, "once"), "first");
}

#[test]
fn an_object_that_is_refused_is_named_stops_no_other_and_is_tried_again() {
    let lab = selected("refused");
    let mut both = manifests("set", lab.namespace(), "good");
    both["data"]["early.yaml"] =
        manifests("early", "refused-later", "late")["data"]["settings.yaml"].take();
    lab.create(CONFIG_MAP, both);
    lab.create(RESOURCE_SET, resource_set("set", "ApplyOnce"));
    let message = || {
        text(&condition(&lab.get(RESOURCE_SET, "set"), "ResourcesApplied")["message"]).to_owned()
    };
    wait_until("the cause", || {
        message().contains("ConfigMap early-settings: namespaces \"refused-later\" not found")
    });
    assert_eq!(setting(&lab, "set"), "good");
    SHARED.new_namespace("refused-later");
    lab.await_reason(RESOURCE_SET, "set", "ResourcesApplied", "Applied");
}

#[test]
fn a_cluster_that_does_not_answer_holds_up_no_other() {
    let lab = selected("stuck");
    let gate = Gate::default();
    gate.shut(true);
    let held = gate.clone();
    let meddler = Meddler::start(&SHARED, move |method, _| {
        if method == "POST" {
            Fault::HoldRequest(held.clone())
        } else {
            Fault::None
        }
    });
    lab.reach_workload_at(&meddler.url);
    create_bare_cluster(&SHARED, &lab, "other");
    lab.patch(
        CLUSTER,
        "other",
        json!({ "metadata": { "labels": { "network": "lab" } } }),
    );
    lab.await_reason(CLUSTER, "other", "RemoteConnectionProbe", "ProbeSucceeded");
    lab.create(CONFIG_MAP, manifests("set", lab.namespace(), "sent"));
    lab.create(RESOURCE_SET, resource_set("set", "ApplyOnce"));
    let applied = |cluster| {
        lab.get(BINDING, cluster)
            .pointer("/spec/bindings/0/resources/0/applied")
            == Some(&json!(true))
    };
    wait_until("the other cluster's resources", || applied("other"));
    assert!(!applied("c"));
    gate.shut(false);
    lab.await_reason(RESOURCE_SET, "set", "ResourcesApplied", "Applied");
}
