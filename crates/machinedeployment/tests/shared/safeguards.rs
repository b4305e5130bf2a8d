//! What RolloutPolicies promise, whichever controllers run the Machines. Both suites include this file.

use std::{path::PathBuf, process::Command};

use jiff::Timestamp;
use trimtab_lab::{kinds::*, provider::*, *};

/// A Cluster with the infrastructure templates `small`, `large`, and `broken`, whose Machines never join.
pub struct Fleet<'a> {
    pub ns: &'a Client,
    pub kubeconfig: PathBuf,
    pub etcd_url: String,
    /// What each deployment is made from.
    pub deployment: Value,
    /// Makes a Machine's Node unready.
    pub sicken: &'a dyn Fn(&Value),
}

/// A policy and its deployments, which have its name as the label `tier`.
pub struct Tier<'a> {
    fleet: &'a Fleet<'a>,
    name: &'a str,
}

impl<'a> Fleet<'a> {
    /// Creates the policy, and waits until it is in force.
    pub fn guard(&'a self, name: &'a str, spec: Value) -> Tier<'a> {
        let selectors = json!({
            "selector": { "matchLabels": { "tier": name } },
            "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": self.ns.namespace() } },
        });
        self.ns.within("").create(
            ROLLOUT_POLICY,
            json!({ "metadata": { "name": name }, "spec": merged(selectors, spec) }),
        );
        let tier = Tier { fleet: self, name };
        eventually(
            || condition(&tier.policy(), "Ready")["status"].clone(),
            "True",
        );
        tier
    }

    pub fn command(&self, args: &[&str]) -> Output {
        run(Command::new(crate::BINARY)
            .args(args)
            .args(["-n", self.ns.namespace(), "--kubeconfig"])
            .arg(&self.kubeconfig))
    }

    pub fn get(&self, name: &str) -> Value {
        self.ns.get(DEPLOYMENT, name)
    }

    fn patch(&self, name: &str, patch: Value) {
        self.ns.patch(DEPLOYMENT, name, patch);
    }

    pub fn switch(&self, name: &str, template: &str) {
        self.patch(
            name,
            machine_spec(&json!({ "infrastructureRef": { "name": template } })),
        );
    }

    pub fn children(&self, kind: Kind, name: &str) -> Vec<Value> {
        self.ns
            .select(kind, &format!("cluster.x-k8s.io/deployment-name={name}"))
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

    /// Waits for the present spec to be judged so, and returns the condition's message.
    #[track_caller]
    pub fn await_reason(&self, name: &str, reason: &str) -> String {
        let mut message = String::new();
        let observe = || {
            let deployment = self.get(name);
            let held = condition(&deployment, "RolloutHeld");
            text(&held["message"]).clone_into(&mut message);
            let is_current = held["observedGeneration"] == deployment["metadata"]["generation"];
            (
                text(&held["reason"]).to_owned(),
                is_current,
                deployment["spec"]["paused"] == true,
            )
        };
        eventually(observe, (reason.to_owned(), true, reason != "Allowed"));
        message
    }

    #[track_caller]
    pub fn await_rest(&self, name: &str, sets: &str) {
        eventually(|| self.sets(name), [sets]);
        self.await_reason(name, "NoChange");
    }

    /// Makes the Node of a Machine of the oldest set unready, and returns that Machine's name.
    pub fn sicken_oldest(&self, deployment: &str) -> String {
        // A topology deletes a check that has its deployment's name.
        let cluster = text(&self.deployment["spec"]["clusterName"]);
        self.ns.create(
            HEALTH_CHECK,
            health_check(&format!("{deployment}-nodes"), cluster, deployment),
        );
        let machines = self.children(MACHINE, deployment);
        let oldest = machines
            .iter()
            .min_by_key(|it| text(&it["metadata"]["creationTimestamp"]))
            .unwrap();
        (self.sicken)(oldest);
        name(oldest).to_owned()
    }
}

