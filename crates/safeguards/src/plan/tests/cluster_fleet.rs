//! Clusters, one policy over them and a clock, with the planners run as the controller runs them.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use trimtab_cluster_api::{
    conditions::{self, Condition, ConditionType},
    names,
};
use trimtab_lab::merged;

use super::{
    fleet::{Observed, apply, carry_out},
    manager::parse,
    topology::Topology,
};
use crate::{
    model::{Cluster, ControlPlane, Machine},
    plan::{
        cluster::{self, View, requests},
        decide::decide,
        deployment,
        policy::Policy,
        repair::{self, Group, Health},
        subject::{Checked, Decision, Kind, Stage, Subject, SubjectKey},
    },
};

pub struct ClusterFleet {
    pub clusters: Vec<Topology>,
    pub policy: Option<Policy>,
    /// The positions of the Clusters whose check fails.
    pub troubled: Vec<usize>,
    pub now: Timestamp,
    pub is_trimtab_running: bool,
    /// For each Cluster, the stage at which its checks are being made.
    pub checking: Vec<Option<Stage>>,
}

/// A Cluster as the watches have read it.
struct Read {
    cluster: Cluster,
    control_plane: ControlPlane,
    members: Vec<Machine>,
    pools: Vec<Observed>,
    class: String,
}

impl Read {
    fn of(topology: &Topology) -> Self {
        Self {
            cluster: parse(topology.cluster.clone()),
            control_plane: parse(topology.control_plane.clone()),
            members: topology
                .control_plane_machines()
                .iter()
                .map(Machine::from)
                .collect(),
            pools: topology.pools.iter().map(Observed::of).collect(),
            class: topology.class.join(" "),
        }
    }

    fn groups(&self) -> impl Iterator<Item = Group<'_>> {
        let sets = || self.pools.iter().flat_map(|it| &it.sets);
        let machines = sets()
            .flat_map(|(_, machines)| machines)
            .chain(&self.members);
        let health = Health::of(self.cluster.meta.key.clone(), machines);
        sets().map(move |(set, machines)| Group {
            owner: &set.meta,
            listed: set.repairs.as_deref(),
            machines: machines.iter().collect(),
            replicas: set.replicas,
            brakes: set
                .marks
                .record
                .iter()
                .flat_map(|it| it.record.brakes())
                .collect(),
            cluster: health.clone(),
            is_paused: self.cluster.is_paused,
        })
    }
}

fn judged<'a>(
    subject: Option<&'a Subject>,
    decisions: &'a [(SubjectKey, Decision)],
) -> Option<(&'a Subject, &'a Decision)> {
    let subject = subject?;
    let (_, decision) = decisions.iter().find(|(key, _)| *key == subject.key)?;
    Some((subject, decision))
}

impl ClusterFleet {
    /// Its Clusters are `ns/cluster/c0` and so on, with these orders.
    pub fn new(orders: &[i64], policy: Value) -> Self {
        let now = "2026-01-01T00:00:00Z".parse().unwrap();
        let mut fleet = Self {
            clusters: (0..orders.len())
                .map(|it| Topology::new(&format!("c{it}"), now))
                .collect(),
            policy: None,
            troubled: Vec::new(),
            now,
            is_trimtab_running: true,
            checking: vec![None; orders.len()],
        };
        for (position, order) in orders.iter().enumerate() {
            fleet.annotate(position, names::ROLLOUT_ORDER, &order.to_string());
        }
        fleet.set_policy(policy).wait(1);
        fleet
    }

    pub fn set_policy(&mut self, spec: Value) -> &mut Self {
        let spec = merged(
            json!({ "clusterSelector": { "matchLabels": { "tier": "w" } } }),
            spec,
        );
        self.policy = Some(Policy::new(parse(
            json!({ "metadata": { "name": "p" }, "spec": spec }),
        )));
        self
    }

    fn view<'a>(&'a self, read: &'a Read) -> View<'a> {
        let selects = |it: &&Policy| it.selects(Kind::Cluster, &read.cluster.labels, None);
        View {
            cluster: &read.cluster,
            control_plane: Ok(Some(&read.control_plane)),
            control_plane_machines: read.members.iter().collect(),
            deployments: read
                .pools
                .iter()
                .map(|it| it.view(&read.cluster, self.now))
                .collect(),
            class: Some(&read.class),
            pools: Vec::new(),
            policies: self.policy.iter().filter(selects).collect(),
            target_refusal: None,
            now: self.now,
        }
    }

    fn observe(&self, position: usize, view: &View) -> Option<Subject> {
        let mut subject = cluster::observe(view)?;
        let is_troubled = self.troubled.contains(&position);
        subject.checked = self.checking[position].map(|stage| Checked {
            stage,
            outcome: if is_troubled {
                Err("the check fails".into())
            } else {
                Ok(())
            },
        });
        Some(subject)
    }

