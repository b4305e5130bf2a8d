//! The protobuf decoders against the JSON of the same objects, both as a real server gives them.

use k8s_openapi::api::{core::v1 as core, discovery::v1::EndpointSlice};
use proptest::prelude::*;
use trimtab_common::{Key, Text, proto};
use trimtab_endpoints::model::{self, *};

use super::*;

fn both<T>(
    client: &Client,
    kind: Kind,
    name: &str,
    decode: fn(&[u8]) -> Result<T, proto::Malformed>,
) -> (T, Value) {
    let bytes = client
        .read(&client.path(kind, name), proto::MEDIA_TYPE)
        .unwrap();
    (
        decode(proto::unwrap_envelope(&bytes).unwrap()).unwrap(),
        client.get(kind, name),
    )
}

fn optional(value: &Value) -> Option<Text> {
    value
        .as_str()
        .filter(|text| !text.is_empty())
        .map(Text::from)
}

fn labels(map: &Value) -> Labels {
    map.as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| (&**key, text(value)))
        .collect()
}

fn seconds(time: &Value) -> Option<i64> {
    time.as_str()
        .map(|time| time.parse::<jiff::Timestamp>().unwrap().as_second())
}

fn number(value: &Value) -> i32 {
    value.as_i64().unwrap().try_into().unwrap()
}

fn expected_pod(json: &Value) -> model::Pod {
    let meta = &json["metadata"];
    let spec = &json["spec"];
    let status = &json["status"];
    let key = Key::new(text(&meta["namespace"]), name(json));
    let sidecars =
        items(&spec["initContainers"]).filter(|container| container["restartPolicy"] == "Always");
    let ports = items(&spec["containers"])
        .chain(sidecars)
        .flat_map(|container| items(&container["ports"]));
    let ports = ports.filter_map(|it| {
        Some(NamedPort {
            name: optional(&it["name"])?,
            protocol: text(&it["protocol"]).into(),
            number: number(&it["containerPort"]),
        })
    });
    let mut pod = model::Pod {
        target: Target::pod(&key, text(&meta["uid"])),
        key,
        labels: labels(&meta["labels"]),
        created: seconds(&meta["creationTimestamp"]).unwrap(),
        node: optional(&spec["nodeName"]),
        host_network: spec["hostNetwork"] == true,
        hostname: optional(&spec["hostname"]),
        subdomain: optional(&spec["subdomain"]),
        ports: Shared::new(ports.collect()),
        ips: [None, None],
        bad_ip: None,
        ready: condition(json, "Ready")["status"] == "True",
        ready_changed: seconds(&condition(json, "Ready")["lastTransitionTime"]),
        terminating: !meta["deletionTimestamp"].is_null(),
        drained: meta["annotations"]["trimtab.dev/drain"] == "true",
        finished: ["Failed", "Succeeded"].contains(&text(&status["phase"])),
        health: Shared::new(expected_health(json)),
        running_since: items(&status["containerStatuses"])
            .chain(items(&status["initContainerStatuses"]))
            .map(|it| {
                seconds(&it["state"]["running"]["startedAt"]).map_or(0, |it| it.try_into().unwrap())
            })
            .collect(),
    };
    items(&status["podIPs"]).for_each(|entry| pod.add_ip(text(&entry["ip"])));
    pod
}

fn expected_health(pod: &Value) -> model::PodHealth {
    let status = &pod["status"];
    let containers = || items(&status["containerStatuses"]);
    let is_reported_ready = match condition(pod, "ContainersReady")["status"].as_str() {
        Some(summary) => summary == "True",
        None => containers().count() > 0,
    };
    model::PodHealth {
        containers: containers()
            .chain(items(&status["initContainerStatuses"]))
            .map(|it| (text(&it["name"]).into(), it["ready"] == true))
            .collect(),
        containers_ready: is_reported_ready && containers().all(|it| it["ready"] == true),
        closed_gate: items(&pod["spec"]["readinessGates"])
            .map(|gate| text(&gate["conditionType"]))
            .find(|gate| condition(pod, gate)["status"] != "True")
            .map(Into::into),
    }
}

