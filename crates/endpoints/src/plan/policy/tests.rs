use std::time::Duration;

use proptest::prelude::*;
use serde_json::{Value, json};
use tokio::time::Instant;
use trimtab_common::{Key, hosts::Host, watch::Event};
use trimtab_lab::merged;

use super::{observed::*, *};
use crate::{
    model::{lease::Lease, policy::*, *},
    plan::{Controller, Edit, Settings},
};

fn key() -> Key {
    Key::new("shop", "db")
}

fn pods(name: &str, rules: Value) -> Value {
    json!({ "name": name, "pods": merged(json!({ "selector": { "matchLabels": { "app": name } } }), rules) })
}

fn outside(hosts: &[&str]) -> Value {
    json!({ "name": "outside", "external": { "hosts": hosts, "check": { "tcpSocket": { "port": 1 } } } })
}

/// A Service with a policy, whose decisions are written at once.
struct Model {
    cluster: Cluster,
    policy: Policy,
    observed: Observed,
    now: Now,
    reason: &'static str,
    checks: Vec<CheckJob>,
    /// The ready endpoints after each write.
    revisions: Vec<Vec<String>>,
}

impl Model {
    fn new(spec: Value) -> Self {
        let mut resource = json!({ "metadata": { "namespace": "shop", "name": "db" } });
        resource["spec"] = spec;
        let policy = Policy::from_resource(serde_json::from_value(resource).unwrap());
        let port = ServicePort {
            name: "sql".into(),
            protocol: "TCP".into(),
            app_protocol: None,
            target: TargetPort::Number(5432),
        };
        let mut cluster = Cluster::default();
        cluster.apply_service(Event::Apply(Service {
            key: key(),
            uid: "uid".into(),
            families: vec![Family::V4],
            ports: vec![port],
            ..Service::default()
        }));
        cluster.apply_node(Event::Apply(Node {
            name: "n".into(),
            ..Node::default()
        }));
        cluster.apply_policy(Event::Apply(policy.clone()));
        let now = Now {
            instant: Instant::now(),
            wall: jiff::Timestamp::from_second(1000).unwrap(),
        };
        Self {
            cluster,
            policy,
            observed: Observed::default(),
            now,
            reason: "",
            checks: Vec::new(),
            revisions: Vec::new(),
        }
    }

    /// `name` is an app and a digit, such as `a1`.
    fn set_pod(&mut self, name: &str, ready: bool, edit: impl FnOnce(&mut Pod, &mut PodHealth)) {
        let key = key().sibling(name);
        let mut pod = Pod {
            target: Target::pod(&key, name),
            key,
            labels: [("app", &name[..1])].into_iter().collect(),
            node: Some("n".into()),
            ready,
            ready_changed: Some(self.now.wall.as_second()),
            ..Pod::default()
        };
        pod.add_ip(&format!("10.1.{}.{}", name.as_bytes()[0], &name[1..]));
        let mut health = PodHealth::default();
        edit(&mut pod, &mut health);
        pod.health = Shared::new(health);
        self.cluster.apply_pod(Event::Apply(pod));
    }

    fn set(&mut self, names: &[&str], ready: bool) -> &mut Self {
        names
            .iter()
            .for_each(|name| self.set_pod(name, ready, |_, _| ()));
        self
    }

    fn hold_lease(&mut self, holder: &str) -> &mut Self {
        let lease = Lease {
            holder: holder.into(),
            renewed: Some(self.now.wall),
            duration: Some(Duration::from_secs(15)),
        };
        self.observed
            .see_lease(&self.policy, &"l".into(), Some(lease), self.now.instant);
        self
    }

    fn probe(&mut self, ip: &str, passes: bool) -> &mut Self {
        let job = self
            .checks
            .iter()
            .find(|it| it.key.ip.to_string() == ip)
            .unwrap();
        let outcome = if passes {
            Ok(())
        } else {
            Err("refused".into())
        };
        self.observed
            .checks
            .entry(job.key.clone())
            .or_default()
            .observe(outcome, &job.check);
        self
    }

