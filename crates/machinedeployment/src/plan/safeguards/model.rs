//! For tests: a fleet in memory, with a model of what Cluster API's manager does under `spec.paused`.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{api::apps::v1::ControllerRevision, apimachinery::pkg::apis::meta::v1::Time};
use kube::ResourceExt;
use serde_json::{Value, json};
use trimtab_common::{Key, conditions::stored_time};
use trimtab_lab::{merged, provider};

use super::{
    Plan, Standing, View, planner,
    policy::{self, Policy},
    queue::{self, Verdicts},
    status,
};
use crate::{
    model::{
        Cluster, Machine, MachineDeployment, MachineSet, MachineStatus, NodeRef,
        conditions::{ConditionType, Editor, Reason},
        names,
        policy::PolicyStatus,
    },
    plan::tests::parse,
};

/// A template whose Machines never get a Node.
pub const BAD: &str = "bad";
/// Thursday 1 January 2026, 00:00 UTC.
const START: Timestamp = Timestamp::constant(1_767_225_600, 0);

type Family = (MachineSet, Vec<Machine>);

pub struct Fleet {
    pub deployments: Vec<MachineDeployment>,
    /// For each deployment.
    pub sets: Vec<Vec<Family>>,
    revisions: Vec<Vec<ControllerRevision>>,
    pub cluster: Cluster,
    policies: Vec<Policy>,
    verdicts: Verdicts,
    pub statuses: Vec<PolicyStatus>,
    pub now: Timestamp,
}

impl Fleet {
    /// Deployments `md0` and so on, each with two available Machines of the template `a`.
    pub fn new(size: usize, policies: &[Value]) -> Self {
        let deployment = |position| {
            let name = format!("md{position}");
            let labels = json!({ "name": name });
            let more = json!({
                "metadata": { "namespace": "ns", "uid": name },
                "spec": { "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels } } },
            });
            parse(merged(provider::deployment(&name, 2), more))
        };
        let mut fleet = Self {
            deployments: (0..size).map(deployment).collect(),
            sets: vec![Vec::new(); size],
            revisions: vec![Vec::new(); size],
            cluster: Cluster::default(),
            policies: Vec::new(),
            verdicts: Verdicts::default(),
            statuses: Vec::new(),
            now: START - Duration::from_hours(1),
        };
        for position in 0..size {
            fleet.edit(position, "a");
            (0..6).for_each(|_| fleet.run_manager(position));
        }
        fleet.now = START;
        fleet.set_policies(policies);
        fleet
    }

    /// Each selects everything, unless it says otherwise.
    pub fn set_policies(&mut self, specs: &[Value]) {
        let policy = |(number, spec): (usize, &Value)| {
            let spec = merged(json!({ "selector": {} }), spec.clone());
            Policy::new(parse(
                json!({ "metadata": { "name": format!("p{number}") }, "spec": spec }),
            ))
        };
        self.policies = specs.iter().enumerate().map(policy).collect();
    }

    pub fn template(&self, position: usize) -> &str {
        &self.deployments[position]
            .spec
            .group
            .template
            .spec
            .infrastructure_ref
            .name
    }

    pub fn edit(&mut self, position: usize, template: &str) {
        self.deployments[position]
            .spec
            .group
            .template
            .spec
            .infrastructure_ref
            .name = template.into();
    }

    pub fn annotate(&mut self, position: usize, key: &str, value: &str) {
        self.deployments[position].annotate(key, Some(value.into()));
    }

    fn is_current(&self, position: usize, (set, _): &Family) -> bool {
        let after = self.deployments[position].spec.rollout.after.as_ref();
        set.spec.template.spec.infrastructure_ref.name == self.template(position)
            && after.is_none_or(|after| {
                after.0 > self.now || Some(after) <= set.metadata.creation_timestamp.as_ref()
            })
    }

    /// How many working Machines a rollout would replace.
    pub fn outdated(&self, position: usize) -> usize {
        let old = self.sets[position]
            .iter()
            .filter(|it| !self.is_current(position, it));
        old.flat_map(|(_, machines)| machines)
            .filter(|it| it.is_available())
            .count()
    }

    /// That of the largest old set.
    pub fn usual_template(&self, position: usize) -> String {
        let old = self.sets[position]
            .iter()
            .filter(|it| !self.is_current(position, it));
        let largest = old.max_by_key(|(_, machines)| machines.len());
        largest
            .map(|(set, _)| set.spec.template.spec.infrastructure_ref.name.clone())
            .unwrap_or_default()
    }

    pub fn is_rolled_out(&self, position: usize) -> bool {
        matches!(&self.sets[position][..], [only] if self.is_current(position, only)
            && only.1.len() == self.deployments[position].spec.group.wanted()
            && only.1.iter().all(Machine::is_available))
    }

    /// One step, with a surge of one.
    pub fn run_manager(&mut self, position: usize) {
        let now = self.now;
        let wanted = self.deployments[position].spec.group.wanted();
        let is_paused = self.deployments[position].spec.paused == Some(true);
        let current = self.sets[position]
            .iter()
            .position(|it| self.is_current(position, it));
        let sets = &mut self.sets[position];
        for (set, machines) in sets
            .iter_mut()
            .filter(|(set, _)| set.spec.template.spec.infrastructure_ref.name != BAD)
        {
            machines
                .iter_mut()
                .filter(|it| it.status.is_none())
                .for_each(|it| join(it, set, now));
        }
        let Some(current) = current else {
            if !is_paused {
                let mut set = MachineSet::new(
                    &format!("set{}", now.as_second()),
                    self.deployments[position].spec.group.clone(),
                );
                set.metadata.creation_timestamp = Some(stored_time(now));
                set.spec.replicas = Some(0);
                sets.push((set, Vec::new()));
            }
            return;
        };
        let revision = |(set, _): &Family| set.number(names::REVISION).unwrap_or(0);
        let newest_other = sets
            .iter()
            .enumerate()
            .filter(|(it, _)| *it != current)
            .map(|(_, it)| revision(it))
            .max();
        let number = revision(&sets[current]).max(newest_other.unwrap_or(0) + 1);
        sets[current]
            .0
            .annotations_mut()
            .insert(names::REVISION.into(), number.to_string());
        if is_paused && sets.len() > 1 {
            return;
        }
        let all = || sets.iter().flat_map(|(_, machines)| machines);
        let total = all().count();
        let available = all().filter(|it| it.is_available()).count();
        let can_shrink = |(other, (_, machines)): (usize, &Family)| {
            other != current
                && machines
                    .last()
                    .is_some_and(|it| !it.is_available() || available > wanted)
        };
        if sets[current].1.len() > wanted {
            sets[current].1.pop();
        } else if sets[current].1.len() < wanted && total <= wanted {
            let mut machine = Machine::default();
            machine.metadata.name = Some(format!("machine{total}"));
            machine.metadata.creation_timestamp = Some(Time(now));
            sets[current].1.push(machine);
        } else if let Some(old) = sets.iter().enumerate().position(can_shrink) {
            sets[old].1.pop();
        } else if available == wanted && sets[current].1.len() == total {
            *sets = vec![sets.swap_remove(current)];
        }
        for (set, machines) in sets {
            set.spec.replicas = machines.len().try_into().ok();
        }
    }

    fn view(&self, position: usize) -> View<'_> {
        let deployment = &self.deployments[position];
        View {
            deployment,
            cluster: Some(&self.cluster),
            sets: self.sets[position]
                .iter()
                .map(|(set, machines)| (set, machines.iter().collect()))
                .collect(),
            revisions: self.revisions[position].iter().collect(),
            policies: policy::bindings(self.policies.iter(), deployment, None),
            is_readable: true,
            is_run_here: false,
            now: self.now,
        }
    }

