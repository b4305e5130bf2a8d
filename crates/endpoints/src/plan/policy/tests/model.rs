//! What the tests of this folder share.

use std::time::Duration;

use foldhash::HashMap;
use serde_json::{Value, json};
use tokio::time::Instant;
use trimtab_common::{Key, Text, hosts::Host, probe::Failure, watch::Event};
use trimtab_lab::merged;

use crate::{
    model::{lease::Lease, policy::*, policy_status::EndpointPolicyStatus, *},
    plan::{
        Controller, Edit, Settings,
        policy::{checks::*, observed::*, published::Published, *},
    },
};

pub fn key() -> Key {
    Key::new("shop", "db")
}

pub fn pods(name: &str, rules: Value) -> Value {
    json!({ "name": name, "pods": merged(json!({ "selector": { "matchLabels": { "app": name } } }), rules) })
}

pub fn ip_of(pod: &str) -> String {
    format!("10.1.{}.{}", pod.as_bytes()[0], &pod[1..])
}

pub fn outside(hosts: &[&str]) -> Value {
    json!({ "name": "outside", "external": { "hosts": hosts, "check": { "tcpSocket": { "port": 1 } } } })
}

/// A Service with a policy, whose decisions are written at once.
pub struct Model {
    pub cluster: Cluster,
    /// By spec.
    observed: HashMap<Text, Observed>,
    pub now: Now,
    lease: Option<Lease>,
    pub reason: &'static str,
    pub message: String,
    pub checks: Vec<CheckJob>,
    /// The ready endpoints after each write.
    pub revisions: Vec<Vec<String>>,
}

impl Model {
    pub fn new(spec: Value) -> Self {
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
        let now = Now {
            instant: Instant::now(),
            wall: jiff::Timestamp::from_second(1000).unwrap(),
        };
        let mut model = Self {
            cluster,
            observed: HashMap::default(),
            now,
            lease: None,
            reason: "",
            message: String::new(),
            checks: Vec::new(),
            revisions: Vec::new(),
        };
        model.apply(spec);
        model
    }

    fn declared(&self) -> Option<Policy> {
        self.cluster
            .policies
            .declared(&key())
            .map(|it| (**it).clone())
    }

    /// Creates the policy, or edits it.
    pub fn apply(&mut self, spec: Value) -> &mut Self {
        let mut resource = json!({ "metadata": { "namespace": "shop", "name": "db" } });
        resource["spec"] = spec;
        let mut policy = Policy::from_resource(serde_json::from_value(resource).unwrap());
        policy.status = self.declared().map(|it| it.status).unwrap_or_default();
        self.cluster.apply_policy(Event::Apply(policy));
        self
    }

    pub fn delete_policy(&mut self) -> &mut Self {
        if let Some(policy) = self.declared() {
            self.cluster.apply_policy(Event::Delete(policy));
        }
        self
    }

    pub fn delete_slices(&mut self) -> &mut Self {
        let slices: Vec<_> = self.cluster.all_slices_of(&key()).cloned().collect();
        for slice in slices {
            self.cluster.apply_slice(Event::Delete(slice));
        }
        self
    }

    pub fn edit_service(&mut self, edit: impl FnOnce(&mut Service)) -> &mut Self {
        let mut service = (**self.cluster.service(&key()).unwrap()).clone();
        edit(&mut service);
        self.cluster.apply_service(Event::Apply(service));
        self
    }

    /// Gives the Service a selector annotation for every Pod.
    pub fn adopt(&mut self) -> &mut Self {
        self.edit_service(|it| it.source = PodSource::Annotation(Selector::parse("app").unwrap()))
    }

    /// What is known for each version, as the controller would keep it.
    pub fn observed(&mut self) -> impl Iterator<Item = &mut Observed> {
        let service = self.cluster.service(&key()).unwrap();
        let versions = Versions::of(&self.cluster, service);
        self.observed
            .retain(|spec, _| versions.both().any(|it| it.text == *spec));
        if let Some(rules) = &versions.in_force {
            let status = self.declared().unwrap_or_default().status.backends;
            let restore =
                || Observed::restore(rules, &status, &Published::of(&self.cluster, service));
            self.observed
                .entry(rules.text.clone())
                .or_insert_with(restore);
        }
        if let Some(rules) = &versions.on_trial {
            let start = self.observed.values().next().map(|it| it.for_edit(rules));
            self.observed
                .entry(rules.text.clone())
                .or_insert(start.unwrap_or_default());
        }
        self.observed.values_mut()
    }

    pub fn resolve(&mut self, family: Family, found: Result<&[&str], &str>) -> &mut Self {
        for observed in self.observed() {
            let addresses = found.map(|all| all.iter().map(|it| it.parse().unwrap()).collect());
            let outcome = addresses.map_err(|why| LookupFailure {
                message: why.into(),
                has_no_record: why == "no record",
            });
            observed.see_addresses(&Host::Name("db.example.net".into()), family, outcome);
        }
        self
    }

