//! The charts inside a parent chart, and the values that a parent needs.

use super::*;

/// Renders a parent that has each chart under its short name.
fn render_parent(values: &Value) -> Vec<Value> {
    let parent = scratch_dir();
    fs::create_dir(parent.join("charts")).unwrap();
    let dependencies = CONTROLLERS.map(|chart| {
        let source = tools::workspace().join("charts").join(chart);
        std::os::unix::fs::symlink(source, parent.join("charts").join(chart)).unwrap();
        json!({ "name": format!("trimtab-{chart}"), "alias": chart, "version": "*" })
    });
    let chart = json!({ "apiVersion": "v2", "name": "platform", "version": "1.0.0", "dependencies": dependencies });
    fs::write(parent.join("Chart.yaml"), chart.to_string()).unwrap();
    parse(&helm(None, &["template", "r", parent.to_str().unwrap()], values).succeeded())
}

fn containers(objects: &[Value]) -> Vec<&Value> {
    let firsts = objects
        .iter()
        .map(|it| &it["spec"]["template"]["spec"]["containers"][0]);
    firsts.filter(|container| !container.is_null()).collect()
}

#[test]
fn each_subchart_keeps_its_own_arguments_and_can_be_turned_off() {
    let objects = render_parent(&json!({
        "global": { "team": "platform" },
        "machinedeployment": { "enabled": false, "crds": { "install": true } },
    }));
    assert!(!json!(objects).to_string().contains("machinedeployment"));
    let nested = containers(&objects);
    assert_eq!(nested.len(), 3);
    for chart in &CONTROLLERS[..3] {
        let alone = parse(&template(chart, &Value::Null).succeeded());
        assert!(nested.contains(&containers(&alone)[0]), "{chart}");
    }
}

#[test]
fn every_object_takes_the_given_name_and_labels() {
    let values = json!({ "fullnameOverride": "mine", "commonLabels": { "team": "1" }, "flowSchema": { "enabled": true } });
    for chart in CONTROLLERS {
        for object in parse(&template(chart, &values).succeeded()) {
            assert!(name(&object).starts_with("mine"), "{object}");
            assert_eq!(object["metadata"]["labels"]["team"], "1", "{object}");
        }
    }
}

#[test]
fn a_security_context_can_gain_and_lose_fields() {
    let values = json!({
        "podSecurityContext": { "runAsUser": 1234, "seccompProfile": null },
        "securityContext": { "readOnlyRootFilesystem": false },
    });
    let objects = parse(&template("endpoints", &values).succeeded());
    assert_eq!(
        of_kind(&objects, "Deployment")["spec"]["template"]["spec"]["securityContext"],
        json!({ "runAsNonRoot": true, "runAsUser": 1234 })
    );
    assert_eq!(
        containers(&objects)[0]["securityContext"]["readOnlyRootFilesystem"],
        false
    );
}

/// `helm upgrade --reuse-values` gives a chart none of the values that the installed one lacked.
#[test]
fn values_that_the_first_release_lacked_can_be_absent() {
    let absent = json!({
        "enabled": null, "fullnameOverride": null, "commonLabels": null, "podSecurityContext": null,
        "securityContext": null, "flowSchema": null, "rbac": { "user": null },
    });
    for chart in CONTROLLERS {
        assert_eq!(
            template(chart, &absent).succeeded(),
            template(chart, &Value::Null).succeeded()
        );
    }
}