fn expected_service(json: &Value) -> model::Service {
    let meta = &json["metadata"];
    let spec = &json["spec"];
    let port = |it: &Value| ServicePort {
        name: text(&it["name"]).into(),
        protocol: text(&it["protocol"]).into(),
        app_protocol: optional(&it["appProtocol"]),
        target: optional(&it["targetPort"]).map_or_else(
            || TargetPort::Number(number(&it["targetPort"])),
            TargetPort::Name,
        ),
    };
    let auto = text(&meta["annotations"]["service.kubernetes.io/topology-mode"])
        .eq_ignore_ascii_case("auto");
    let field = Distribution::FIELD_VALUES
        .into_iter()
        .find(|it| format!("{it:?}") == text(&spec["trafficDistribution"]));
    model::Service {
        key: Key::new(text(&meta["namespace"]), name(json)),
        uid: text(&meta["uid"]).into(),
        created: seconds(&meta["creationTimestamp"]),
        deleting: false,
        labels: labels(&meta["labels"]),
        source: Selector::equal_to(&labels(&spec["selector"]))
            .map_or(PodSource::None, PodSource::Spec),
        adopting: false,
        takes_over: false,
        is_marked: false,
        is_internally_local: spec["internalTrafficPolicy"] == "Local",
        is_externally_local: spec["externalTrafficPolicy"] == "Local",
        external_name: spec["type"] == "ExternalName",
        headless: spec["clusterIP"] == "None",
        families: items(&spec["ipFamilies"])
            .map(|it| if it == "IPv4" { Family::V4 } else { Family::V6 })
            .collect(),
        ports: items(&spec["ports"]).map(port).collect(),
        publish_not_ready: spec["publishNotReadyAddresses"] == true,
        distribution: if auto {
            Distribution::Auto
        } else {
            field.unwrap_or_default()
        },
    }
}

fn expected_node(json: &Value) -> model::Node {
    let labels = &json["metadata"]["labels"];
    let cpu = text(&json["status"]["allocatable"]["cpu"]);
    model::Node {
        name: name(json).into(),
        zone: optional(&labels[ZONE]),
        millicores: cpu
            .strip_suffix('m')
            .map_or(format!("{cpu}000"), String::from)
            .parse()
            .unwrap(),
        counted: condition(json, "Ready")["status"] == "True"
            && labels["node-role.kubernetes.io/control-plane"].is_null(),
        fault: match text(&condition(json, "Ready")["status"]) {
            "False" => Some(model::NodeFault::NotReady),
            "Unknown" => Some(model::NodeFault::Unknown(seconds(
                &condition(json, "Ready")["lastTransitionTime"],
            ))),
            _ => None,
        },
        kubelet: items(&json["status"]["addresses"])
            .find(|it| it["type"] == "InternalIP")
            .map(|it| {
                (
                    text(&it["address"]).parse::<std::net::IpAddr>().unwrap(),
                    10250,
                )
                    .into()
            }),
    }
}

/// `object` less what the records leave to the server, with every list sorted.
fn comparable(object: Value) -> Value {
    let server_set = json!({ "uid": null, "resourceVersion": null, "generation": null, "creationTimestamp": null, "managedFields": null });
    differential::sorted(merged(object, json!({ "metadata": server_set })))
}

#[test]
fn protobuf_and_json_give_the_same_records() {
    let lab = cluster_with_legacy_ips();
    let ns = &lab.new_namespace("decoding");
    let trimtab = Controller::start(BINARY, &lab.kubeconfig("trimtab"), &[]);
    proptest!(seeded(40), |(seed: u64)| {
        let (rng, id) = (&mut fastrand::Rng::with_seed(seed), format!("x{seed}"));
        lab.create(NODE, random::node(rng, &id));
        let (node, json) = both(&lab, NODE, &id, model::Node::decode);
        lab.delete(NODE, &id);
        prop_assert_eq!(node, expected_node(&json));

        ns.create(POD, merged(random::pod(rng, &id), json!({ "spec": { "nodeName": "n1" } })));
        if rng.u8(..4) == 0 && ns.get(POD, &id)["status"]["phase"] == "Running" {
            ns.delete_with_grace(POD, &id, 3600);
        }
        let (pod, json) = both(ns, POD, &id, model::Pod::decode);
        prop_assert_eq!(pod, expected_pod(&json));

        if ns.create(SERVICE, random::service(rng, &id))["spec"]["selector"].is_null() {
            ns.create(ENDPOINTS, merged(json!({ "metadata": { "name": id } }), random::hand_made(rng)));
        }
        let (service, json) = both(ns, SERVICE, &id, model::Service::decode);
        prop_assert_eq!(service, expected_service(&json));
    });
    pass_barrier(ns, "last");
    assert!(trimtab.terminate().success());
    for object in ns.list(SLICE) {
        let (slice, json) = both(ns, SLICE, name(&object), Slice::decode);
        assert_eq!(
            comparable(json!(EndpointSlice::from(&slice))),
            comparable(json)
        );
    }
    for object in ns.list(ENDPOINTS) {
        let (endpoints, json) = both(ns, ENDPOINTS, name(&object), Endpoints::decode);
        assert_eq!(
            comparable(json!(core::Endpoints::from(&endpoints))),
            comparable(json)
        );
    }
}
