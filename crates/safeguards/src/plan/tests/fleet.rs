//! Deployments, policies and a clock, with the planners run as the controller runs them.

use std::time::Duration;

use jiff::Timestamp;
use kube::{Resource, ResourceExt};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use trimtab_cluster_api::{
    conditions::{Condition, ConditionType},
    names,
};
use trimtab_common::Key;
use trimtab_lab::merged;

use super::manager::{Pool, parse};
use crate::{
    model::{Cluster, Deployment, Machine, Patch, Revision, Set, policy::PolicyStatus},
    plan::{
        decide::decide,
        deployment::{Family, Plan, View, enforce, observe, requests},
        policy::Policy,
        repair::Summary,
        report::Notice,
        status::{self, Member, Surroundings},
        subject::{Kind, Subject},
    },
};

pub struct Fleet {
    pub pools: Vec<Pool>,
    pub policies: Vec<Policy>,
    pub cluster: Cluster,
    pub now: Timestamp,
    pub is_trimtab_running: bool,
    pub is_admission_in_force: bool,
    /// Of each policy.
    pub statuses: Vec<PolicyStatus>,
    pub notices: Vec<Notice>,
}

/// A deployment as the watches have read it.
pub struct Observed {
    pub deployment: Deployment,
    pub sets: Vec<(Set, Vec<Machine>)>,
    revisions: Vec<Revision>,
}

impl Observed {
    /// With no policy and no parent.
    pub fn view<'a>(&'a self, cluster: &'a Cluster, now: Timestamp) -> View<'a> {
        let sets = self.sets.iter().map(|(set, machines)| Family {
            set,
            machines: machines.iter().collect(),
        });
        View {
            deployment: &self.deployment,
            cluster: Some(cluster),
            parent: None,
            sets: sets.collect(),
            revisions: self.revisions.iter().collect(),
            policies: Vec::new(),
            is_readable: true,
            template_problem: None,
            now,
        }
    }

    pub fn of(pool: &Pool) -> Self {
        let family = |(set, machines): &(_, Vec<_>)| {
            (Set::from(set), machines.iter().map(Machine::from).collect())
        };
        Self {
            deployment: Deployment::from(&pool.deployment),
            sets: pool.sets.iter().map(family).collect(),
            revisions: pool.revisions.iter().cloned().map(Revision::from).collect(),
        }
    }
}

pub fn apply<K: Resource + Serialize + DeserializeOwned>(object: &mut K, patches: &[Patch]) {
    if let Some(patch) = patches.iter().find(|it| it.target.key == Key::of(object)) {
        *object = parse(merged(json!(object), patch.change.clone()));
    }
}

/// Says whether there was anything to write.
pub fn carry_out(pool: &mut Pool, plan: Plan, notices: &mut Vec<Notice>) -> bool {
    for (set, machines) in &mut pool.sets {
        apply(set, &plan.sets);
        machines.iter_mut().for_each(|it| apply(it, &plan.machines));
    }
    if !plan.sets.is_empty() || !plan.machines.is_empty() {
        return true;
    }
    if let Some(patch) = plan.deployment {
        apply(&mut pool.deployment, &[patch]);
        notices.extend(plan.notice);
        return true;
    }
    if let Some(edit) = plan.history.filter(|it| it.to_write().is_some()) {
        pool.revisions
            .retain(|it| it.name_any() != edit.wanted().name_any());
        pool.revisions.push(edit.wanted().clone());
    }
    let Some(patch) = plan.status else {
        return false;
    };
    apply(&mut pool.deployment, &[patch]);
    notices.extend(plan.status_notices);
    true
}

impl Fleet {
    /// Its deployments are `ns/md0` and so on, and no planner has run yet.
    pub fn unsettled(size: usize, policies: &[Value]) -> Self {
        let now = "2026-01-01T00:00:00Z".parse().unwrap();
        let mut fleet = Self {
            pools: (0..size)
                .map(|it| Pool::new(&format!("md{it}"), now))
                .collect(),
            policies: Vec::new(),
            cluster: Cluster::bare(&Key::new("ns", "c")),
            now,
            is_trimtab_running: true,
            is_admission_in_force: true,
            statuses: Vec::new(),
            notices: Vec::new(),
        };
        fleet.set_policies(policies);
        fleet
    }

