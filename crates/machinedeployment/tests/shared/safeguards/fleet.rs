//! Deployments under policies, and the safeguards' process.

use std::{cell::RefCell, path::PathBuf, process::Command};

use jiff::Timestamp;
use trimtab_lab::{kinds::*, provider::*, *};

/// A Cluster with the infrastructure templates `small`, `large`, and `broken`, whose Machines never join.
pub struct Fleet<'a> {
    pub cluster: &'a Cluster,
    pub ns: &'a Client,
    /// What each deployment is made from.
    pub deployment: Value,
    pub template_kind: Kind,
    /// Where the Nodes are.
    pub nodes: Client,
    /// Makes a Machine's Node unready.
    pub sicken: &'a dyn Fn(&Value),
    pub safeguards: Safeguards,
}

/// A process that runs only the safeguards, and can be killed and started again.
pub struct Safeguards {
    kubeconfig: PathBuf,
    namespace: String,
    process: RefCell<Option<Controller>>,
}

impl Safeguards {
    pub fn stopped(kubeconfig: PathBuf, namespace: &str) -> Self {
        Self {
            kubeconfig,
            namespace: namespace.into(),
            process: RefCell::default(),
        }
    }

    pub fn start(&self) {
        self.start_with(&[]);
    }

    pub fn start_with(&self, more: &[&str]) {
        let args = [
            "--leader-elect=false",
            "--controllers=safeguards",
            "--namespace",
            &self.namespace,
        ];
        self.process.replace(Some(Controller::spawn(
            crate::BINARY,
            &self.kubeconfig,
            &[&args, more].concat(),
        )));
    }

    pub fn kill(&self) {
        self.process.take().expect("a process").kill();
    }

    pub fn count(&self, metric: &str, labels: &[&str]) -> u64 {
        let name = format!("trimtab_machinedeployment_{metric}");
        self.process
            .borrow()
            .as_ref()
            .expect("a process")
            .count(&name, labels)
    }
}

/// A policy and its deployments, which have its name as the label `tier`.
pub struct Tier<'a> {
    fleet: &'a Fleet<'a>,
    name: &'a str,
}

