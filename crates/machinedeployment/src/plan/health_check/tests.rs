use serde_json::{Value, json};
use trimtab_lab::{merged, provider};

use super::{planner::SUCCEEDED, *};
use crate::{
    model::{MachineHealthCheck, Node, conditions::Reason, names},
    plan::{
        Problem,
        connection::Connection,
        scope::Scope,
        summary,
        tests::{machine, parse},
    },
};

const NOW: &str = "2020-01-01T01:00:00Z";

fn condition(kind: &str, status: &str, minute: u32) -> Value {
    json!({ "type": kind, "status": status, "reason": "R", "message": "", "lastTransitionTime": format!("2020-01-01T00:{minute:02}:00Z") })
}

/// One Machine, made an hour ago, with a ready Node and a check of it.
struct Case {
    check: Value,
    cluster: Value,
    machine: Value,
    node: Option<Value>,
    connection: Connection,
    other_check: Option<Value>,
}

impl Default for Case {
    fn default() -> Self {
        Self {
            check: json!({}),
            cluster: json!({}),
            machine: json!({}),
            node: Some(condition("Ready", "True", 0)),
            connection: Connection::Up,
            other_check: None,
        }
    }
}

impl Case {
    fn unready_since(minute: u32) -> Self {
        Self {
            node: Some(condition("Ready", "False", minute)),
            ..Self::default()
        }
    }

    fn nodeless() -> Self {
        Self {
            node: None,
            machine: json!({ "status": { "nodeRef": null } }),
            ..Self::default()
        }
    }

    fn plan(self) -> Plan {
        let check = parse(merged(
            provider::health_check("check", "c", "md"),
            self.check,
        ));
        let other: Option<MachineHealthCheck> = self.other_check.map(parse);
        let labels = json!({ "metadata": { "labels": { names::DEPLOYMENT_NAME: "md" } } });
        let mut patch = self.machine;
        patch["metadata"] = merged(
            labels["metadata"].clone(),
            Some(patch["metadata"].take())
                .filter(Value::is_object)
                .unwrap_or(json!({})),
        );
        let node: Option<Node> = self
            .node
            .map(|it| parse(json!({ "status": { "conditions": [it] } })));
        plan(&View {
            check: &check,
            cluster: &parse(merged(
                json!({ "metadata": { "name": "c" }, "spec": {} }),
                self.cluster,
            )),
            machines: vec![Target {
                machine: &machine("m", 2020, patch),
                node: node.as_ref(),
            }],
            checks: other.iter().chain([&check]).collect(),
            connection: &self.connection,
            scope: &Scope::default(),
            now: NOW.parse().unwrap(),
        })
    }

    /// The reason that the Machine is marked with.
    fn verdict(self) -> Option<String> {
        Some(
            self.plan()
                .updates
                .first()?
                .new
                .condition(SUCCEEDED)?
                .reason
                .clone(),
        )
    }
}

fn annotated(key: &str) -> Value {
    json!({ "metadata": { "annotations": { key: "" } } })
}

#[test]
fn each_machines_verdict() {
    let checks = |checks: Value| json!({ "spec": { "checks": checks } });
    let initialized = |status, minute| json!({ "status": { "conditions": [condition("ControlPlaneInitialized", status, minute)] } });
    let down = Connection::Down(Problem::new(Reason::ConnectionDown, "no answer"));
    let gate = checks(
        json!({ "unhealthyMachineConditions": [{ "type": "Gate", "status": "False", "timeoutSeconds": 60 }] }),
    );
    let gated = json!({ "status": { "conditions": [condition("Gate", "False", 0)] } });
    for (name, case, expected) in [
        ("ready", Case::default(), Some(SUCCEEDED.as_str())),
        (
            "unready for long",
            Case::unready_since(58),
            Some("UnhealthyNode"),
        ),
        (
            "unready for just the timeout",
            Case::unready_since(59),
            None,
        ),
        (
            "a Machine's condition",
            Case {
                check: gate,
                machine: gated,
                ..Case::default()
            },
            Some("UnhealthyMachine"),
        ),
        (
            "Node deleted",
            Case {
                node: None,
                ..Case::default()
            },
            Some("NodeDeleted"),
        ),
        (
            "Node not visible",
            Case {
                node: None,
                connection: down,
                ..Case::default()
            },
            None,
        ),
        ("no Node yet", Case::nodeless(), Some("NodeStartupTimeout")),
        (
            "no start-up limit",
            Case {
                check: checks(json!({ "nodeStartupTimeoutSeconds": 0 })),
                ..Case::nodeless()
            },
            None,
        ),
        (
            "control plane only just up",
            Case {
                cluster: initialized("True", 55),
                ..Case::nodeless()
            },
            None,
        ),
        (
            "control plane not up",
            Case {
                cluster: initialized("False", 0),
                ..Case::nodeless()
            },
            None,
        ),
    ] {
        assert_eq!(case.verdict().as_deref(), expected, "{name}");
    }
}

