//! The same random history on two clusters, one kept by the real kube-controller-manager and one by Trimtab.
//!
//! `TRIMTAB_TEST_SEED` and `TRIMTAB_TEST_STEPS` choose another history, or a longer one.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::*;

const NAMESPACES: usize = 10;
const SLICE_SIZE: &str = "--max-endpoints-per-slice=3";

enum Action {
    Create(Kind, Value),
    Patch(Kind, String, Value),
    Terminate(String),
    Delete(Kind, String),
}

impl std::fmt::Display for Action {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Create(kind, object) => write!(f, "create {} {object}", kind.name),
            Self::Patch(kind, name, patch) => write!(f, "patch {} {name} {patch}", kind.name),
            Self::Terminate(pod) => write!(f, "terminate Pod {pod}"),
            Self::Delete(kind, name) => write!(f, "delete {} {name}", kind.name),
        }
    }
}

fn perform(action: &Action, client: &Client) {
    // An action that is invalid now fails on both clusters alike.
    match action {
        Action::Create(kind, object) => drop(client.try_create(*kind, object.clone())),
        Action::Patch(kind, name, patch) => drop(client.try_patch(*kind, name, patch.clone())),
        Action::Terminate(pod) => client.delete_with_grace(POD, pod, 3600),
        Action::Delete(kind, name) => client.delete(*kind, name),
    }
}

fn random_action(rng: &mut Rng, ns: &Client) -> Action {
    let pod = format!("p{}", rng.u8(..10));
    let service = format!("s{}", rng.u8(..3));
    let stored = ns.get(SERVICE, &service);
    let about_pod = rng.bool();
    match rng.u8(..10) {
        _ if about_pod && ns.get(POD, &pod).is_null() => {
            Action::Create(POD, random::pod(rng, &pod))
        }
        0..=4 if about_pod => Action::Patch(
            POD,
            format!("{pod}/status"),
            json!({ "status": random::pod_status(rng) }),
        ),
        5 | 6 if about_pod => Action::Patch(
            POD,
            pod,
            json!({ "metadata": { "labels": random::labels(rng) } }),
        ),
        7 | 8 if about_pod => Action::Terminate(pod),
        _ if about_pod => Action::Delete(POD, pod),
        _ if stored.is_null() => Action::Create(SERVICE, random::service(rng, &service)),
        0 => Action::Delete(SERVICE, service),
        1 => Action::Delete(ENDPOINTS, service),
        2..=6 if stored["spec"]["selector"].is_null() && ns.get(ENDPOINTS, &service).is_null() => {
            Action::Create(
                ENDPOINTS,
                merged(
                    json!({ "metadata": { "name": service } }),
                    random::hand_made(rng),
                ),
            )
        }
        2..=6 if stored["spec"]["selector"].is_null() => {
            Action::Patch(ENDPOINTS, service, random::hand_made(rng))
        }
        _ => {
            let aspect = rng.u8(..6);
            Action::Patch(SERVICE, service, random::service_edit(rng, aspect))
        }
    }
}

fn random_node_action(rng: &mut Rng, cluster: &Client) -> Action {
    let name = format!("n{}", rng.u8(2..5));
    let node = random::node(rng, &name);
    match rng.u8(..3) {
        _ if cluster.get(NODE, &name).is_null() => Action::Create(NODE, node),
        0 => Action::Delete(NODE, name),
        _ => Action::Patch(
            NODE,
            name,
            json!({ "metadata": { "labels": { ZONE: node["metadata"]["labels"][ZONE] } } }),
        ),
    }
}

/// `value` without nulls and empty lists, and with every list sorted.
pub fn sorted(value: Value) -> Value {
    match value {
        Value::Array(items) => {
            let mut items: Vec<_> = items.into_iter().map(sorted).collect();
            items.sort_by_cached_key(Value::to_string);
            items.into()
        }
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(_, value)| !value.is_null() && *value != json!([]))
            .map(|(key, value)| (key, sorted(value)))
            .collect(),
        other => other,
    }
}

