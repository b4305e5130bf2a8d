//! Drained Pods, and those of silent Nodes, serve only when nothing else can.

use serde_json::json;
use trimtab_common::watch::Event;

use super::model::*;
use crate::model::{NamedPort, Node, Shared, TargetPort};

impl Model {
    fn drain(&mut self, pod: &str) -> &mut Self {
        self.set_pod(pod, true, |pod, _| pod.drained = true);
        self
    }

    /// Moves a ready Pod to the Node `dead`, which is silent.
    fn strand(&mut self, pod: &str) -> &mut Self {
        let node = Node {
            name: "dead".into(),
            ..Node::default()
        };
        self.cluster.apply_node(Event::Apply(node));
        self.cluster
            .set_silent_nodes(["dead".into()].into_iter().collect());
        self.set_pod(pod, true, |pod, _| pod.node = Some("dead".into()));
        self
    }
}

#[test]
fn a_policy_turns_to_a_drained_pod_before_one_of_a_silent_node() {
    let backends = [pods("a", json!({ "maxActive": 1 })), pods("b", json!({}))];
    let mut model = Model::new(json!({ "backends": backends, "failbackSeconds": 0 }));
    assert_eq!(model.set(&["a1", "a2", "b1"], true).settle(), ["a1"]);
    model.revisions.clear();
    assert_eq!(model.drain("a1").settle(), ["a2"]);
    assert_eq!(model.strand("a2").settle(), ["b1"]);
    assert_eq!(model.set(&["b1"], false).settle(), ["a1"]);
    let problem = model.status().backends[0].message.clone().unwrap();
    assert!(problem.starts_with("Pod a1 is drained"), "{problem}");
    assert_eq!(model.set(&["a1"], false).settle(), ["a2"]);
    assert_eq!(model.set(&["a1"], true).settle(), ["a1"]);
    assert_eq!(model.revisions, [["a2"], ["b1"], ["a1"], ["a2"], ["a1"]]);
}

#[test]
fn a_selector_keeps_its_last_ready_pods_and_the_outage_guard_wins() {
    let mut model = Model::new(json!({ "backends": [] }));
    model
        .delete_policy()
        .adopt()
        .set(&["a1"], true)
        .strand("a2")
        .strand("a3");
    assert_eq!(model.settle(), ["a1"]);
    model
        .cluster
        .set_guarded_nodes(["dead".into()].into_iter().collect());
    assert_eq!(model.settle(), ["a1", "a2", "a3"]);
    model.cluster.set_guarded_nodes([].into_iter().collect());
    model.set_pod("a1", true, |pod, _| pod.terminating = true);
    assert_eq!(model.settle(), ["a2", "a3"]);
    model.set_pod("a1", true, |pod, _| pod.node = Some("deleted".into()));
    assert_eq!(model.settle(), ["a2", "a3"]);

    // Only the third has the port that the Service names.
    model.set(&["a1"], true);
    model.edit_service(|it| it.ports[0].target = TargetPort::Name("sql".into()));
    model.set_pod("a3", true, |pod, _| {
        pod.node = Some("dead".into());
        pod.ports = Shared::new(vec![NamedPort {
            name: "sql".into(),
            protocol: "TCP".into(),
            number: 1,
        }]);
    });
    assert_eq!(model.settle(), ["a1", "a3"]);
}

#[test]
fn a_policy_keeps_the_only_pod_that_has_a_port() {
    let mut model = Model::new(json!({ "backends": [pods("a", json!({}))] }));
    model.edit_service(|it| {
        let mut admin = it.ports[0].clone();
        admin.name = "admin".into();
        admin.target = TargetPort::Name("admin".into());
        it.ports.push(admin);
    });
    assert_eq!(model.set(&["a1"], true).strand("a2").settle(), ["a1"]);
    model.set_pod("a3", true, |pod, _| {
        pod.node = Some("dead".into());
        pod.ports = Shared::new(vec![NamedPort {
            name: "admin".into(),
            protocol: "TCP".into(),
            number: 1,
        }]);
    });
    assert_eq!(model.settle(), ["a1", "a3"]);
}