impl<'a> Fleet<'a> {
    /// Creates the policy, and waits until it is in force.
    pub fn guard(&'a self, name: &'a str, spec: Value) -> Tier<'a> {
        self.guard_by("selector", name, spec)
    }

    /// The same for the Clusters that have its name as the label `tier`.
    pub fn guard_clusters(&'a self, name: &'a str, spec: Value) -> Tier<'a> {
        self.guard_by("clusterSelector", name, spec)
    }

    fn guard_by(&'a self, selector: &str, name: &'a str, spec: Value) -> Tier<'a> {
        let selectors = json!({
            selector: { "matchLabels": { "tier": name } },
            "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": self.ns.namespace() } },
        });
        let policy = json!({ "metadata": { "name": name }, "spec": merged(selectors, spec) });
        self.cluster.create(ROLLOUT_POLICY, policy);
        let tier = Tier { fleet: self, name };
        tier.await_ready("True");
        tier
    }

    pub fn command(&self, args: &[&str]) -> Output {
        run(Command::new(crate::BINARY)
            .args(args)
            .args(["-n", self.ns.namespace(), "--kubeconfig"])
            .arg(self.cluster.kubeconfig("person")))
    }

    pub fn rollout(&self, args: &[&str]) -> String {
        self.command(&[&["rollout"], args].concat()).succeeded()
    }

    pub fn get(&self, name: &str) -> Value {
        self.ns.get(DEPLOYMENT, name)
    }

    pub fn patch(&self, name: &str, patch: Value) {
        self.ns.patch(DEPLOYMENT, name, patch);
    }

    pub fn switch(&self, name: &str, template: &str) {
        self.patch(
            name,
            machine_spec(&json!({ "infrastructureRef": { "name": template } })),
        );
    }

    pub fn scale(&self, name: &str, replicas: usize) {
        self.patch(name, json!({ "spec": { "replicas": replicas } }));
    }

    pub fn children(&self, kind: Kind, name: &str) -> Vec<Value> {
        self.ns
            .select(kind, &format!("cluster.x-k8s.io/deployment-name={name}"))
    }

    /// The UIDs of its sets and of its Machines that are not being deleted, sorted.
    pub fn living(&self, name: &str) -> Vec<String> {
        let all = [SET, MACHINE]
            .into_iter()
            .flat_map(|kind| self.children(kind, name));
        let living = all.filter(|it| it["metadata"]["deletionTimestamp"].is_null());
        let mut uids: Vec<_> = living
            .map(|it| text(&it["metadata"]["uid"]).to_owned())
            .collect();
        uids.sort();
        uids
    }

    /// The template and the count of available Machines of each set, sorted.
    pub fn sets(&self, name: &str) -> Vec<String> {
        let describe = |set: &Value| {
            let template = text(&set["spec"]["template"]["spec"]["infrastructureRef"]["name"]);
            let count = |field: &str| set["status"][field].as_u64().unwrap_or(0);
            format!(
                "{template} {}/{}",
                count("availableReplicas"),
                count("replicas")
            )
        };
        let mut sets: Vec<_> = self.children(SET, name).iter().map(describe).collect();
        sets.sort();
        sets
    }

    /// The Machines of the set that has `template`.
    pub fn machines_of(&self, name: &str, template: &str) -> Vec<Value> {
        let sets = self.children(SET, name);
        let has_it =
            |set: &&Value| set["spec"]["template"]["spec"]["infrastructureRef"]["name"] == template;
        let set = trimtab_lab::name(sets.iter().find(has_it).expect(template));
        self.ns
            .select(MACHINE, &format!("cluster.x-k8s.io/set-name={set}"))
    }

    /// Waits for the present spec to be judged so, and returns the condition's message.
    #[track_caller]
    pub fn await_reason(&self, name: &str, reason: &str) -> String {
        let mut message = String::new();
        let observe = || {
            let deployment = self.get(name);
            let held = condition(&deployment, "RolloutHeld");
            text(&held["message"]).clone_into(&mut message);
            let is_current = held["observedGeneration"] == deployment["metadata"]["generation"];
            let is_paused = deployment["spec"]["paused"] == true;
            (text(&held["reason"]).to_owned(), is_current, is_paused)
        };
        let is_paused = ["PausedBySomebodyElse", "TakingCharge"].contains(&reason);
        eventually(observe, (reason.to_owned(), true, is_paused));
        message
    }

    /// As [`Self::await_reason`], for a Cluster.
    #[track_caller]
    pub fn await_cluster(&self, name: &str, reason: &str) -> String {
        let observe = || {
            let cluster = self.ns.get(CLUSTER, name);
            let held = condition(&cluster, "RolloutHeld");
            if held["reason"] == reason
                && held["observedGeneration"] == cluster["metadata"]["generation"]
            {
                Ok(text(&held["message"]).to_owned())
            } else {
                Err(held.clone())
            }
        };
        // A whole turn may lie before it.
        poll_for(DEADLINE * 6, observe)
            .unwrap_or_else(|seen| panic!("{name} is not {reason}: {seen}"))
    }

    /// What the API server says against the deletion, which is only tried; nothing if it would be admitted.
    pub fn refusal_to_delete(&self, path: &str) -> String {
        let answer = self.ns.call("DELETE", path, &json!({ "dryRun": ["All"] }));
        answer.err().map(|it| it.message).unwrap_or_default()
    }

    #[track_caller]
    pub fn await_rest(&self, name: &str, sets: &str) {
        self.await_sets(name, sets);
        self.await_reason(name, "NoChange");
    }

    #[track_caller]
    pub fn await_sets(&self, name: &str, sets: &str) {
        // A whole rollout takes several steps, and each may take as long as one wait does.
        let has_them = || match self.sets(name) {
            seen if seen == [sets] => Ok(()),
            seen => Err(seen),
        };
        assert_eq!(poll_for(DEADLINE * 4, has_them), Ok(()), "expected {sets}");
    }

    /// Waits until whoever runs the deployment has tried to act on it as it is: Cluster API's manager is refused, and
    /// Trimtab's own controller reports the generation.
    #[track_caller]
    pub fn await_attempt(&self, name: &str) {
        let refusals = || {
            let requests = self.cluster.requests("manager").into_iter();
            let of_sets = requests.filter(|it| it.resource == "machinesets" && it.code == 422);
            of_sets
                .filter(|it| it.name.starts_with(&format!("{name}-")))
                .count()
        };
        let before = refusals();
        let prompt = json!({ "example.com/prompt": Timestamp::now() });
        self.patch(name, json!({ "metadata": { "annotations": prompt } }));
        wait_until("an attempt at the rollout", || {
            let deployment = self.get(name);
            deployment["status"]["observedGeneration"] == deployment["metadata"]["generation"]
                || refusals() > before
        });
    }

    /// Makes a Machine's Node unready, under a health check.
    pub fn make_sick(&self, deployment: &str, machine: &Value) {
        // A topology deletes a check that has its deployment's name.
        let check = format!("{deployment}-nodes");
        if self.ns.get(HEALTH_CHECK, &check).is_null() {
            let cluster = text(&self.deployment["spec"]["clusterName"]);
            self.ns
                .create(HEALTH_CHECK, health_check(&check, cluster, deployment));
        }
        (self.sicken)(machine);
    }

    /// Makes a Machine sick, and waits until it has gone and the deployment has these sets.
    #[track_caller]
    pub fn see_healed(&self, deployment: &str, machine: &Value, sets: &[&str]) {
        let count = self.children(MACHINE, deployment).len();
        self.make_sick(deployment, machine);
        eventually(|| self.ns.get(MACHINE, name(machine)), Value::Null);
        let with_node = || {
            let machines = self.children(MACHINE, deployment);
            machines
                .iter()
                .filter(|it| it["status"]["nodeRef"].is_object())
                .count()
        };
        eventually(with_node, count);
        eventually(|| self.sets(deployment), sets);
    }

    /// Writes a custom resource to etcd as a restore would, past the API server's rules.
    pub fn store(&self, kind: Kind, object: Value) {
        let (group, _) = kind.api_version.split_once('/').unwrap();
        let namespace = text(&object["metadata"]["namespace"]);
        let mut path = vec!["/registry", group, kind.plural, namespace, name(&object)];
        path.retain(|part| !part.is_empty());
        let key = path.join("/");
        let stored = merged(object, json!({ "metadata": { "resourceVersion": null } }));
        etcd::put(&self.cluster.etcd_url(), [(key, stored)]);
    }

    /// Makes a Machine two hours old, which the API server lets nobody do.
    pub fn backdate(&self, machine: &Value) {
        let created = Timestamp::from_second(Timestamp::now().as_second() - 7200).unwrap();
        let older = json!({ "metadata": { "creationTimestamp": created.to_string() } });
        self.store(MACHINE, merged(machine.clone(), older));
    }
}