/// Everything that the controllers write, as lines. Left out is only what upstream itself leaves to
/// chance: slices' names, which slice holds an endpoint, which endpoint gets which `Auto` hint, and times.
fn facts(cluster: &Cluster) -> BTreeSet<String> {
    let services = cluster.list(SERVICE);
    let all_endpoints = cluster.list(ENDPOINTS);
    let living: BTreeSet<_> = cluster
        .list(POD)
        .iter()
        .chain(&services)
        .chain(&all_endpoints)
        .map(|it| it["metadata"]["uid"].to_string())
        .collect();
    let portable = |reference: &mut Value| {
        if let Some(uid) = reference.get_mut("uid") {
            *uid = living.contains(&uid.to_string()).into();
        }
    };
    let metadata = |object: &Value| {
        let mut kept = json!({ "annotations": {} });
        for field in [
            "namespace",
            "generateName",
            "labels",
            "annotations",
            "ownerReferences",
        ] {
            kept = merged(kept, json!({ field: object["metadata"][field] }));
        }
        kept["ownerReferences"]
            .as_array_mut()
            .into_iter()
            .flatten()
            .for_each(portable);
        merged(
            kept,
            json!({ "annotations": { "endpoints.kubernetes.io/last-change-trigger-time": null } }),
        )
    };
    let mut counts = BTreeMap::<String, usize>::new();
    for mut endpoints in all_endpoints {
        for subset in endpoints["subsets"].as_array_mut().into_iter().flatten() {
            let lists = subset
                .as_object_mut()
                .unwrap()
                .values_mut()
                .filter_map(Value::as_array_mut);
            lists
                .flatten()
                .filter_map(|address| address.get_mut("targetRef"))
                .for_each(portable);
        }
        counts.insert(
            format!(
                "{} {}",
                name(&endpoints),
                sorted(json!([metadata(&endpoints), endpoints["subsets"]]))
            ),
            1,
        );
    }
    for slice in cluster.list(SLICE) {
        let shared = sorted(
            json!({ "metadata": metadata(&slice), "type": slice["addressType"], "ports": slice["ports"] }),
        );
        let mut endpoints: Vec<_> = items(&slice["endpoints"]).cloned().collect();
        let owner = services
            .iter()
            .find(|it| it["metadata"]["uid"] == slice["metadata"]["ownerReferences"][0]["uid"]);
        let may_be_auto = owner.is_none_or(|it| {
            it["spec"]["selector"].is_null()
                || it["spec"]["type"] == "ExternalName"
                || text(&it["metadata"]["annotations"]["service.kubernetes.io/topology-mode"])
                    .eq_ignore_ascii_case("auto")
        });
        for endpoint in &mut endpoints {
            endpoint.get_mut("targetRef").map(portable);
            if may_be_auto && let Some(zone) = endpoint.pointer_mut("/hints/forZones/0/name") {
                *zone = "some".into();
            }
        }
        for endpoint in if endpoints.is_empty() {
            vec![json!("none")]
        } else {
            endpoints
        } {
            *counts
                .entry(format!("{shared} {}", sorted(endpoint)))
                .or_default() += 1;
        }
    }
    counts
        .into_iter()
        .map(|(fact, count)| format!("{count} of {fact}"))
        .collect()
}

/// Makes kube-controller-manager look at every Service, since it leaves some changes until its resync.
fn prod(cluster: &Cluster) {
    for service in cluster
        .list(SERVICE)
        .iter()
        .filter(|it| it["metadata"]["namespace"] != "default")
    {
        let patch =
            json!({ "metadata": { "annotations": { "prodded": fastrand::u64(..).to_string() } } });
        cluster
            .within(text(&service["metadata"]["namespace"]))
            .patch(SERVICE, name(service), patch);
    }
}

/// kube-controller-manager leaves the label `headless` out when it compares. So an Endpoints keeps it, until its next
/// write, when its Service gets a cluster IP by way of ExternalName. Trimtab takes it off at once.
fn drop_stale_headless_labels(cluster: &Cluster) {
    const HEADLESS: &str = "service.kubernetes.io/headless";
    for endpoints in cluster.select(ENDPOINTS, HEADLESS) {
        let ns = cluster.within(text(&endpoints["metadata"]["namespace"]));
        let spec = &ns.get(SERVICE, name(&endpoints))["spec"];
        let has_ip = spec["clusterIP"].as_str().is_some_and(|it| it != "None");
        if has_ip && spec["selector"].is_object() {
            let patch = json!({ "metadata": { "labels": { HEADLESS: null } } });
            ns.patch(ENDPOINTS, name(&endpoints), patch);
        }
    }
}

