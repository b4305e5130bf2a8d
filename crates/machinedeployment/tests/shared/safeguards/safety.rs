//! The brake on repair, and protection from deletion.

use trimtab_lab::{kinds::*, *};

use super::fleet::*;

const ALLOW: &str = "trimtab.dev/allow-deletion";

fn is_due(fleet: &Fleet, machine: &Value) -> bool {
    condition(&fleet.ns.get(MACHINE, name(machine)), "OwnerRemediated")["status"] == "False"
}

fn survivors(fleet: &Fleet, machines: &[Value]) -> usize {
    let is_living = |it: &&Value| {
        let stored = fleet.ns.get(MACHINE, name(it));
        stored.is_object() && stored["metadata"]["deletionTimestamp"].is_null()
    };
    machines.iter().filter(is_living).count()
}

pub fn brake_on_repair(fleet: &Fleet) {
    fleet.ns.patch(CLUSTER, "c", tiered("brake"));
    let tier = fleet.guard_clusters(
        "brake",
        json!({ "repair": { "maxConcurrent": 1, "stopAbovePercent": 10 } }),
    );
    tier.deploy("ward", 5, json!({}));
    let machines = fleet.children(MACHINE, "ward");
    // That is more than a tenth, but a single one.
    fleet.see_healed("ward", &machines[0], &["small 5/5"]);

    let sick = &machines[1..];
    fleet.safeguards.kill();
    sick.iter().for_each(|it| fleet.make_sick("ward", it));
    wait_until("the health check", || {
        sick.iter().all(|it| is_due(fleet, it))
    });
    let refusal = fleet.refusal_to_delete(&fleet.ns.path(MACHINE, name(&sick[0])));
    assert_has(
        &refusal,
        &["Trimtab holds the repair", "delete-machine=yes"],
    );
    fleet.safeguards.start();
    assert_has(
        &tier.await_trouble("RepairHeld", "TooManyUnhealthy"),
        &["more than 10%"],
    );
    eventually(
        || fleet.safeguards.count("policy_repairs", &["brake", "held"]),
        4,
    );
    assert_eq!(survivors(fleet, sick), 4);

    // Somebody overrules it for one, and then lifts the share.
    fleet.ns.patch(
        MACHINE,
        name(&sick[0]),
        annotated("cluster.x-k8s.io/delete-machine", "yes"),
    );
    eventually(|| fleet.sets("ward"), ["small 2/5"]);
    let events = fleet.ns.watch(MACHINE);
    tier.edit(json!({ "repair": { "stopAbovePercent": null } }));
    fleet.await_sets("ward", "small 5/5");
    assert_eq!(survivors(fleet, sick), 0);
    let mut with_node = std::collections::BTreeSet::new();
    let mut least = None;
    for seen in events.drain() {
        let machine = &seen.object;
        if machine["metadata"]["labels"]["cluster.x-k8s.io/deployment-name"] != "ward" {
            continue;
        }
        if machine["metadata"]["deletionTimestamp"].is_string() {
            with_node.remove(name(machine));
            least = Some(with_node.len().min(least.unwrap_or(usize::MAX)));
        } else if machine["status"]["nodeRef"].is_object() {
            with_node.insert(name(machine).to_owned());
        }
    }
    assert_eq!(least, Some(4), "more than one was under repair");
    eventually(|| tier.policy()["status"]["repairing"].take(), 0);
    tier.edit(json!({ "repair": null }));
}

/// Leaves the Cluster `c` protected, with the safeguards dead.
pub fn protected_cluster(fleet: &Fleet) {
    let ns = fleet.ns;
    ns.patch(CLUSTER, "c", tiered("protect"));
    let tier = fleet.guard_clusters("protect", json!({ "protect": true }));
    tier.deploy("kept", 1, json!({}));
    tier.deploy("spare", 1, json!({}));
    wait_until("the policy's groups", || {
        items(&tier.policy()["status"]["protectedGroups"]).count() > 1
    });
    // Neither a mistyped label nor Trimtab's death lifts it.
    ns.patch(CLUSTER, "c", tiered("protetc"));
    fleet.await_cluster("c", "PolicyMissing");
    fleet.safeguards.kill();
    let crd = |kind: Kind| {
        let (group, _) = kind.api_version.split_once('/').unwrap();
        fleet.cluster.path(CRD, &format!("{}.{group}", kind.plural))
    };
    for path in [
        ns.path(CLUSTER, "c"),
        ns.path(DEPLOYMENT, "kept"),
        fleet.cluster.path(NAMESPACE, ns.namespace()),
        fleet.cluster.path(ROLLOUT_POLICY, "protect"),
        crd(CLUSTER),
        crd(MACHINE),
        crd(fleet.template_kind),
        crd(ROLLOUT_POLICY),
    ] {
        wait_until(&path, || {
            fleet.refusal_to_delete(&path).contains("Trimtab protects")
        });
        assert_has(&fleet.refusal_to_delete(&path), &[ALLOW]);
    }
    assert_eq!(
        fleet.refusal_to_delete(&fleet.cluster.path(NAMESPACE, "kube-node-lease")),
        ""
    );
    let unlabel = json!({ "metadata": { "labels": { "trimtab.dev/protected": null } } });
    assert_has(
        &ns.try_patch(CLUSTER, "c", unlabel).unwrap_err().message,
        &["rollout release"],
    );

    fleet.patch("spare", annotated(ALLOW, " True"));
    ns.delete(DEPLOYMENT, "spare");
    eventually(|| fleet.children(MACHINE, "spare").len(), 0);
}

/// Ends what [`protected_cluster`] has begun.
pub fn deletion_runs_to_its_end(fleet: &Fleet) {
    let ns = fleet.ns;
    ns.patch(CLUSTER, "c", annotated(ALLOW, "true"));
    let namespace = fleet.cluster.path(NAMESPACE, ns.namespace());
    eventually(|| fleet.refusal_to_delete(&namespace), "");
    ns.delete(CLUSTER, "c");
    let has_gone = || match (ns.get(CLUSTER, "c"), ns.list(MACHINE).len()) {
        (Value::Null, 0) => Ok(()),
        (cluster, _) => Err(condition(&cluster, "Deleting").clone()),
    };
    assert_eq!(poll_for(DEADLINE * 4, has_gone), Ok(()));
    fleet
        .cluster
        .patch(ROLLOUT_POLICY, "protect", annotated(ALLOW, "true"));
    fleet.cluster.delete(ROLLOUT_POLICY, "protect");
}

pub fn protected_deployment(fleet: &Fleet) {
    let ns = fleet.ns;
    let tier = fleet.guard("precious", json!({ "protect": true }));
    tier.deploy("precious", 1, json!({}));
    let paths = [
        ns.path(DEPLOYMENT, "precious"),
        ns.path(CLUSTER, "c"),
        fleet.cluster.path(NAMESPACE, ns.namespace()),
    ];
    for path in &paths {
        wait_until(path, || {
            fleet
                .refusal_to_delete(path)
                .contains("protects the MachineDeployment precious")
        });
    }
    fleet.patch("precious", annotated(ALLOW, "true"));
    for path in &paths {
        eventually(|| fleet.refusal_to_delete(path), "");
    }
    ns.delete(DEPLOYMENT, "precious");
    eventually(
        || tier.policy()["status"]["protectedGroups"].take(),
        Value::Null,
    );
    eventually(
        || fleet.refusal_to_delete(&fleet.cluster.path(ROLLOUT_POLICY, "precious")),
        "",
    );
    tier.delete();
}
