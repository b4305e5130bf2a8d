//! Random valid objects, drawn from few enough values that they often meet.

use fastrand::Rng;

use super::*;

fn pick(rng: &mut Rng, choices: &Value) -> Value {
    rng.choice(choices.as_array().unwrap()).unwrap().clone()
}

fn some_of(rng: &mut Rng, choices: &Value) -> Vec<Value> {
    items(choices).filter(|_| rng.bool()).cloned().collect()
}

pub fn labels(rng: &mut Rng) -> Value {
    json!({ "app": pick(rng, &json!(["web", "web", "web", "db"])), "tier": pick(rng, &json!(["a", "a", null])) })
}

pub fn node(rng: &mut Rng, name: &str) -> Value {
    let labels = json!({
        ZONE: pick(rng, &json!(["a", "a", "a", "b", "b", "b", "c", "", null])),
        "node-role.kubernetes.io/control-plane": pick(rng, &json!([null, null, null, null, ""])),
    });
    let ready = json!([{ "type": "Ready", "status": pick(rng, &json!(["True", "True", "True", "Unknown"])) }]);
    let status = json!({ "allocatable": { "cpu": pick(rng, &json!(["4", "3920m", "8"])), "memory": "1Gi" }, "conditions": ready });
    merged(
        json!({}),
        json!({ "metadata": { "name": name, "labels": labels }, "status": status }),
    )
}

pub fn pod(rng: &mut Rng, name: &str) -> Value {
    let mut container = |name: &str| {
        let ports = json!([
            { "name": "http", "containerPort": rng.u16(8080..8082), "protocol": pick(rng, &json!(["TCP", "TCP", "UDP"])) },
            { "name": "admin", "containerPort": rng.u16(9000..9002) },
            { "containerPort": 7000 },
        ]);
        json!({ "name": name, "image": "app", "ports": some_of(rng, &ports) })
    };
    let containers = [container("main"), container("second")];
    let init = [
        container("init"),
        merged(container("sidecar"), json!({ "restartPolicy": "Always" })),
    ];
    let spec = json!({
        "nodeName": format!("n{}", rng.u8(1..5)),
        "hostname": pick(rng, &json!([name, null])),
        "subdomain": pick(rng, &json!(["s0", "s1", null])),
        "containers": containers,
        "initContainers": init,
        "readinessGates": pick(rng, &json!([null, [{ "conditionType": "Initialized" }], [{ "conditionType": "example.com/lb" }]])),
    });
    merged(
        json!({}),
        json!({ "metadata": { "name": name, "labels": labels(rng) }, "spec": spec, "status": pod_status(rng) }),
    )
}

pub fn pod_status(rng: &mut Rng) -> Value {
    let number = rng.u8(1..30);
    let v4 = pick(
        rng,
        &json!([
            format!("10.1.0.{number}"),
            format!("10.1.0.{number}"),
            format!("010.001.000.{number:03}"),
            format!("::ffff:10.1.0.{number}")
        ]),
    );
    let v6 = format!("FD00:0:0::{number:04}");
    let ips = pick(rng, &json!([[v4], [v4], [v4, v6], [v6, v4], [v6], []]));
    let ready = pick(
        rng,
        &json!(["True", "True", "True", "True", "False", "Unknown"]),
    );
    let changed = format!("2020-01-01T00:00:{:02}Z", rng.u8(..60));
    let conditions = json!([{ "type": "Initialized", "status": "True" }, { "type": "Ready", "status": ready, "lastTransitionTime": changed }]);
    json!({
        "phase": if rng.u8(..12) == 0 { pick(rng, &json!(["Failed", "Succeeded", "Pending"])) } else { "Running".into() },
        "podIP": ips[0],
        "podIPs": items(&ips).map(|ip| json!({ "ip": ip })).collect::<Vec<_>>(),
        "conditions": if rng.u8(..12) == 0 { json!([]) } else { conditions },
        "containerStatuses": [{ "name": "main", "ready": rng.bool() }, { "name": "second", "ready": true, "state": { "running": { "startedAt": changed } } }],
        "initContainerStatuses": [{ "name": "sidecar", "ready": rng.bool() }],
    })
}