impl Tier<'_> {
    /// A new deployment's first Machines pass no gate, whatever the policy says.
    pub fn deploy(&self, name: &str, replicas: usize, annotations: Value) {
        let own = json!({ "metadata": { "name": name, "labels": { "tier": self.name } }, "spec": { "replicas": replicas } });
        let own = merged(
            own,
            json!({ "metadata": { "annotations": merged(json!({}), annotations) } }),
        );
        self.fleet
            .ns
            .create(DEPLOYMENT, merged(self.fleet.deployment.clone(), own));
        self.fleet
            .await_rest(name, &format!("small {replicas}/{replicas}"));
        wait_until("its history", || {
            let history = self
                .fleet
                .ns
                .select(REVISION, &format!("trimtab.dev/machinedeployment={name}"));
            history
                .iter()
                .any(|it| it["metadata"]["annotations"]["trimtab.dev/completed"] == "true")
        });
    }

    pub fn policy(&self) -> Value {
        self.fleet.ns.within("").get(ROLLOUT_POLICY, self.name)
    }

    pub fn edit(&self, spec: Value) {
        self.fleet.ns.within("").patch(
            ROLLOUT_POLICY,
            self.name,
            Value::from_iter([("spec", spec)]),
        );
    }

    pub fn delete(&self) {
        self.fleet.ns.within("").delete(ROLLOUT_POLICY, self.name);
    }
}

/// A daily window that opened `hours` ago, and closes `seconds` from now.
fn window(hours: i64, seconds: i64) -> Value {
    let opened = Timestamp::now() - jiff::SignedDuration::from_hours(hours);
    let duration = format!("{}s", hours * 3600 + opened.as_second() % 60 + seconds);
    let start = opened
        .in_tz("Asia/Kolkata")
        .unwrap()
        .strftime("%H:%M")
        .to_string();
    json!({ "windows": [{ "start": start, "duration": duration, "timeZone": "Asia/Kolkata" }] })
}

pub fn approval(fleet: &Fleet) {
    let tier = fleet.guard("approval", json!({ "approval": "Manual" }));
    tier.deploy("manual", 1, json!({}));
    fleet
        .command(&["rollout", "approve", "manual"])
        .refused("has no change to approve");
    fleet.switch("manual", "broken");
    fleet.await_reason("manual", "AwaitingApproval");

    // Held, it scales and heals on the template that it has.
    fleet.patch("manual", json!({ "spec": { "replicas": 2 } }));
    eventually(|| fleet.sets("manual"), ["small 2/2"]);
    let sick = fleet.sicken_oldest("manual");
    eventually(|| fleet.ns.get(MACHINE, &sick), Value::Null);
    eventually(
        || {
            (
                fleet.children(MACHINE, "manual").len(),
                fleet.sets("manual"),
            )
        },
        (2, vec!["small 2/2".into()]),
    );
    fleet.patch("manual", json!({ "spec": { "replicas": 1 } }));
    eventually(|| fleet.sets("manual"), ["small 1/1"]);
    let status = fleet.command(&["status"]).succeeded();
    assert!(
        status.contains("held: RolloutPolicy approval needs approval")
            && status.contains("AwaitingApproval"),
        "{status}"
    );

    let shown = fleet
        .command(&["rollout", "approve", "manual", "--dry-run", "-o", "json"])
        .succeeded();
    let shown: Value = serde_json::from_str(&shown).unwrap();
    fleet.switch("manual", "large");
    fleet
        .command(&[
            "rollout",
            "approve",
            "manual",
            "--change",
            text(&shown["change"]),
        ])
        .refused("has been edited since");
    fleet.await_reason("manual", "AwaitingApproval");
    let plan = fleet.command(&["rollout", "approve", "manual"]).succeeded();
    assert!(
        plan.contains("small -> large") && plan.contains("create 1 new"),
        "{plan}"
    );
    fleet
        .command(&["rollout", "status", "manual", "--timeout=2m"])
        .succeeded();
    fleet.await_rest("manual", "large 1/1");

    // An undo is a change like another, and deleting the policy lets it go.
    let history = fleet.command(&["rollout", "history", "manual"]).succeeded();
    assert!(
        history.contains("small") && history.contains("large") && !history.contains("broken"),
        "{history}"
    );
    fleet.command(&["rollout", "undo", "manual"]).succeeded();
    fleet.await_reason("manual", "AwaitingApproval");
    tier.delete();
    eventually(|| fleet.sets("manual"), ["small 1/1"]);
    let released = fleet.get("manual");
    assert!(
        !released.to_string().contains("trimtab.dev/rollout-")
            && condition(&released, "RolloutHeld").is_null(),
        "{released:#}"
    );
}