impl Tier<'_> {
    /// A deployment's manifest, with `more` merged into it.
    pub fn manifest(&self, name: &str, replicas: usize, more: Value) -> Value {
        let own = json!({
            "apiVersion": DEPLOYMENT.api_version,
            "kind": DEPLOYMENT.name,
            "metadata": { "name": name, "labels": { "tier": self.name } },
            "spec": { "replicas": replicas },
        });
        merged(merged(self.fleet.deployment.clone(), own), more)
    }

    /// A new deployment's first Machines pass no gate, whatever the policy says.
    pub fn deploy(&self, name: &str, replicas: usize, more: Value) {
        let fleet = self.fleet;
        let manifest = self.manifest(name, replicas, more);
        let template = text(&manifest["spec"]["template"]["spec"]["infrastructureRef"]["name"]);
        let sets = format!("{template} {replicas}/{replicas}");
        fleet.ns.create(DEPLOYMENT, manifest);
        fleet.await_rest(name, &sets);
        wait_until("its history", || {
            let history = fleet
                .ns
                .select(REVISION, &format!("trimtab.dev/machinedeployment={name}"));
            history
                .iter()
                .any(|it| it["metadata"]["annotations"]["trimtab.dev/completed"] == "true")
        });
    }

    pub fn policy(&self) -> Value {
        self.fleet.cluster.get(ROLLOUT_POLICY, self.name)
    }

    #[track_caller]
    pub fn await_ready(&self, status: &str) {
        let ready = || {
            let ready = condition(&self.policy(), "Ready").clone();
            if ready["status"] == status {
                Value::Null
            } else {
                json!([ready])
            }
        };
        eventually(ready, Value::Null);
    }

    /// Waits for one of the conditions that are there only while they are true, and returns its message.
    #[track_caller]
    pub fn await_trouble(&self, kind: &str, reason: &str) -> String {
        let mut message = String::new();
        let observe = || {
            let found = condition(&self.policy(), kind).clone();
            text(&found["message"]).clone_into(&mut message);
            found["reason"].clone()
        };
        eventually(observe, reason);
        message
    }

    pub fn edit(&self, spec: Value) {
        self.fleet.cluster.patch(
            ROLLOUT_POLICY,
            self.name,
            Value::from_iter([("spec", spec)]),
        );
    }

    pub fn delete(&self) {
        self.fleet.cluster.delete(ROLLOUT_POLICY, self.name);
    }
}

pub fn manual() -> Value {
    json!({ "approval": "Manual" })
}

pub fn tiered(name: &str) -> Value {
    json!({ "metadata": { "labels": { "tier": name } } })
}

pub fn annotated(key: &str, value: impl Into<Value>) -> Value {
    json!({ "metadata": { "annotations": { key: value.into() } } })
}

/// A daily window that opened `hours` ago, and closes `seconds` from now.
pub fn window(hours: i64, seconds: i64) -> Value {
    let opened = Timestamp::now() - jiff::SignedDuration::from_hours(hours);
    let duration = format!("{}s", hours * 3600 + opened.as_second() % 60 + seconds);
    let start = opened
        .in_tz("Asia/Kolkata")
        .unwrap()
        .strftime("%H:%M")
        .to_string();
    json!({ "windows": [{ "start": start, "duration": duration, "timeZone": "Asia/Kolkata" }] })
}

#[track_caller]
pub fn assert_has(whole: &str, parts: &[&str]) {
    for part in parts {
        assert!(whole.contains(part), "{part:?} is not in {whole}");
    }
}