pub fn service(rng: &mut Rng, name: &str) -> Value {
    let families = pick(
        rng,
        &json!([
            ["IPv4"],
            ["IPv4"],
            ["IPv6"],
            ["IPv4", "IPv6"],
            ["IPv6", "IPv4"]
        ]),
    );
    let policy = if families[1].is_null() {
        "SingleStack"
    } else {
        "RequireDualStack"
    };
    let mut spec = json!({ "ipFamilies": families, "ipFamilyPolicy": policy, "clusterIP": pick(rng, &json!([null, null, "None"])) });
    spec["ports"] = json!([{ "name": "plain", "port": 1 }]);
    (0..4).fold(
        merged(
            json!({}),
            json!({ "metadata": { "name": name }, "spec": spec }),
        ),
        |mut service, aspect| {
            service = merged(service, service_edit(rng, aspect));
            service
        },
    )
}

/// A patch to one of a Service's aspects, from 0 to 5. The last two are not always valid.
pub fn service_edit(rng: &mut Rng, aspect: u8) -> Value {
    match aspect {
        0 => {
            json!({ "spec": { "selector": if rng.u8(..4) == 0 { Value::Null } else { labels(rng) } } })
        }
        1 => {
            let mut ports = some_of(
                rng,
                &json!([
                    { "name": "admin", "port": 81, "targetPort": "admin", "appProtocol": "grpc" },
                    { "name": "dns", "port": 53, "targetPort": "http", "protocol": "UDP" },
                    { "name": "plain", "port": 82 },
                ]),
            );
            ports
                .push(json!({ "name": "http", "port": 80, "targetPort": pick(rng, &json!(["http", 8080])) }));
            json!({ "spec": { "ports": ports, "publishNotReadyAddresses": rng.u8(..4) == 0 } })
        }
        2 => {
            let mut values = vec![Value::Null, "PreferClose".into()];
            if tools::server_minor() >= 34 {
                values.extend(["PreferSameZone".into(), "PreferSameNode".into()]);
            }
            let mode = pick(rng, &json!([null, null, "Auto", "auto", "Disabled"]));
            json!({ "metadata": { "annotations": { "service.kubernetes.io/topology-mode": mode } }, "spec": { "trafficDistribution": rng.choice(values) } })
        }
        3 => json!({ "metadata": { "labels": {
            "team": pick(rng, &json!(["a", "b", null])),
            "service.kubernetes.io/headless": pick(rng, &json!([null, null, "yes"])),
            MANAGED_BY: pick(rng, &json!([null, null, "someone"])),
        }}}),
        4 => {
            json!({ "spec": pick(rng, &json!([{ "ipFamilyPolicy": "SingleStack" }, { "ipFamilyPolicy": "RequireDualStack" }, { "ports": null }])) })
        }
        _ => {
            json!({ "spec": pick(rng, &json!([{ "type": "ExternalName", "externalName": "example.com" }, { "type": "ClusterIP", "externalName": null }])) })
        }
    }
}

/// What a person might put in an Endpoints.
pub fn hand_made(rng: &mut Rng) -> Value {
    let addresses = json!([
        { "ip": "10.9.0.1", "hostname": "one", "nodeName": "n1" },
        { "ip": "10.9.0.2", "targetRef": { "kind": "Pod", "name": "elsewhere", "uid": "u" } },
        { "ip": "010.9.0.3" },
        { "ip": "FD00::9" },
    ]);
    let ports = json!([{ "name": "a", "port": 1 }, { "name": "b", "port": 2, "protocol": "UDP", "appProtocol": "dns" }]);
    let mut subset = || json!({ "addresses": some_of(rng, &addresses), "notReadyAddresses": [pick(rng, &addresses)], "ports": some_of(rng, &ports) });
    let subsets = json!([subset(), subset()]);
    let labels = json!({ "endpointslice.kubernetes.io/skip-mirror": pick(rng, &json!([null, null, null, "true"])), "by": "hand" });
    json!({ "metadata": { "labels": labels, "annotations": { "note": rng.u8(..3).to_string() } }, "subsets": some_of(rng, &subsets) })
}