    /// `name` is an app and a digit, such as `a1`.
    pub fn set_pod(
        &mut self,
        name: &str,
        ready: bool,
        edit: impl FnOnce(&mut Pod, &mut PodHealth),
    ) {
        let key = key().sibling(name);
        let mut pod = Pod {
            target: Target::pod(&key, name),
            key,
            labels: [("app", &name[..1])].into_iter().collect(),
            node: Some("n".into()),
            ready,
            created: 1,
            ready_changed: Some(self.now.wall.as_second()),
            ..Pod::default()
        };
        pod.add_ip(&ip_of(name));
        let mut health = PodHealth::default();
        edit(&mut pod, &mut health);
        pod.health = Shared::new(health);
        self.cluster.apply_pod(Event::Apply(pod));
    }

    pub fn set(&mut self, names: &[&str], ready: bool) -> &mut Self {
        names
            .iter()
            .for_each(|name| self.set_pod(name, ready, |_, _| ()));
        self
    }

    pub fn hold_lease(&mut self, holder: &str) -> &mut Self {
        self.lease = Some(Lease {
            holder: holder.into(),
            renewed: Some(self.now.wall),
            duration: Some(Duration::from_secs(15)),
        });
        self.read_lease()
    }

    /// Has the watch report the Lease `l` as it is.
    pub fn read_lease(&mut self) -> &mut Self {
        let lease = self.lease.clone();
        let now = self.now;
        for observed in self.observed() {
            observed.see_lease(&"l".into(), lease.clone(), now.instant, now.wall);
        }
        self
    }

    pub fn probe(&mut self, ip: &str, passes: bool) -> &mut Self {
        let outcome = if passes {
            Ok(())
        } else {
            Err(Failure::Answer("refused".into()))
        };
        self.finish_check(ip, &outcome, self.now.instant)
    }

    /// The check of `ip` that `began` then ends now.
    pub fn finish_check(
        &mut self,
        ip: &str,
        outcome: &Result<(), Failure>,
        began: Instant,
    ) -> &mut Self {
        let mut jobs = self.checks.clone();
        jobs.retain(|it| it.address.ip().to_string() == ip);
        assert_ne!(jobs, []);
        let now = self.now.instant;
        for observed in self.observed() {
            for job in &jobs {
                observed.see_check(job, outcome.clone(), began, now);
            }
        }
        self
    }

    pub fn status(&self) -> EndpointPolicyStatus {
        self.declared().unwrap().status
    }

    pub fn wait(&mut self, seconds: u64) -> &mut Self {
        self.now.instant += Duration::from_secs(seconds);
        self.now.wall += Duration::from_secs(seconds);
        self
    }

    /// Goes on with only what the cluster stores.
    pub fn restart(&mut self) -> &mut Self {
        let old = std::mem::take(&mut self.cluster);
        let new = &mut self.cluster;
        for node in old.all_nodes() {
            new.apply_node(Event::Apply((**node).clone()));
        }
        new.apply_service(Event::Apply((**old.service(&key()).unwrap()).clone()));
        for pod in old.pods_in(&key().namespace) {
            new.apply_pod(Event::Apply((**pod).clone()));
        }
        for slice in old.all_slices_of(&key()) {
            new.apply_slice(Event::Apply(slice.clone()));
        }
        if let Some(policy) = old.policies.declared(&key()) {
            new.apply_policy(Event::Apply((**policy).clone()));
        }
        self.observed.clear();
        self
    }

    fn decide(&mut self) {
        self.observed().for_each(drop);
        let allowed = ["203.0.113.0/24", "127.0.0.0/8", "2001:db8::/32"];
        let allowed = AllowedRanges(allowed.map(|it| it.parse().unwrap()).into());
        let observed = |rules: &Rules| self.observed.get(&rules.text);
        let Decision {
            routing,
            report,
            followups,
            ..
        } = decide(&self.cluster, &key(), observed, self.now, &allowed);
        self.checks.clear();
        for followup in followups {
            self.observed.get_mut(&followup.rules.text).unwrap().timers = followup.timers;
            self.checks.extend(followup.checks);
        }
        self.reason = report.readiness.reason();
        self.message = report.message();
        self.cluster.policies.set_routing(&key(), routing);
        if let Some(mut policy) = self.declared() {
            policy.status = report.status(&policy.status, self.now.wall);
            self.cluster.apply_policy(Event::Apply(policy));
        }
    }

    /// Decides and writes. Returns the Pods or addresses that are then ready.
    pub fn settle(&mut self) -> Vec<String> {
        self.decide();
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

    pub fn ready(&self) -> Vec<String> {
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

pub const NOTHING: [&str; 0] = [];