    fn decide<'a>(
        &self,
        subjects: impl IntoIterator<Item = &'a Subject>,
    ) -> Vec<(SubjectKey, Decision)> {
        let subjects: Vec<_> = subjects.into_iter().collect();
        decide(&subjects, |_| self.policy.as_ref(), |_| false, self.now)
    }

    fn plan_pools(
        &self,
        view: View,
        judged: Option<(&Subject, &Decision)>,
    ) -> Vec<deployment::Plan> {
        let parents = judged.map(|(subject, decision)| cluster::parents(&view, subject, decision));
        let plan = |(position, view): (usize, deployment::View)| {
            let view = deployment::View {
                parent: parents.as_ref().map(|it| &it[position].1),
                ..view
            };
            let subject = deployment::observe(&view);
            let decisions = self.decide(&subject);
            deployment::enforce(&view, self::judged(subject.as_ref(), &decisions), true)
        };
        view.deployments.into_iter().enumerate().map(plan).collect()
    }

    /// Says whether there was anything to do.
    fn reconcile(&mut self) -> bool {
        let read: Vec<_> = self.clusters.iter().map(Read::of).collect();
        let views: Vec<_> = read.iter().map(|it| self.view(it)).collect();
        let subjects: Vec<_> = views
            .iter()
            .enumerate()
            .map(|(position, it)| self.observe(position, it))
            .collect();
        let decisions = self.decide(subjects.iter().flatten());
        let mut plans = Vec::new();
        for (view, subject) in views.into_iter().zip(&subjects) {
            let judged = judged(subject.as_ref(), &decisions);
            let stage = judged.and_then(|(_, it)| it.wants_checks);
            plans.push((
                stage,
                cluster::enforce(&view, judged, None),
                self.plan_pools(view, judged),
            ));
        }
        let repairs = repair::plan(
            &read.iter().flat_map(Read::groups).collect::<Vec<_>>(),
            self.now,
        );
        let owners: Vec<_> = repairs.owners.into_iter().flatten().collect();
        let mut has_acted = !owners.is_empty() || !repairs.machines.is_empty();
        for ((topology, checking), (stage, own, of_pools)) in
            self.clusters.iter_mut().zip(&mut self.checking).zip(plans)
        {
            has_acted |= std::mem::replace(checking, stage) != stage;
            if let Some(patch) = own.cluster.or(own.status) {
                topology.patch(patch.change);
                has_acted = true;
            }
            for (pool, plan) in topology.pools.iter_mut().zip(of_pools) {
                has_acted |= carry_out(pool, plan, &mut Vec::new());
                for (set, machines) in &mut pool.sets {
                    apply(set, &owners);
                    machines
                        .iter_mut()
                        .for_each(|it| apply(it, &repairs.machines));
                }
            }
        }
        has_acted
    }

    pub fn settle(&mut self) -> &mut Self {
        let has_settled = !self.is_trimtab_running || (0..30).any(|_| !self.reconcile());
        assert!(has_settled, "the planners never come to rest");
        self
    }

    pub fn wait(&mut self, seconds: u64) -> &mut Self {
        self.settle();
        self.now += Duration::from_secs(seconds);
        self.settle()
    }

    pub fn step_manager(&mut self) {
        self.now += Duration::from_secs(1);
        self.clusters.iter_mut().for_each(|it| it.step(self.now));
    }

    /// Lets the manager take so many steps, a second apart.
    pub fn run(&mut self, steps: usize) -> &mut Self {
        for _ in 0..steps {
            self.step_manager();
            self.settle();
        }
        self
    }

    pub fn annotate(&mut self, position: usize, key: &str, value: &str) -> &mut Self {
        self.clusters[position].patch(json!({ "metadata": { "annotations": { key: value } } }));
        self
    }

    pub fn target(&mut self, version: &str) -> &mut Self {
        (0..self.clusters.len())
            .for_each(|it| _ = self.annotate(it, names::TARGET_VERSION, version));
        self
    }

    /// Gives the class these templates for control planes and for workers.
    pub fn edit_class(&mut self, templates: [&str; 2]) -> &mut Self {
        self.now += Duration::from_secs(1);
        for cluster in &mut self.clusters {
            cluster.class = templates.map(String::from);
            cluster.propagate(self.now);
        }
        self
    }

    pub fn approve_as(&mut self, position: usize, now: bool) -> &mut Self {
        let read = Read::of(&self.clusters[position]);
        if let Some(patch) = requests::approve(&self.view(&read), now) {
            self.clusters[position].patch(patch.change);
        }
        self
    }

    pub fn approve_all(&mut self) -> &mut Self {
        (0..self.clusters.len()).for_each(|it| _ = self.approve_as(it, false));
        self
    }

    pub fn held(&self, position: usize) -> Condition {
        let all = self.clusters[position].conditions();
        conditions::find(&all, ConditionType::RolloutHeld)
            .unwrap()
            .clone()
    }

    pub fn reasons(&self) -> Vec<String> {
        (0..self.clusters.len())
            .map(|it| self.held(it).reason)
            .collect()
    }

    /// The versions and templates of one Cluster's Machines, each once: the control plane's, and then the workers'.
    pub fn machines(&self, position: usize) -> String {
        let cluster = &self.clusters[position];
        let describe = |all: &mut dyn Iterator<Item = (&str, &str)>| {
            let all: std::collections::BTreeSet<_> = all
                .map(|(version, template)| format!("{version} {template}"))
                .collect();
            Vec::from_iter(all).join(", ")
        };
        let members = describe(&mut cluster.members.iter().map(|it| (&*it.0, &*it.1)));
        format!("{members} | {}", describe(&mut cluster.workers()))
    }
}