    pub fn plan_queue(&mut self) {
        let views = (0..self.deployments.len()).map(|it| self.view(it));
        let mut standings: Vec<_> = views.map(|view| Standing::of(&view)).collect();
        let verdicts = queue::plan(&mut standings, &self.verdicts, self.now);
        let statuses = self
            .policies
            .iter()
            .map(|it| status::of(it, &standings, &verdicts, false, self.now));
        self.statuses = statuses.collect();
        self.verdicts = verdicts;
    }

    pub fn forget_verdicts(&mut self) {
        self.verdicts = Verdicts::default();
        self.plan_queue();
    }

    pub fn plan(&self, position: usize) -> Plan {
        let key = Key::of(&self.deployments[position]);
        planner::plan(&self.view(position), self.verdicts.by_deployment.get(&key))
    }

    /// Keeps the history, and returns the deployment after the reconciler's next write: its spec, or else its status.
    pub fn plan_write(&mut self, position: usize) -> MachineDeployment {
        let plan = self.plan(position);
        if let Some(record) = &plan.record {
            let revisions = &mut self.revisions[position];
            revisions.retain(|it| it.metadata.name != record.wanted().metadata.name);
            revisions.push(record.wanted().clone());
        }
        let stored = &self.deployments[position];
        let mut wanted = plan.deployment;
        if wanted.spec != stored.spec || wanted.metadata != stored.metadata {
            wanted.status.clone_from(&stored.status);
        }
        wanted
    }

    /// Runs the safeguards until they have nothing to write.
    pub fn settle(&mut self) {
        for _ in 0..20 {
            let before = self.deployments.clone();
            self.plan_queue();
            for position in 0..before.len() {
                self.deployments[position] = self.plan_write(position);
            }
            if self.deployments == before {
                return;
            }
        }
        panic!("the writes do not end");
    }
}

fn join(machine: &mut Machine, set: &MachineSet, now: Timestamp) {
    let mut status = MachineStatus {
        node_ref: Some(NodeRef {
            name: set.name_any(),
        }),
        ..MachineStatus::default()
    };
    let kind = ConditionType::Available;
    Editor::new(&mut status.conditions, None, now).set(kind, true, Reason::Holds(kind), "");
    machine.status = Some(status);
}
