use super::*;

fn object(kind: &str, name: &str, owner: &str, fields: Value) -> Value {
    let metadata = json!({ "name": name, "uid": name, "ownerReferences": [{ "uid": owner, "controller": true }] });
    merged(json!({ "kind": kind, "metadata": metadata }), fields)
}

fn pod(ready: bool) -> Value {
    let status = json!({ "status": { "conditions": fixtures::readiness(ready) } });
    let pod = fixtures::pod("p", "web", "n", "10.0.0.1");
    object("Pod", "p", "", merged(pod, status))
}

fn slice(service: &str, ready: bool) -> Value {
    let endpoint = json!({ "addresses": ["10.0.0.1"], "conditions": { "ready": ready }, "targetRef": { "uid": "p" } });
    object(
        "EndpointSlice",
        "s",
        service,
        json!({ "endpoints": [endpoint] }),
    )
}

fn led_slice(pods: &[&str]) -> Value {
    let endpoint =
        |pod| json!({ "conditions": { "ready": true }, "targetRef": { "uid": pod, "name": pod } });
    object(
        "EndpointSlice",
        "led-1",
        "led",
        json!({ "endpoints": pods.iter().map(endpoint).collect::<Vec<_>>() }),
    )
}

fn held_by(holder: &str) -> Value {
    object("Lease", "l", "", fixtures::lease("l", holder))
}

fn deleting(object: Value) -> Value {
    merged(
        object,
        json!({ "metadata": { "deletionTimestamp": "now" } }),
    )
}

fn range(name: &str, cidr: &str) -> Value {
    object(
        "ServiceCIDR",
        name,
        "",
        json!({ "spec": { "cidrs": [cidr] } }),
    )
}

fn machine(name: &str) -> Value {
    let status = json!({ "status": { "conditions": [{ "type": "Available", "status": "True" }] } });
    object("Machine", name, "set", status)
}

/// Writes that break no rule.
fn sound_history() -> Vec<Value> {
    let bounds = json!({ "strategy": { "rollingUpdate": { "maxSurge": 1, "maxUnavailable": 0 } } });
    vec![
        object("Service", "web", "", fixtures::service("web")),
        object("Service", "db", "", fixtures::service("db")),
        object(
            "EndpointPolicy",
            "led",
            "",
            json!({ "spec": fixtures::pod_policy("led", json!({ "leaderLease": "l" }))["spec"] }),
        ),
        object("Service", "led", "", json!({})),
        pod(true),
        slice("web", true),
        deleting(range("a", "10.96.0.0/28")),
        object("IPAddress", "10.96.0.1", "", json!({})),
        object(
            "MachineDeployment",
            "md",
            "",
            json!({ "spec": { "replicas": 1, "rollout": bounds } }),
        ),
        object("MachineSet", "set", "md", json!({})),
        machine("m1"),
    ]
}

#[test]
fn each_rule_can_fail() {
    let sound = sound_history();
    for (writes, violation) in [
        (vec![slice("web", false)], "it stays ready"),
        (vec![slice("db", true)], "the wrong Service"),
        (
            vec![pod(false), slice("web", false), slice("web", true)],
            "undoes a newer write",
        ),
        (
            vec![object("Endpoints", "kubernetes", "", json!({}))],
            "it is empty",
        ),
        (
            vec![
                object(
                    "Endpoints",
                    "by-hand",
                    "",
                    json!({ "subsets": [{ "addresses": [{ "ip": "10.0.0.2" }] }] }),
                ),
                slice("by-hand", true),
            ],
            "never listed it",
        ),
        (vec![led_slice(&["p", "q"])], "two Pods are ready"),
        (vec![led_slice(&["p"])], "has not held the Lease"),
        (
            vec![
                held_by("p"),
                held_by("q"),
                led_slice(&["q"]),
                led_slice(&["p"]),
            ],
            "has not held the Lease",
        ),
        (vec![range("b", "10.96.0.0/24")], "it overlaps"),
        (vec![json!("a")], "10.96.0.1 is in use"),
        (vec![machine("m2"), machine("m3")], "it makes 3 Machines"),
        (vec![deleting(machine("m1"))], "leaves 0 available"),
    ] {
        let mut history = History::default();
        for write in sound.iter().chain(&writes) {
            assert_eq!(history.violations, [""; 0]);
            // A bare name stands for its deletion.
            let (name, new) = write
                .as_str()
                .map_or((name(write), write), |name| (name, &Value::Null));
            // A policy is named like its Service.
            let folder = match text(&write["kind"]) {
                "EndpointPolicy" => "policies",
                "Lease" => "shop",
                _ => "default",
            };
            history.apply(1, &format!("/{folder}/{name}"), new);
        }
        assert!(
            history.violations.len() == 1 && history.violations[0].contains(violation),
            "{:?}",
            history.violations
        );
        assert!(
            history
                .leftovers()
                .contains(&"m1 is only one of a SimMachine and a Machine".to_owned())
        );
    }
}
