//! One Cluster under a model of a topology and of a control plane's provider, with one control-plane Machine.

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Value, json};
use trimtab_cluster_api::{
    Machine,
    conditions::{self, Condition, ConditionType, Editor, Reason},
    names,
};
use trimtab_lab::{merged, text};

use super::manager::{Pool, parse};

pub const FIRST: &str = "v1.33.0";

pub struct Topology {
    pub cluster: Value,
    pub control_plane: Value,
    /// The version and the template of each control-plane Machine, oldest first.
    pub members: Vec<(String, String)>,
    pub pools: Vec<Pool>,
    /// The templates that its class has for the control plane, and for workers.
    pub class: [String; 2],
}

impl Topology {
    /// With two pools of two Machines.
    pub fn new(name: &str, now: Timestamp) -> Self {
        let pool = |pool: &str| {
            let labels = json!({ names::TOPOLOGY_OWNED: "", names::TOPOLOGY_POOL: pool });
            let config = json!({ "apiGroup": "example.com", "kind": "KubeadmConfigTemplate", "name": "join" });
            let machine = json!({ "version": FIRST, "bootstrap": { "configRef": config } });
            let own = json!({ "metadata": { "labels": labels }, "spec": { "template": { "spec": machine } } });
            Pool::with(&format!("{name}-{pool}"), own, now)
        };
        let workers = json!({ "machineDeployments": [{ "name": "x" }, { "name": "y" }] });
        let spec = json!({
            "controlPlaneRef": { "apiGroup": "example.com", "kind": "Plane", "name": name },
            "topology": { "version": FIRST, "workers": workers },
        });
        let metadata = json!({ "namespace": "ns", "name": name, "labels": { "tier": "w" } });
        let mut topology = Self {
            cluster: json!({ "metadata": metadata, "spec": spec, "status": { "conditions": [] } }),
            control_plane: json!({ "metadata": metadata, "spec": { "replicas": 1, "version": FIRST, "image": "a" } }),
            members: vec![(FIRST.into(), "a".into())],
            pools: ["x", "y"].map(pool).into(),
            class: ["a".into(), "a".into()],
        };
        topology.propagate(now);
        topology
    }

    pub fn version(&self) -> &str {
        text(&self.cluster["spec"]["topology"]["version"])
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.cluster["metadata"]["annotations"][key].as_str()
    }

    pub fn patch(&mut self, patch: Value) {
        self.cluster = merged(self.cluster.take(), patch);
    }

    pub fn conditions(&self) -> Vec<Condition> {
        parse(self.cluster["status"]["conditions"].clone())
    }

    fn wanted_member(&self) -> (String, String) {
        let spec = &self.control_plane["spec"];
        (text(&spec["version"]).into(), text(&spec["image"]).into())
    }

    pub fn control_plane_machines(&self) -> Vec<Machine> {
        let machine = |member: &(String, String)| {
            let holds = |kind, holds: bool| json!({ "type": kind, "status": if holds { "True" } else { "False" }, "lastTransitionTime": "2026-01-01T00:00:00Z" });
            let conditions = [
                holds("Available", true),
                holds("UpToDate", *member == self.wanted_member()),
            ];
            let mut machine = self.pools[0].deployment.spec.group.template.spec.clone();
            machine.version = Some(member.0.clone());
            parse(json!({
                "metadata": { "name": format!("{member:?}"), "labels": { names::CONTROL_PLANE: "" } },
                "spec": machine,
                "status": { "nodeRef": { "name": "node" }, "conditions": conditions },
            }))
        };
        self.members.iter().map(machine).collect()
    }

    /// The version and the template of each worker.
    pub fn workers(&self) -> impl Iterator<Item = (&str, &str)> {
        let machines = self.pools.iter().flat_map(Pool::machines);
        machines.map(|it| {
            (
                it.spec.version.as_deref().unwrap(),
                &*it.spec.infrastructure_ref.name,
            )
        })
    }

    /// What the topology controller does, and the status that follows.
    pub fn propagate(&mut self, now: Timestamp) {
        let version = self.version().to_owned();
        self.control_plane["spec"]["version"] = json!(version);
        self.control_plane["spec"]["image"] = json!(self.class[0]);
        let is_stable = self.members.iter().all(|it| it.0 == version);
        let concurrency = self
            .annotation(names::UPGRADE_CONCURRENCY)
            .map_or(1, |it| it.parse().unwrap());
        let is_upgrading = |it: &&Pool| {
            it.machines().any(|machine| {
                machine.spec.version != it.deployment.spec.group.template.spec.version
            })
        };
        let mut upgrading = self.pools.iter().filter(is_upgrading).count();
        for pool in &mut self.pools {
            let spec = &mut pool.deployment.spec.group.template.spec;
            if spec.version.as_ref() != Some(&version) {
                if !is_stable || upgrading >= concurrency {
                    continue;
                }
                upgrading += 1;
            }
            spec.version = Some(version.clone());
            spec.infrastructure_ref.name.clone_from(&self.class[1]);
        }
        let is_behind = !is_stable || self.workers().any(|it| it.0 != version);
        let mut all = self.conditions();
        let mut editor = Editor::new(&mut all, None, now);
        let reason = if is_behind {
            Reason::ClusterUpgrading
        } else {
            Reason::Applied
        };
        editor.set(ConditionType::TopologyReconciled, !is_behind, reason, "");
        let is_up_to_date = self.members.iter().all(|it| *it == self.wanted_member());
        editor.set(
            ConditionType::ControlPlaneMachinesUpToDate,
            is_up_to_date,
            Reason::Applied,
            "",
        );
        self.cluster["status"]["conditions"] = json!(all);
    }

    /// As `manifests/safeguards/clusters.yaml` has it.
    fn admits_member(&self) -> bool {
        let all = self.conditions();
        let find = |kind| conditions::find(&all, kind).unwrap();
        let outdated = find(ConditionType::ControlPlaneMachinesUpToDate);
        let admits = |word: &str| {
            word == "upgrade"
                && find(ConditionType::TopologyReconciled).reason == "ClusterUpgrading"
                || outdated.status == "False" && word == outdated.last_transition_time.0.to_string()
        };
        self.annotation(names::CONTROL_PLANE_ADMITS)
            .is_none_or(|it| it.split(' ').any(admits))
    }

    /// One reconcile of everything.
    pub fn step(&mut self, now: Timestamp) {
        self.propagate(now);
        if self.members.len() > 1 {
            self.members.remove(0);
        } else if self.members[0] != self.wanted_member() && self.admits_member() {
            self.members.push(self.wanted_member());
        }
        for pool in &mut self.pools {
            // The preflight checks.
            let wanted = &self.members[self.members.len() - 1].0;
            pool.blocked = (pool.sets.iter().map(|(set, _)| set))
                .filter(|set| {
                    let own = set.spec.template.spec.version.as_ref().unwrap();
                    let is_skipped = set.annotations().contains_key(names::SKIP_PREFLIGHT);
                    own != wanted && (!is_skipped || own[..5] != wanted[..5])
                })
                .map(ResourceExt::name_any)
                .collect();
            pool.step(now);
        }
        self.propagate(now);
    }
}