    /// Under one policy, `p0`.
    pub fn new(size: usize, policy: Value) -> Self {
        let mut fleet = Self::unsettled(size, &[policy]);
        fleet.settle();
        fleet
    }

    /// They are named `p0` and so on. A null leaves that name out.
    pub fn set_policies(&mut self, specs: &[Value]) -> &mut Self {
        let policy = |(number, spec): (usize, &Value)| {
            let spec = merged(
                json!({ "selector": { "matchLabels": { "tier": "w" } } }),
                spec.clone(),
            );
            Policy::new(parse(
                json!({ "metadata": { "name": format!("p{number}") }, "spec": spec }),
            ))
        };
        let present = specs.iter().enumerate().filter(|(_, spec)| !spec.is_null());
        self.policies = present.map(policy).collect();
        self
    }

    fn view<'a>(&'a self, pool: &'a Pool, observed: &'a Observed) -> View<'a> {
        let deployment = &observed.deployment;
        let selects = |policy: &&Policy| {
            policy.selects(Kind::Deployment, &deployment.labels, None)
                || policy.has_invalid_selector()
                    && pool.deployment.policies().any(|it| it == policy.name())
        };
        View {
            policies: self.policies.iter().filter(selects).collect(),
            ..observed.view(&self.cluster, self.now)
        }
    }

    pub fn subject(&self, position: usize) -> Subject {
        let pool = &self.pools[position];
        observe(&self.view(pool, &Observed::of(pool))).unwrap()
    }

    /// A plan for each deployment, and a status for each policy.
    pub fn plan(&self) -> (Vec<Plan>, Vec<PolicyStatus>) {
        let observed: Vec<_> = self.pools.iter().map(Observed::of).collect();
        let pairs = self.pools.iter().zip(&observed);
        let views: Vec<_> = pairs.map(|(pool, it)| self.view(pool, it)).collect();
        let subjects: Vec<_> = views.iter().map(observe).collect();
        let find = |name: &str| self.policies.iter().find(|it| it.name() == name);
        let guarded: Vec<_> = subjects.iter().flatten().collect();
        let decisions = decide(&guarded, find, |_| false, self.now);
        let member = |subject| Member {
            subject,
            decision: &decisions
                .iter()
                .find(|(key, _)| *key == subject.key)
                .unwrap()
                .1,
        };
        let plans = views.iter().zip(&subjects).map(|(view, subject)| {
            let judged = subject
                .as_ref()
                .map(member)
                .map(|it| (it.subject, it.decision));
            enforce(view, judged, self.is_admission_in_force)
        });
        let statuses = self.policies.iter().map(|policy| {
            let own = guarded
                .iter()
                .filter(|it| it.queues().any(|name| name == policy.name()));
            status::of(
                policy,
                own.copied().map(member).collect(),
                &surroundings(),
                self.now,
            )
        });
        (plans.collect(), statuses.collect())
    }

    /// Plans and writes until nothing is left to write.
    pub fn settle(&mut self) -> &mut Self {
        if !self.is_trimtab_running {
            return self;
        }
        for _ in 0..20 {
            let plans;
            (plans, self.statuses) = self.plan();
            let mut has_written = false;
            for (pool, plan) in self.pools.iter_mut().zip(plans) {
                has_written |= carry_out(pool, plan, &mut self.notices);
            }
            if !has_written {
                return self;
            }
        }
        panic!("the planners never come to rest");
    }

    pub fn wait(&mut self, seconds: u64) -> &mut Self {
        self.settle();
        self.now += Duration::from_secs(seconds);
        self.settle()
    }

    /// Lets the manager take so many steps. It sees each edit before Trimtab does.
    pub fn run(&mut self, steps: usize) -> &mut Self {
        for _ in 0..steps {
            self.pools.iter_mut().for_each(|it| it.step(self.now));
            self.settle();
        }
        self
    }

    pub fn patch(&mut self, position: usize, patch: Value) -> &mut Self {
        let deployment = &mut self.pools[position].deployment;
        *deployment = parse(merged(json!(deployment), patch));
        self
    }

    pub fn edit(&mut self, position: usize, template: &str) -> &mut Self {
        let spec = &mut self.pools[position].deployment.spec.group.template.spec;
        spec.infrastructure_ref.name = template.into();
        self
    }

    pub fn edit_all(&mut self, template: &str) -> &mut Self {
        (0..self.pools.len()).for_each(|it| _ = self.edit(it, template));
        self
    }

    pub fn scale(&mut self, position: usize, replicas: i32) -> &mut Self {
        self.pools[position].deployment.spec.group.replicas = Some(replicas);
        self
    }

    pub fn annotate(&mut self, position: usize, key: &str, value: &str) -> &mut Self {
        self.pools[position]
            .deployment
            .annotate(key, Some(value.into()));
        self
    }

    pub fn label(&mut self, position: usize, tier: &str) -> &mut Self {
        self.patch(
            position,
            json!({ "metadata": { "labels": { "tier": tier } } }),
        )
    }

    /// As `kubectl replace` does with a manifest that has no annotations.
    pub fn replace(&mut self, position: usize) -> &mut Self {
        self.pools[position].deployment.metadata.annotations = None;
        self
    }

    pub fn sicken(&mut self, position: usize, set: usize) -> &mut Self {
        self.pools[position].sicken(set, self.now);
        self
    }

    pub fn with_rollback(mut self) -> Self {
        (0..self.pools.len()).for_each(|it| _ = self.annotate(it, names::AUTO_ROLLBACK, "true"));
        self
    }

    /// Does what a subcommand would.
    pub fn request(&mut self, position: usize, plan: impl Fn(&View) -> Plan) -> &mut Self {
        let observed = Observed::of(&self.pools[position]);
        let plan = plan(&self.view(&self.pools[position], &observed));
        let pool = &mut self.pools[position];
        apply(&mut pool.deployment, plan.deployment.as_slice());
        pool.sets
            .iter_mut()
            .for_each(|(set, _)| apply(set, &plan.sets));
        self
    }

    pub fn approve_as(&mut self, position: usize, now: bool) -> &mut Self {
        self.request(position, |view| Plan {
            deployment: requests::approve(view, now),
            ..Plan::default()
        })
    }

    pub fn approve(&mut self, position: usize) -> &mut Self {
        self.approve_as(position, false)
    }

    pub fn resume(&mut self, position: usize) -> &mut Self {
        self.request(position, |view| Plan {
            sets: requests::end_withdrawn_turn(view),
            ..Plan::default()
        })
    }

    pub fn release(&mut self, position: usize) -> &mut Self {
        self.request(position, requests::release)
    }

    pub fn condition(&self, position: usize, kind: ConditionType) -> &Condition {
        self.pools[position].deployment.condition(kind).unwrap()
    }

    pub fn reasons(&self) -> Vec<&str> {
        let reason = |it| &*self.condition(it, ConditionType::RolloutHeld).reason;
        (0..self.pools.len()).map(reason).collect()
    }

    pub fn message(&self, position: usize) -> &str {
        &self.condition(position, ConditionType::RolloutHeld).message
    }

    pub fn counts(&self) -> Vec<String> {
        self.pools.iter().map(Pool::counts).collect()
    }
}

pub fn surroundings() -> Surroundings<'static> {
    Surroundings {
        admission: &Ok(None),
        has_prometheus: true,
        repairs: Summary::default(),
    }
}

pub fn manual() -> Value {
    json!({ "approval": "Manual" })
}

/// A window that is open in the first hour of each day, as when a fleet is made.
pub fn first_hour() -> Value {
    json!({ "windows": [{ "start": "00:00", "duration": "1h" }] })
}
