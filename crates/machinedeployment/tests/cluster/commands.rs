//! Stalled rollouts, `status`, `rollout` and `plan`.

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
                .count_if_any("trimtab_machinedeployment_rollout_blocked", &[])
        ),
        (good, None)
    );
    lab.switch_to("broken");
    assert!(
        lab.await_reason(DEPLOYMENT, "md", "Stalled", "ProgressDeadlineExceeded")
            .contains("rolled back once")
    );
}

#[test]
fn status_lists_each_rollout_and_what_is_stalled() {
    let lab = Lab::new("overview");
    lab.deploy(1, json!({}));
    lab.switch_to("lost");
    lab.await_reason(DEPLOYMENT, "md", "Stalled", "TemplateNotFound");
    let report: Value =
        serde_json::from_str(&lab.command(&["status", "-o", "json"]).succeeded()).unwrap();
    assert_eq!(report["deployments"][0]["name"], "md");
    let stalled = &report["stalled"][0];
    assert_eq!(
        [&stalled["kind"], &stalled["name"], &stalled["reason"]],
        ["MachineDeployment", "md", "TemplateNotFound"]
    );
    let everywhere = lab.command(&["status", "-A"]).succeeded();
    assert!(
        everywhere.contains("MachineDeployment overview/md"),
        "{everywhere}"
    );
}

#[test]
fn each_command_prints_one_document_when_asked_for_json() {
    let lab = Lab::new("documents");
    lab.deploy(2, json!({}));
    let path = scratch_dir().join("manifest");
    std::fs::write(&path, upgrade().to_string()).unwrap();
    for args in [
        &["rollout", "status", "md"][..],
        &["rollout", "history", "md"],
        &["rollout", "pause", "md"],
        &["rollout", "resume", "md"],
        &["plan", "-f", path.to_str().unwrap()],
        &["check"],
    ] {
        let output = lab.command(&[args, &["-o", "json"]].concat());
        let document = serde_json::from_str::<Value>(&output.stdout);
        assert!(output.code < 2 && document.is_ok(), "{args:?}: {output:?}");
    }
}

#[test]
fn undo_needs_an_earlier_revision() {
    let lab = Lab::new("first-revision");
    lab.deploy(1, json!({}));
    lab.command(&["rollout", "undo", "md"])
        .refused("no earlier revision");
}

#[test]
fn undo_returns_to_a_revision_whose_set_has_gone() {
    let lab = Lab::new("history");
    lab.deploy(1, json!({}));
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
}

#[test]
fn undo_refuses_a_revision_whose_template_has_gone() {
    let lab = Lab::new("lost-template");
    lab.deploy(1, json!({}));
    lab.switch_to("large");
    lab.await_rollout();
    lab.delete(HOST_TEMPLATE, "small");
    lab.command(&["rollout", "undo", "md", "--to-revision=1"])
        .refused("SimMachineTemplate small no longer exists");
}

#[test]
fn a_deployment_that_does_not_exist_is_named() {
    let lab = Lab::new("nothing");
    lab.command(&["rollout", "status", "nothing"])
        .refused(r#"no MachineDeployment "nothing""#);
}

/// The deployment `md` as a manifest, with `patch` merged into it.
fn manifest(patch: Value) -> Value {
    let typed = json!({ "apiVersion": DEPLOYMENT.api_version, "kind": DEPLOYMENT.name });
    merged(merged(deployment("md", 2), typed), patch)
}

fn upgrade() -> Value {
    manifest(machine_spec(
        &json!({ "version": "v1.34.0", "minReadySeconds": 5 }),
    ))
}

fn plan(lab: &Lab, content: impl AsRef<[u8]>) -> Output {
    let path = scratch_dir().join("manifest");
    std::fs::write(&path, content).unwrap();
    lab.command(&["plan", "-f", path.to_str().unwrap()])
}

#[test]
fn plan_shows_the_cause_and_each_step_and_writes_nothing() {
    let lab = Lab::new("plan");
    lab.deploy(2, json!({}));
    let shown = plan(&lab, upgrade().to_string()).succeeded();
    insta::assert_snapshot!(shown);
    SHARED.assert_no_request("person", |it| it.is_write() && it.namespace == "plan");
}

#[test]
fn plan_reads_a_manifest_however_it_was_saved() {
    let lab = Lab::new("plan-forms");
    let manifest = upgrade();
    let shown = plan(&lab, manifest.to_string()).succeeded();
    let documents = format!(
        "\u{feff}# pools\r\n---\r\napiVersion: v1\r\nkind: ConfigMap\r\n---\r\n{manifest:#}\r\n---\r\n"
    );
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
        assert_eq!(plan(&lab, same).succeeded(), shown);
    }
    let in_no_namespace = merged(manifest, json!({ "metadata": { "namespace": "" } }));
    assert_eq!(plan(&lab, in_no_namespace.to_string()).succeeded(), shown);
}

#[test]
fn plan_says_when_nothing_is_replaced() {
    let lab = Lab::new("plan-same");
    lab.deploy(2, json!({}));
    assert!(
        plan(&lab, manifest(json!({})).to_string())
            .succeeded()
            .contains("No machine is replaced.")
    );
}

#[test]
fn plan_names_what_is_wrong_with_a_manifest() {
    let lab = Lab::new("plan-wrong");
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
        plan(&lab, manifest(misspelt).to_string()).refused(&format!("unknown field {path}"));
    }
    plan(&lab, manifest(bounds(0, 0)).to_string()).refused("cannot both be 0");
    plan(&lab, "kind: [").refused("manifest");
    plan(&lab, "").refused("no MachineDeployment");
}