#[test]
fn annotations_overrule_the_checks() {
    for (name, case, expected) in [
        (
            "asked for",
            Case {
                machine: annotated(names::REMEDIATE_MACHINE),
                ..Case::default()
            },
            Some("HasRemediateAnnotation"),
        ),
        (
            "skipped",
            Case {
                machine: annotated(names::SKIP_REMEDIATION),
                ..Case::unready_since(0)
            },
            None,
        ),
        (
            "Machine paused",
            Case {
                machine: annotated(names::PAUSED),
                ..Case::unready_since(0)
            },
            None,
        ),
        (
            "check paused",
            Case {
                check: annotated(names::PAUSED),
                ..Case::unready_since(0)
            },
            None,
        ),
    ] {
        assert_eq!(case.verdict().as_deref(), expected, "{name}");
    }
}

#[test]
fn a_suspect_is_looked_at_again_when_its_time_is_up() {
    let plan = Case { cluster: json!({ "status": { "conditions": [condition("ControlPlaneInitialized", "True", 55)] } }), ..Case::nodeless() }.plan();
    assert_eq!(plan.requeue_after.map(|left| left.as_secs()), Some(300));
}

#[test]
fn outside_its_limits_a_check_marks_but_asks_for_no_remediation() {
    for (trigger, is_asked) in [
        (json!({}), true),
        (json!({ "unhealthyLessThanOrEqualTo": 1 }), true),
        (json!({ "unhealthyLessThanOrEqualTo": "99%" }), false),
        (json!({ "unhealthyInRange": "[2-5]" }), false),
        (
            json!({ "unhealthyInRange": "[1-1]", "unhealthyLessThanOrEqualTo": 0 }),
            true,
        ),
    ] {
        let plan = Case {
            check: json!({ "spec": { "remediation": { "triggerIf": trigger } } }),
            ..Case::unready_since(0)
        }
        .plan();
        assert_eq!(
            summary::needs_remediation(&plan.updates[0].new),
            is_asked,
            "{trigger}"
        );
    }
}

#[test]
fn an_invalid_check_marks_nothing_and_says_why() {
    for spec in [
        json!({ "selector": { "matchLabels": null } }),
        json!({ "remediation": { "triggerIf": { "unhealthyInRange": "[5-2]" } } }),
    ] {
        let plan = Case {
            check: json!({ "spec": spec }),
            ..Case::unready_since(0)
        }
        .plan();
        let conditions = plan.check.status.unwrap().conditions;
        assert!(
            plan.updates.is_empty() && conditions.iter().any(|it| it.reason == "InvalidSpec"),
            "{spec}"
        );
    }
}

#[test]
fn another_checks_failure_stands_while_that_check_selects_the_machine() {
    let failed = merged(
        condition(SUCCEEDED.as_str(), "False", 0),
        json!({ "message": "MachineHealthCheck strict: too slow" }),
    );
    for (target, expected) in [("md", None), ("other", Some(SUCCEEDED.as_str()))] {
        let machine = json!({ "status": { "conditions": [failed] } });
        let case = Case {
            machine,
            other_check: Some(provider::health_check("strict", "c", target)),
            ..Case::default()
        };
        assert_eq!(case.verdict().as_deref(), expected);
    }
}
