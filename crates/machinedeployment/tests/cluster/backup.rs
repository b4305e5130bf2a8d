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
    restore_all("restore", true);
}

#[test]
fn restored_under_a_running_cluster_each_object_waits_for_its_children() {
    restore_all("restore-unpaused", false);
}

fn restore_all(namespace: &str, is_paused: bool) {
    let mut lab = Lab::new(namespace);
    let backup = back_up_and_lose(&mut lab);
    let machines = lab.watch(MACHINE);
    for (kind, objects) in ORDER.into_iter().zip(&backup) {
        restore(&lab, kind, objects);
        if kind == CLUSTER {
            pause(&lab, is_paused);
        } else if !is_paused && [DEPLOYMENT, SET].contains(&kind) {
            lab.await_reason(kind, name(&objects[0]), "Stalled", "AwaitingRestore");
        }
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
fn a_restored_set_makes_its_machines_again_when_told_to() {
    let mut lab = Lab::new("restore-in-part");
    let backup = back_up_and_lose(&mut lab);
    restore(&lab, CLUSTER, &backup[0]);
    pause(&lab, false);
    restore(&lab, SET, &backup[2]);
    let set = name(&backup[2][0]);
    lab.await_reason(SET, set, "Stalled", "AwaitingRestore");
    assert_eq!(lab.list(HOST).len(), 0);
    let annotations = json!({ "trimtab.dev/awaits-restore": null });
    lab.patch(
        SET,
        set,
        json!({ "metadata": { "annotations": annotations } }),
    );
    eventually(|| lab.list(HOST).len(), 2);
}