pub fn windows(fleet: &Fleet) {
    let tier = fleet.guard("windows", window(2, -3600));
    tier.deploy("nightly", 2, json!({}));
    fleet.switch("nightly", "broken");
    assert!(
        fleet
            .await_reason("nightly", "OutsideWindow")
            .contains("opens at")
    );
    assert_eq!(fleet.sets("nightly"), ["small 2/2"]);

    // The broken template keeps the rollout under way until the window closes by itself.
    tier.edit(window(1, 3600));
    eventually(|| fleet.sets("nightly"), ["broken 0/1", "small 2/2"]);
    tier.edit(window(1, 3));
    fleet.await_reason("nightly", "OutsideWindow");
    let sick = fleet.sicken_oldest("nightly");
    eventually(|| tier.policy()["status"]["unhealedMachines"].take(), 1);
    assert!(fleet.ns.get(MACHINE, &sick)["metadata"]["deletionTimestamp"].is_null());

    fleet.switch("nightly", "large");
    fleet.await_reason("nightly", "OutsideWindow");
    tier.edit(window(1, 3600));
    fleet.await_rest("nightly", "large 2/2");
    eventually(|| tier.policy()["status"]["unhealedMachines"].take(), 0);
}

pub fn order_and_soak(fleet: &Fleet) {
    let tier = fleet.guard(
        "order",
        json!({ "approval": "Manual", "maxConcurrent": 1, "soak": "1h" }),
    );
    tier.deploy("alpha", 1, json!({}));
    tier.deploy("omega", 1, json!({ "trimtab.dev/rollout-order": "-1" }));
    for name in ["alpha", "omega"] {
        fleet.switch(name, "large");
        fleet.await_reason(name, "AwaitingApproval");
    }
    tier.edit(json!({ "approval": "Automatic" }));
    assert!(
        fleet
            .await_reason("alpha", "Soaking")
            .contains("/omega has soaked until")
    );
    eventually(
        || [fleet.sets("omega"), fleet.sets("alpha")],
        [["large 1/1"], ["small 1/1"]],
    );
    let entry = |name, state| json!({ "deployment": format!("{}/{name}", fleet.ns.namespace()), "state": state });
    eventually(
        || tier.policy()["status"]["queue"].take(),
        json!([entry("omega", "Soaking"), entry("alpha", "Soaking")]),
    );
    tier.edit(json!({ "soak": "5s" }));
    fleet.await_rest("alpha", "large 1/1");
    eventually(|| tier.policy()["status"]["queue"].take(), Value::Null);
}

pub fn a_bad_canary(fleet: &Fleet) {
    let tier = fleet.guard("canary", json!({ "maxConcurrent": 1 }));
    tier.deploy("first", 1, json!({}));
    tier.deploy("second", 1, json!({}));
    let annotate = |key: &str, value: Option<&str>| {
        fleet.patch(
            "first",
            json!({ "metadata": { "annotations": { key: value } } }),
        );
    };
    fleet.switch("first", "broken");
    fleet.switch("second", "broken");
    eventually(|| fleet.sets("first"), ["broken 0/1", "small 1/1"]);
    annotate("trimtab.dev/progress-deadline", Some("2s"));
    assert!(
        fleet
            .await_reason("second", "EarlierRolloutFailed")
            .contains("/first has stalled")
    );
    wait_until("the policy to name it", || {
        text(&condition(&tier.policy(), "Stalled")["message"]).contains("/first")
    });
    assert_eq!(
        fleet
            .command(&["rollout", "status", "first", "--timeout=1m"])
            .code,
        1
    );

    annotate("trimtab.dev/auto-rollback", Some("true"));
    fleet.ns.wait_for_event("first", "RolledBack");
    fleet.await_rest("first", "small 1/1");
    eventually(
        || condition(&tier.policy(), "Stalled")["reason"].clone(),
        "Withdrawn",
    );
    assert_eq!(fleet.sets("second"), ["small 1/1"]);

    // A correction goes ahead once somebody says so.
    fleet.switch("second", "large");
    fleet.await_reason("second", "EarlierRolloutFailed");
    fleet.command(&["rollout", "resume", "first"]).succeeded();
    fleet.await_rest("second", "large 1/1");
}

