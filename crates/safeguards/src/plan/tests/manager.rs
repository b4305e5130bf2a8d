//! One deployment under a model of Cluster API's manager, with `maxSurge: 1` and `maxUnavailable: 0`.

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::ResourceExt;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use trimtab_cluster_api::{
    Machine, MachineDeployment, MachineSet,
    conditions::{ConditionType, Editor, Reason},
    hold, names,
    template::{self, Replacing},
    values::int32,
};

/// The template whose Machines never join.
pub const BAD: &str = "bad";

pub fn parse<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

pub struct Pool {
    pub deployment: MachineDeployment,
    /// Oldest first.
    pub sets: Vec<(MachineSet, Vec<Machine>)>,
    pub revisions: Vec<ControllerRevision>,
    /// The template of each Machine that has been made.
    pub made: Vec<String>,
    /// How many healthy Machines have been deleted.
    pub lost: usize,
    /// The sets that fail a preflight check, and so neither heal nor grow.
    pub blocked: Vec<String>,
}

fn template_of(set: &MachineSet) -> &str {
    &set.spec.template.spec.infrastructure_ref.name
}

fn revision(set: &MachineSet) -> usize {
    set.number(names::REVISION).unwrap_or(0)
}

fn is_sick(machine: &Machine) -> bool {
    machine.holds(ConditionType::HealthCheckSucceeded) == Some(false)
}

impl Pool {
    /// Two Machines of the template `a`.
    pub fn new(name: &str, now: Timestamp) -> Self {
        Self::with(name, json!({}), now)
    }

    /// The same, with `more` merged into the deployment.
    pub fn with(name: &str, more: Value, now: Timestamp) -> Self {
        let reference = json!({ "apiGroup": "example.com", "kind": "HostTemplate", "name": "a" });
        let machine = json!({ "clusterName": "c", "bootstrap": { "dataSecretName": "data" }, "infrastructureRef": reference });
        let deployment = json!({
            "metadata": { "namespace": "ns", "name": name, "uid": name, "labels": { "tier": "w" } },
            "spec": { "clusterName": "c", "replicas": 2, "template": { "spec": machine } },
        });
        let mut pool = Self {
            deployment: parse(trimtab_lab::merged(deployment, more)),
            sets: Vec::new(),
            revisions: Vec::new(),
            made: Vec::new(),
            lost: 0,
            blocked: Vec::new(),
        };
        (0..2).for_each(|_| pool.step(now));
        pool.made.clear();
        pool
    }

    pub fn template(&self) -> &str {
        &self
            .deployment
            .spec
            .group
            .template
            .spec
            .infrastructure_ref
            .name
    }

    pub fn machines(&self) -> impl Iterator<Item = &Machine> {
        self.sets.iter().flat_map(|(_, machines)| machines)
    }

    /// Each set's template, available Machines and Machines.
    pub fn counts(&self) -> String {
        let describe = |(set, machines): &(MachineSet, Vec<Machine>)| {
            let available = machines.iter().filter(|it| it.is_available()).count();
            format!("{} {available}/{}", template_of(set), machines.len())
        };
        self.sets
            .iter()
            .map(describe)
            .collect::<Vec<_>>()
            .join(", ")
    }

    pub fn has_sick_machine(&self) -> bool {
        self.machines().any(is_sick)
    }

    /// Has the first Machine of that set fail its health check.
    pub fn sicken(&mut self, set: usize, now: Timestamp) {
        let status = self.sets[set].1[0].status.get_or_insert_default();
        let mut editor = Editor::new(&mut status.conditions, None, now);
        for kind in [
            ConditionType::Available,
            ConditionType::HealthCheckSucceeded,
            ConditionType::OwnerRemediated,
        ] {
            editor.set(kind, false, Reason::UnhealthyNode, "its Node is not ready");
        }
    }

    /// One reconcile of the deployment, and one of each set.
    pub fn step(&mut self, now: Timestamp) {
        if self.deployment.spec.paused != Some(true)
            && let Some(current) = self.make_current(now)
        {
            self.roll(current);
        }
        (0..self.sets.len()).for_each(|position| self.run_set(position, now));
    }