fn settle(upstream: &Cluster, ours: &Cluster, step: usize, actions: &[String]) {
    for cluster in [upstream, ours] {
        let barrier = cluster.within("default");
        barrier.set_ready("barrier", step.is_multiple_of(2));
        let expected = if step.is_multiple_of(2) {
            "10.250.0.1"
        } else {
            "10.250.0.1 unready"
        };
        eventually(
            || [barrier.published("barrier"), barrier.listed("barrier")],
            [[expected]; 2],
        );
    }
    let started = std::time::Instant::now();
    let mut agreed = false;
    loop {
        prod(upstream);
        drop_stale_headless_labels(upstream);
        let [theirs, mine] = [upstream, ours].map(facts);
        // Twice, so that agreement is not that of two controllers which have both yet to react.
        if std::mem::replace(&mut agreed, theirs == mine) && agreed {
            return;
        }
        let [only_theirs, only_mine] =
            [&theirs - &mine, &mine - &theirs].map(|facts| Vec::from_iter(facts).join("\n"));
        assert!(
            started.elapsed() < DEADLINE,
            "seed {}, step {step}:\n{}\n\nonly upstream:\n{only_theirs}\n\nonly Trimtab:\n{only_mine}",
            seed(),
            actions.join("\n")
        );
    }
}

#[test]
fn trimtab_writes_what_kube_controller_manager_writes() {
    let upstream = cluster_with_legacy_ips();
    let ours = cluster_with_legacy_ips();
    let kcm_flags = [NO_RATE_LIMIT, &[SLICE_SIZE]].concat();
    let kcm = upstream.controller_manager(ENDPOINT_CONTROLLERS, &kcm_flags);
    let trimtab = Controller::start(
        BINARY,
        &ours.kubeconfig("trimtab"),
        &[SLICE_SIZE, "--resync-period=0"],
    );
    let rng = &mut Rng::with_seed(seed());
    let namespaces: Vec<_> = (0..NAMESPACES)
        .map(|it| [&upstream, &ours].map(|cluster| cluster.new_namespace(&format!("ns{it}"))))
        .collect();
    let whole = [upstream.within(""), ours.within("")];
    let mut actions = Vec::new();
    let act = |actions: &mut Vec<String>, action: Action, clients: &[Client; 2]| {
        for client in clients {
            perform(&action, client);
        }
        actions.push(format!("{}: {}", clients[0].namespace(), action));
    };
    for number in 2..4 {
        act(
            &mut actions,
            Action::Create(NODE, node(&format!("n{number}"), "b")),
            &whole,
        );
    }
    for clients in &namespaces {
        (0..7).for_each(|it| {
            act(
                &mut actions,
                Action::Create(POD, random::pod(rng, &format!("p{it}"))),
                clients,
            );
        });
    }
    for cluster in [&upstream, &ours] {
        pass_barrier(&cluster.within("default"), "barrier");
    }
    let steps = std::env::var("TRIMTAB_TEST_STEPS").map_or(40, |steps| steps.parse().unwrap());
    for step in 1..=steps {
        actions.clear();
        // What is frozen depends on the order of events, so a step changes each namespace at most once.
        if step % 6 == 0 {
            act(&mut actions, random_node_action(rng, &upstream), &whole);
        } else {
            for clients in &namespaces {
                act(&mut actions, random_action(rng, &clients[0]), clients);
            }
        }
        settle(&upstream, &ours, step, &actions);
        assert_eq!(
            command(&upstream.kubeconfig("person"), &["diff", SLICE_SIZE]).succeeded(),
            "",
            "step {step}"
        );
    }
    assert!(
        facts(&ours).len() > 50,
        "the history should have built something"
    );

    // Taking over rewrites nothing.
    kcm.kill();
    let successor = Controller::start(BINARY, &upstream.kubeconfig("successor"), &[SLICE_SIZE]);
    successor.wait_idle();
    upstream.assert_no_request("successor", Request::is_write);

    // Handing back costs no more than upstream's own restart.
    assert!(successor.terminate().success() && trimtab.terminate().success());
    let [after_itself, after_trimtab] = [&upstream, &ours].map(|cluster| {
        let before = cluster.writes("kcm").len();
        let _kcm = cluster.controller_manager(ENDPOINT_CONTROLLERS, &kcm_flags);
        pass_barrier(&cluster.new_namespace("later"), "first");
        pass_barrier(&cluster.within("later"), "second");
        let writes = cluster
            .writes("kcm")
            .split_off(before)
            .into_iter()
            .filter(|write| write.namespace != "later");
        // Upstream rewrites each slice that has no ports, and how many there are is down to its packing.
        let has_ports = |write: &Request| {
            !cluster.within(&write.namespace).get(SLICE, &write.name)["ports"].is_null()
        };
        let writes = writes.filter(|write| write.resource == "endpoints" || has_ports(write));
        writes
            .map(|it| {
                (
                    it.namespace,
                    it.name.split('-').next().unwrap().to_owned(),
                    it.resource,
                )
            })
            .collect::<BTreeSet<_>>()
    });
    assert_eq!(&after_trimtab - &after_itself, BTreeSet::new());
}