    fn wait(&mut self, seconds: u64) -> &mut Self {
        self.now.instant += Duration::from_secs(seconds);
        self.now.wall += Duration::from_secs(seconds);
        self
    }

    fn restart(&mut self) -> &mut Self {
        self.observed = Observed::restore(&self.policy);
        self
    }

    /// Decides and writes. Returns the Pods or addresses that are then ready.
    fn settle(&mut self) -> Vec<String> {
        let view = View {
            cluster: &self.cluster,
            service: self.cluster.service(&key()).unwrap(),
            observed: &self.observed,
            now: self.now,
        };
        let allowed = AllowedRanges(vec![
            "203.0.113.0/24".parse().unwrap(),
            "127.0.0.0/8".parse().unwrap(),
        ]);
        let Decision {
            routing,
            report,
            checks,
            timers,
            ..
        } = decide(view, &self.policy, &allowed);
        self.observed.timers = timers;
        self.checks = checks;
        self.reason = report.readiness.reason();
        self.policy.status = report.status(&self.policy.status, self.now.wall);
        self.cluster.set_routing(&key(), routing);
        for change in crate::plan::plan(
            Controller::Slices,
            &self.cluster,
            &key(),
            Settings::default(),
        )
        .changes
        {
            let Edit::Slice(step) = change.edit else {
                unreachable!("only slices were planned")
            };
            self.cluster.apply_slice(match step.after() {
                Some(new) => Event::Apply(new.clone()),
                None => Event::Delete(step.before().unwrap().clone()),
            });
            self.revisions.push(self.ready());
        }
        self.ready()
    }

    fn ready(&self) -> Vec<String> {
        let slices = self.cluster.slices(&key(), Manager::Trimtab);
        let ready = slices
            .iter()
            .flat_map(|it| &it.endpoints)
            .filter(|it| it.is_ready());
        let name = |it: &Endpoint| {
            it.target
                .as_ref()
                .and_then(|pod| pod.name.clone())
                .unwrap_or(it.addresses[0].clone())
        };
        let mut names: Vec<_> = ready.map(|it| name(it).to_string()).collect();
        names.sort();
        names
    }
}

const NOTHING: [&str; 0] = [];

#[test]
fn the_first_backend_with_enough_is_active_or_else_the_first_with_any() {
    let needing_two = |name| merged(pods(name, json!({})), json!({ "minReady": 2 }));
    for (ready, expected, reason) in [
        (&["a1", "a2", "b1", "b2"][..], &["a1", "a2"][..], "Serving"),
        (&["a1", "b1", "b2"], &["b1", "b2"], "FailedOver"),
        (&["a1", "b1"], &["a1"], "Serving"),
        (&["b1"], &["b1"], "FailedOver"),
        (&[], &[], "NoReadyEndpoints"),
    ] {
        let mut model = Model::new(json!({ "backends": [needing_two("a"), needing_two("b")] }));
        assert_eq!(model.set(ready, true).settle(), expected);
        assert_eq!(model.reason, reason);
    }
}

#[test]
fn traffic_returns_only_after_an_unbroken_wait_unless_the_fallback_fails() {
    let mut model = Model::new(json!({ "backends": [pods("a", json!({})), pods("b", json!({}))] }));
    assert_eq!(model.set(&["b1"], true).settle(), ["b1"]);
    assert_eq!(model.set(&["a1"], true).settle(), ["b1"]);
    model.wait(20).set(&["a1"], false).settle();
    model.set(&["a1"], true).settle();
    assert_eq!(model.wait(29).settle(), ["b1"]);
    assert_eq!(model.wait(1).settle(), ["a1"]);
    assert_eq!(model.set(&["a1"], false).settle(), ["b1"]);
    assert_eq!(model.set(&["a1"], true).restart().settle(), ["b1"]);
    assert_eq!(model.set(&["b1"], false).settle(), ["a1"]);
}

