//! `MachineHealthChecks`.

use super::*;

fn with_remediation(remediation: &Value) -> Value {
    merged(
        health_check("check", "c", "md"),
        json!({ "spec": { "remediation": remediation } }),
    )
}

#[test]
fn an_unready_nodes_machine_is_replaced_only_within_the_limit() {
    let lab = Lab::whole("healing");
    lab.deploy(3, json!({}));
    let machines = lab.names(MACHINE);
    for machine in &machines[..2] {
        report_ready(&SHARED, &lab.node_of(machine), "False");
        lab.await_reason(MACHINE, machine, "NodeReady", "NodeNotReady");
    }
    lab.create(
        HEALTH_CHECK,
        with_remediation(&json!({ "triggerIf": { "unhealthyLessThanOrEqualTo": "40%" } })),
    );
    lab.await_reason(
        HEALTH_CHECK,
        "check",
        "RemediationAllowed",
        "TooManyUnhealthy",
    );
    lab.await_reason(
        MACHINE,
        &machines[0],
        "HealthCheckSucceeded",
        "UnhealthyNode",
    );
    lab.wait_for_event("check", "RemediationRestricted");
    lab.assert_settled();
    assert_eq!(lab.names(MACHINE), machines);

    report_ready(&SHARED, &lab.node_of(&machines[1]), "True");
    eventually(|| lab.get(MACHINE, &machines[0]), Value::Null);
    eventually(
        || lab.get(HEALTH_CHECK, "check")["status"]["currentHealthy"].take(),
        3,
    );
    assert!(
        machines[1..]
            .iter()
            .all(|it| lab.names(MACHINE).contains(it))
    );
}

#[test]
fn an_external_request_exists_while_its_machine_is_unhealthy() {
    let lab = Lab::whole("external");
    let [request, request_template] = [
        ("SimReboot", "simreboots"),
        ("SimRebootTemplate", "simreboottemplates"),
    ]
    .map(|(name, plural)| Kind {
        name,
        plural,
        ..HOST
    });
    for kind in [request, request_template] {
        SHARED.create(CRD, crd(kind));
    }
    lab.deploy(1, json!({}));
    let machine = lab.names(MACHINE).remove(0);
    let reference = json!({ "apiVersion": request_template.api_version, "kind": request_template.name, "name": "reboot" });
    lab.create(
        HEALTH_CHECK,
        with_remediation(&json!({ "templateRef": reference })),
    );
    report_ready(&SHARED, &lab.node_of(&machine), "False");
    assert_eq!(
        lab.await_reason(HEALTH_CHECK, "check", "Stalled", "RemediationFailed"),
        "SimRebootTemplate reboot does not exist"
    );

    lab.create(
        request_template,
        template("reboot", &json!({ "hard": true })),
    );
    eventually(|| lab.get(request, &machine)["spec"]["hard"].take(), true);
    assert_eq!(owner_kinds(&lab.get(request, &machine)), ["Machine"]);
    report_ready(&SHARED, &lab.node_of(&machine), "True");
    eventually(|| lab.list(request).len(), 0);
    lab.await_reason(MACHINE, &machine, "Available", "Available");
}