    /// None if admission refuses that.
    fn make_current(&mut self, now: Timestamp) -> Option<usize> {
        let sets = || self.sets.iter().map(|(set, _)| set);
        let highest = sets().map(revision).max().unwrap_or(0);
        let policies = self
            .deployment
            .annotation(names::POLICIES)
            .map(String::from);
        let current = if let Some(current) = template::current(sets(), &self.deployment, now) {
            let set = &self.sets[current].0;
            if revision(set) == highest {
                return Some(current);
            }
            hold::admits_return(set).then_some(current)?
        } else {
            let spec = &self.deployment.spec.group;
            let brings_mark = policies.is_some() || !sets().any(hold::is_guarded);
            if !brings_mark || !hold::admits_new_set(sets(), &Replacing::of(&spec.template.spec)) {
                return None;
            }
            let name = format!("{}-{}", self.deployment.name_any(), highest + 1);
            let mut set = MachineSet::new(&name, spec.clone());
            set.metadata = parse(
                json!({ "namespace": "ns", "name": name, "uid": name, "creationTimestamp": now }),
            );
            set.spec.replicas = Some(0);
            set.annotations_mut()
                .extend(policies.map(|it| (names::POLICIES.to_owned(), it)));
            self.sets.push((set, Vec::new()));
            self.sets.len() - 1
        };
        let annotations = self.sets[current].0.annotations_mut();
        annotations.insert(names::REVISION.into(), (highest + 1).to_string());
        Some(current)
    }

    fn roll(&mut self, current: usize) {
        let number = revision(&self.sets[current].0).to_string();
        self.deployment.annotate(names::REVISION, Some(number));
        let replicas = self.deployment.spec.group.wanted();
        let occupied =
            |(set, machines): &(MachineSet, Vec<_>)| set.spec.wanted().max(machines.len());
        let available = |(set, machines): &(MachineSet, Vec<Machine>)| {
            let available = machines.iter().filter(|it| it.is_available()).count();
            available.min(set.spec.wanted())
        };
        let room = (replicas + 1).saturating_sub(self.sets.iter().map(occupied).sum());
        let wanted = (self.sets[current].0.spec.wanted() + room).min(replicas);
        self.sets[current].0.spec.replicas = Some(int32(wanted));
        let mut spare = self
            .sets
            .iter()
            .map(available)
            .sum::<usize>()
            .saturating_sub(replicas);
        for position in (0..self.sets.len()).filter(|it| *it != current) {
            let has = available(&self.sets[position]);
            let given = spare.min(has);
            spare -= given;
            self.sets[position].0.spec.replicas = Some(int32(has - given));
        }
        if available(&self.sets[current]) == replicas && self.machines().count() == replicas {
            self.sets = vec![self.sets.swap_remove(current)];
        }
    }

    fn run_set(&mut self, position: usize, now: Timestamp) {
        let (set, machines) = &mut self.sets[position];
        for machine in machines
            .iter_mut()
            .filter(|it| it.status.is_none() && template_of(set) != BAD)
        {
            let available = json!({ "type": "Available", "status": "True", "reason": "Available", "message": "", "lastTransitionTime": now });
            machine.spec.provider_id = Some(machine.name_any());
            machine.status = parse(
                json!({ "nodeRef": { "name": machine.name_any() }, "conditions": [available] }),
            );
        }
        let is_blocked = self.blocked.contains(&set.name_any());
        if !is_blocked
            && self.deployment.annotation(names::REVISION) == Some(&revision(set).to_string())
        {
            machines.retain(|it| !is_sick(it) || !hold::admits_deletion(set, it));
        }
        let is_marked = |it: &Machine| it.annotations().contains_key(names::DELETE_MACHINE);
        machines.sort_by_key(|it| (!is_marked(it), it.is_available()));
        let surplus = machines.len().saturating_sub(set.spec.wanted());
        for position in (0..surplus).rev() {
            if hold::admits_deletion(set, &machines[position]) {
                self.lost += usize::from(machines.remove(position).is_available());
            }
        }
        while machines.len() < set.spec.wanted() && set.may_create() && !is_blocked {
            self.made.push(template_of(set).to_owned());
            let name = format!("{}-{}-{}", set.name_any(), now.as_second(), self.made.len());
            let mut machine = Machine::new(&name, set.spec.template.spec.clone());
            machine.metadata = parse(
                json!({ "namespace": "ns", "name": name, "uid": name, "creationTimestamp": now }),
            );
            machines.push(machine);
        }
    }
}
