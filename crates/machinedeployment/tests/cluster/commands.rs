//! Stalled rollouts, `rollout` and `plan`.

use super::*;

#[test]
fn a_stalled_rollout_names_its_blocker_and_is_rolled_back_once() {
    let lab = Lab::new("stall");
    lab.deploy(2, json!({}));
    let good = lab.names(MACHINE);
    lab.annotate(
        DEPLOYMENT,
        "md",
        "trimtab.dev/progress-deadline",
        Some("2s"),
    );
    lab.switch_to("broken");
    let status = lab.command(&["rollout", "status", "md"]);
    let blocker = lab
        .names(MACHINE)
        .into_iter()
        .find(|machine| !good.contains(machine))
        .unwrap();
    assert!(
        status.code == 1
            && status.stdout.contains(&format!(
                "no progress for 2s: waiting for Machine {blocker}"
            )),
        "{status:?}"
    );
    assert!(
        lab.wait_for_event("md", "ProgressDeadlineExceeded")
            .contains(&blocker)
    );
    assert_eq!(
        lab.trimtab
            .count("trimtab_machinedeployment_rollout_blocked", &[&blocker]),
        1
    );

    lab.annotate(DEPLOYMENT, "md", "trimtab.dev/auto-rollback", Some("true"));
    assert_eq!(
        lab.wait_for_event("md", "RolledBack"),
        "returning to revision 1"
    );
    lab.await_rollout();
    assert_eq!(
        (
            lab.names(MACHINE),
            lab.trimtab
                .count("trimtab_machinedeployment_rollout_blocked", &[])
        ),
        (good, 0)
    );
    lab.switch_to("broken");
    assert!(
        lab.await_reason(DEPLOYMENT, "md", "Stalled", "ProgressDeadlineExceeded")
            .contains("rolled back once")
    );
}

#[test]
fn history_outlives_the_sets_and_undo_checks_the_templates() {
    let lab = Lab::new("history");
    lab.deploy(1, json!({}));
    lab.command(&["rollout", "undo", "md"])
        .refused("no earlier revision");
    lab.switch_to("large");
    assert!(
        lab.command(&["rollout", "status", "md"])
            .succeeded()
            .contains("done: 1 of 1")
    );
    let rows = || {
        lab.command(&["rollout", "history", "md"])
            .succeeded()
            .lines()
            .skip(1)
            .map(|it| it.split_whitespace().collect::<Vec<_>>().join(" "))
            .collect::<Vec<_>>()
    };
    eventually(
        rows,
        [
            "1 v1.33.0 small join completed",
            "2 (present) v1.33.0 large join completed",
        ],
    );
    lab.await_rollout();
    lab.command(&["rollout", "undo", "machinedeployment/md"])
        .succeeded();
    eventually(|| lab.sizes(), ["small"]);
    eventually(
        rows,
        [
            "2 v1.33.0 large join completed",
            "3 (present) v1.33.0 small join completed",
        ],
    );
    lab.delete(HOST_TEMPLATE, "large");
    lab.command(&["rollout", "undo", "md", "--to-revision=2"])
        .refused("SimMachineTemplate large no longer exists");
    lab.command(&["rollout", "status", "nothing"])
        .refused(r#"no MachineDeployment "nothing""#);
}

#[test]
fn plan_shows_the_cause_and_each_step_and_writes_nothing() {
    let lab = Lab::new("plan");
    lab.deploy(2, json!({}));
    let typed = merged(
        deployment("md", 2),
        json!({ "apiVersion": DEPLOYMENT.api_version, "kind": DEPLOYMENT.name }),
    );
    let manifest = merged(
        typed.clone(),
        machine_spec(&json!({ "version": "v1.34.0", "minReadySeconds": 5 })),
    );
    let plan = |content: Vec<u8>| {
        let path = scratch_dir().join("manifest");
        std::fs::write(&path, content).unwrap();
        lab.command(&["plan", "-f", path.to_str().unwrap()])
    };
    let shown = plan(manifest.to_string().into()).succeeded();
    insta::assert_snapshot!(shown);
    let documents =
        format!("\u{feff}# pools\r\n---\r\nkind: ConfigMap\r\n---\r\n{manifest:#}\r\n---\r\n");
    let wide = documents
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for same in [
        documents.into_bytes(),
        wide,
        json!({ "kind": "List", "items": [manifest] })
            .to_string()
            .into(),
    ] {
        assert_eq!(plan(same).succeeded(), shown);
    }
    assert!(
        plan(typed.to_string().into())
            .succeeded()
            .contains("No machine is replaced.")
    );
    let in_no_namespace = merged(manifest.clone(), json!({ "metadata": { "namespace": "" } }));
    assert_eq!(plan(in_no_namespace.to_string().into()).succeeded(), shown);
    for (misspelt, path) in [
        (
            machine_spec(&json!({ "verison": "v1.34.0" })),
            "spec.template.spec.verison",
        ),
        (json!({ "spec": { "Replicas": 3 } }), "spec.Replicas"),
        (
            json!({ "metadata": { "namesapce": "other" } }),
            "metadata.namesapce",
        ),
    ] {
        plan(merged(typed.clone(), misspelt).to_string().into())
            .refused(&format!("unknown field {path}"));
    }
    plan(merged(typed, bounds(0, 0)).to_string().into()).refused("cannot both be 0");
    plan(b"kind: [".into()).refused("manifest");
    plan(Vec::new()).refused("no MachineDeployment");
    assert!(
        SHARED
            .writes("person")
            .iter()
            .all(|write| write.namespace != "plan")
    );
}