#[test]
fn failing_open_keeps_the_last_ready_pods_but_no_deleted_one() {
    let mut model = Model::new(json!({ "backends": [pods("a", json!({}))], "failOpen": true }));
    model.set(&["a1", "a2", "a3"], true).settle();
    assert_eq!(model.set(&["a1"], false).settle(), ["a2", "a3"]);
    assert_eq!(
        model.set(&["a2", "a3"], false).restart().settle(),
        ["a2", "a3"]
    );
    assert_eq!(model.reason, "FailingOpen");
    model.set_pod("a2", false, |pod, _| pod.terminating = true);
    assert_eq!(model.settle(), ["a3"]);
    assert_eq!(model.set(&["a1"], true).settle(), ["a1"]);
}

#[test]
fn a_holder_is_a_whole_name_and_holds_until_it_has_been_silent_for_the_duration() {
    let mut model = Model::new(json!({ "backends": [pods("a", json!({ "leaderLease": "l" }))] }));
    model.set(&["a1", "a11"], true).settle();
    assert_eq!((model.reason, model.revisions.len()), ("Waiting", 0));
    for (holder, expected) in [
        ("a1", &["a1"][..]),
        ("a11_x_y", &["a11"]),
        ("a1-x", &[]),
        ("", &[]),
        ("a1_", &["a1"]),
    ] {
        assert_eq!(model.hold_lease(holder).settle(), expected, "{holder}");
    }
    assert_eq!(model.wait(14).settle(), ["a1"]);
    assert_eq!(model.restart().settle(), ["a1"]);
    assert_eq!(model.hold_lease("a1").wait(15).settle(), NOTHING);
    assert_eq!(model.hold_lease("a1").settle(), ["a1"]);
}

#[test]
fn a_pod_waits_for_min_ready_seconds_once() {
    let mut model =
        Model::new(json!({ "backends": [pods("a", json!({ "minReadySeconds": 10 }))] }));
    model.set(&["a1"], true).wait(11).set(&["a2"], true);
    assert_eq!(model.settle(), ["a1"]);
    assert_eq!(model.wait(9).settle(), ["a1"]);
    assert_eq!(model.wait(1).settle(), ["a1", "a2"]);
    assert_eq!(model.restart().settle(), ["a1", "a2"]);
    model.set(&["a1"], false).settle();
    assert_eq!(model.set(&["a1"], true).settle(), ["a2"]);
}

#[test]
fn named_containers_decide_unless_a_gate_or_the_node_objects() {
    for (containers, gate, node_fault, expected) in [
        ([("db", true), ("sidecar", false)], None, None, 1),
        ([("db", false), ("sidecar", true)], None, None, 0),
        ([("bd", true), ("sidecar", false)], None, None, 0),
        ([("db", true), ("sidecar", false)], Some("lb"), None, 0),
        (
            [("db", true), ("sidecar", false)],
            None,
            Some(NodeFault::NotReady),
            0,
        ),
        // Only the Node controller can have marked this one.
        ([("db", true), ("sidecar", true)], None, None, 0),
    ] {
        let mut model =
            Model::new(json!({ "backends": [pods("a", json!({ "readyContainers": ["db"] }))] }));
        model.cluster.apply_node(Event::Apply(Node {
            name: "n".into(),
            fault: node_fault,
            ..Node::default()
        }));
        model.set_pod("a1", false, |_, health| {
            health.containers = containers.map(|(name, ready)| (name.into(), ready)).into();
            health.containers_ready = containers.iter().all(|it| it.1);
            health.closed_gate = gate.map(Into::into);
        });
        assert_eq!(
            model.settle().len(),
            expected,
            "{containers:?} {gate:?} {node_fault:?}"
        );
    }
}