/// Writes a custom resource to etcd as a restore would, past the API server's rules.
pub fn store(fleet: &Fleet, kind: Kind, object: Value) {
    let (group, _) = kind.api_version.split_once('/').unwrap();
    let namespace = text(&object["metadata"]["namespace"]);
    let mut path = vec!["/registry", group, kind.plural, namespace, name(&object)];
    path.retain(|part| !part.is_empty());
    let key = path.join("/");
    let stored = merged(object, json!({ "metadata": { "resourceVersion": null } }));
    etcd::put(&fleet.etcd_url, [(key, stored)]);
}

/// Makes a Machine two hours old, which the API server lets nobody do.
pub fn backdate(fleet: &Fleet, machine: &Value) {
    let created = Timestamp::from_second(Timestamp::now().as_second() - 7200).unwrap();
    let older = json!({ "metadata": { "creationTimestamp": created.to_string() } });
    store(fleet, MACHINE, merged(machine.clone(), older));
}

pub fn machine_age(fleet: &Fleet) {
    let tier = fleet.guard("age", json!({ "approval": "Manual" }));
    tier.deploy("aged", 1, json!({}));
    let before = fleet.children(MACHINE, "aged").remove(0);
    backdate(fleet, &before);
    tier.edit(json!({ "maxMachineAge": "1h" }));
    assert!(
        fleet
            .ns
            .wait_for_event("aged", "MachineTooOld")
            .contains(name(&before))
    );
    fleet.await_reason("aged", "AwaitingApproval");
    assert_eq!(fleet.sets("aged"), ["small 1/1"]);
    fleet.command(&["rollout", "approve", "aged"]).succeeded();
    eventually(|| fleet.ns.get(MACHINE, name(&before)), Value::Null);
    fleet.await_rest("aged", "small 1/1");
}

pub fn pauses(fleet: &Fleet) {
    let tier = fleet.guard("pauses", json!({ "approval": "Manual" }));
    tier.deploy("shared", 1, json!({}));
    let unpaused = merged(
        machine_spec(&json!({ "infrastructureRef": { "name": "broken" } })),
        json!({ "spec": { "paused": false } }),
    );
    fleet.patch("shared", unpaused);
    fleet.await_reason("shared", "AwaitingApproval");
    fleet.ns.wait_for_event("shared", "PauseRestored");
    println!(
        "An edit that cleared spec.paused left {:?}",
        fleet.sets("shared")
    );
    fleet.switch("shared", "small");
    fleet.await_rest("shared", "small 1/1");

    fleet.command(&["rollout", "pause", "shared"]).succeeded();
    tier.edit(json!({ "approval": "Automatic" }));
    fleet.switch("shared", "large");
    fleet.await_reason("shared", "PausedBySomebodyElse");
    tier.edit(
        json!({ "windows": [{ "start": "00:00", "duration": "24h", "timeZone": "+02:00" }] }),
    );
    fleet.command(&["rollout", "resume", "shared"]).succeeded();
    assert!(
        fleet
            .await_reason("shared", "InvalidPolicy")
            .contains("spec.windows[0].timeZone")
    );
    eventually(
        || condition(&tier.policy(), "Ready")["reason"].clone(),
        "InvalidSpec",
    );

    let second = fleet.guard(
        "pauses-too",
        json!({ "selector": { "matchLabels": { "tier": "pauses" } }, "approval": "Manual" }),
    );
    tier.edit(json!({ "windows": null }));
    assert!(
        fleet
            .await_reason("shared", "AwaitingApproval")
            .contains("pauses-too")
    );
    assert_eq!(fleet.sets("shared"), ["small 1/1"]);
    second.delete();
    fleet.await_rest("shared", "large 1/1");
}
