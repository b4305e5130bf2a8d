//! Restoring objects one by one, as `docs/backup/machinedeployment.md` describes, with Trimtab running.

use super::*;

/// The manual's order. The Secrets and the templates, which come second, are not lost here.
const ORDER: [Kind; 6] = [CLUSTER, DEPLOYMENT, SET, MACHINE, CONFIG, HOST];

fn pause(lab: &Lab, paused: bool) {
    lab.patch(CLUSTER, "c", json!({ "spec": { "paused": paused } }));
}

/// Backs a deployment up and loses it. Its Nodes stay, as those of another cluster would.
fn back_up_and_lose(lab: &mut Lab) -> Vec<Vec<Value>> {
    lab.deploy(2, json!({}));
    pause(lab, true);
    lab.await_reason(DEPLOYMENT, "md", "Paused", "Paused");
    lab.trimtab.kill();
    let backup = ORDER.map(|kind| lab.list(kind)).to_vec();
    for kind in ORDER.into_iter().chain([REVISION]) {
        for name in lab.names(kind) {
            lab.patch(kind, &name, json!({ "metadata": { "finalizers": null } }));
            lab.delete(kind, &name);
        }
    }
    lab.trimtab = spawn(&SHARED, lab.namespace(), &[]);
    lab.trimtab.wait_ready();
    backup
}

fn restore(lab: &Lab, kind: Kind, objects: &[Value]) {
    let stripped = json!({ "metadata": { "uid": null, "resourceVersion": null, "ownerReferences": null, "managedFields": null }, "status": null });
    for object in objects {
        lab.create(kind, merged(object.clone(), stripped.clone()));
    }
    // So that Trimtab has its chance to do harm before the next kind arrives. It has no queue of Clusters.
    if kind != CLUSTER {
        lab.trimtab.wait_idle();
    }
}

#[test]
fn restored_under_a_paused_cluster_no_machine_is_made_or_lost() {
    let mut lab = Lab::new("restore");
    let backup = back_up_and_lose(&mut lab);
    let machines = lab.watch(MACHINE);
    for (kind, objects) in ORDER.into_iter().zip(&backup) {
        restore(&lab, kind, objects);
    }
    pause(&lab, false);
    lab.await_rollout();
    lab.assert_settled();

    for (kind, objects) in ORDER.into_iter().zip(&backup) {
        assert_eq!(
            lab.names(kind),
            objects.iter().map(name).collect::<Vec<_>>()
        );
    }
    let known = lab.names(MACHINE);
    assert!(
        machines
            .drain()
            .all(|seen| known.iter().any(|it| it == name(&seen.object))
                && !is_deleting(&seen.object))
    );
    assert!(
        lab.list(MACHINE)
            .iter()
            .all(|it| owner_kinds(it) == ["MachineSet"])
    );
    assert!(
        lab.list(HOST)
            .iter()
            .all(|it| owner_kinds(it) == ["Machine"])
    );
}

#[test]
fn restored_under_a_running_cluster_a_set_makes_its_machines_again() {
    let mut lab = Lab::new("restore-unpaused");
    let backup = back_up_and_lose(&mut lab);
    restore(&lab, CLUSTER, &backup[0]);
    pause(&lab, false);
    restore(&lab, SET, &backup[2]);
    // No Machine has been restored yet.
    eventually(|| lab.list(HOST).len(), 2);
}