#[test]
fn a_fallback_waits_for_a_first_check_and_thresholds_count_results_in_a_row() {
    const IP: &str = "203.0.113.7";
    let mut model = Model::new(json!({ "backends": [outside(&[IP]), pods("b", json!({}))] }));
    assert_eq!(model.set(&["b1"], true).settle(), NOTHING);
    assert_eq!(model.reason, "Waiting");
    assert_eq!(model.probe(IP, true).settle(), [IP]);
    assert_eq!(
        model
            .probe(IP, false)
            .probe(IP, true)
            .probe(IP, false)
            .settle(),
        [IP]
    );
    assert_eq!(model.restart().settle(), [IP]);
    assert_eq!(model.probe(IP, false).probe(IP, false).settle(), ["b1"]);
    assert_eq!(model.revisions, [[IP], ["b1"]]);
}

#[test]
fn only_allowed_addresses_are_checked_and_only_so_many() {
    let many: Vec<_> = (1..=20)
        .map(|number| format!("203.0.113.{number}"))
        .collect();
    for (found, expected, reason) in [
        (vec!["203.0.113.1", "198.51.100.1"], 1, "Waiting"),
        (vec!["198.51.100.1"], 0, "AddressNotAllowed"),
        (vec!["127.0.0.1"], 0, "AddressNotAllowed"),
        (vec!["2001:db8::1"], 0, "NoReadyEndpoints"),
        (many.iter().map(|it| &**it).collect(), 8, "Waiting"),
    ] {
        let mut model = Model::new(json!({ "backends": [outside(&["db.example.net"])] }));
        let host = Host::Name("db.example.net".into());
        model.observed.see_addresses(
            &host,
            Ok(found.iter().map(|it| it.parse().unwrap()).collect()),
        );
        model.observed.see_addresses(&host, Err("timed out".into()));
        model.settle();
        assert_eq!(
            (model.checks.len(), model.reason),
            (expected, reason),
            "{found:?}"
        );
    }
}

#[test]
fn a_port_that_the_service_lacks_is_named() {
    let misspelt = json!({ "external": { "ports": [{ "name": "slq", "port": 1 }] } });
    let mut model =
        Model::new(json!({ "backends": [merged(outside(&["203.0.113.7"]), misspelt)] }));
    model.settle();
    let message = &model.policy.status.conditions[0].message;
    assert!(
        message.starts_with(r#"backend outside: ports: the Service has no port named "slq""#),
        "{message}"
    );
}

proptest! {
    #![proptest_config(trimtab_lab::seeded(256))]

    #[test]
    fn no_revision_has_two_ready_pods_and_a_switch_has_no_gap(
        by_lease: bool,
        fail_open: bool,
        steps in prop::collection::vec((0..7_u8, prop::sample::select(&["a1", "a2", "a3", "b1", "b2"][..])), 1..40),
    ) {
        let first = if by_lease { json!({ "leaderLease": "l" }) } else { json!({ "maxActive": 1 }) };
        let backends = [pods("a", first), pods("b", json!({ "maxActive": 1 }))];
        let mut model = Model::new(json!({ "backends": backends, "failOpen": fail_open }));
        for (action, name) in steps {
            match action {
                0 | 1 => _ = model.set(&[name], true),
                2 => _ = model.set(&[name], false),
                3 => model.set_pod(name, true, |pod, _| pod.terminating = true),
                4 => _ = model.hold_lease(name),
                5 => _ = model.wait(12),
                _ => _ = model.restart(),
            }
            let before = model.ready();
            model.revisions.clear();
            let after = model.settle();
            prop_assert!(after.len() <= 1 && model.revisions.iter().all(|it| *it == after), "{:?}", model.revisions);

            let is_ready = |name: &str| model.cluster.pod(&key().sibling(name)).is_some_and(|it| it.ready && !it.terminating);
            if !by_lease {
                let has_any = ["a1", "a2", "a3", "b1", "b2"].into_iter().any(is_ready);
                prop_assert!(!has_any || after.iter().any(|it| is_ready(it)));
                let stays = before.iter().all(|it| !(it.starts_with('a') && is_ready(it)) || after.contains(it));
                prop_assert!(stays, "{before:?} gave way to {after:?}");
            }
            model.revisions.clear();
            model.settle();
            prop_assert!(model.revisions.is_empty());
        }
    }
}
