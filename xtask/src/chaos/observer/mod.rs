//! Follows etcd's history, which orders every write to every kind, and checks each against the rules.
//! It knows the objects only as JSON, and shares no code with the planners.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    net::IpAddr,
    sync::Arc,
    time::Instant,
};

use anyhow::ensure;
use ipnet::IpNet;
use parking_lot::Mutex;
use trimtab_lab::{provider::is_rolled_out, *};

#[derive(Clone)]
pub struct Observer {
    url: String,
    history: Arc<Mutex<History>>,
}

#[derive(Default)]
struct History {
    revision: u64,
    last_change: Option<Instant>,
    /// By kind, then by etcd key.
    objects: HashMap<String, BTreeMap<String, Value>>,
    /// By UID: each Pod's app and IP, and each Service's selected app. They outlive their objects.
    pods: HashMap<String, (Value, Value)>,
    selectors: HashMap<String, Value>,
    /// The UIDs of a Service, and of a Pod that its slices have stopped sending traffic to.
    withdrawn: HashSet<(String, String)>,
    /// By UID: every address that an Endpoints has listed.
    listed: HashMap<String, HashSet<String>>,
    /// By name: the rules of each policy's one backend. They outlive their policies.
    policies: HashMap<String, Value>,
    /// Each name that has held the application's Lease, in order, from the last one that was published.
    holders: Vec<String>,
    counts: BTreeMap<&'static str, usize>,
    violations: Vec<String>,
}

fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

fn owner(object: &Value) -> &str {
    let mut owners = items(&object["metadata"]["ownerReferences"]);
    owners
        .find(|owner| owner["controller"] == true)
        .map_or("", |owner| text(&owner["uid"]))
}

fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

fn is_available(machine: &Value) -> bool {
    condition(machine, "Available")["status"] == "True" && !is_deleting(machine)
}

fn networks(range: &Value) -> Vec<IpNet> {
    items(&range["spec"]["cidrs"])
        .filter_map(|cidr| text(cidr).parse().ok())
        .collect()
}

impl Observer {
    pub fn start(url: &str) -> Self {
        let observer = Self {
            url: url.into(),
            history: Arc::default(),
        };
        let url = observer.url.clone();
        let history = observer.history.clone();
        std::thread::spawn(move || {
            etcd::follow(&url, |revision, key, object| {
                history.lock().apply(revision, &key, &object);
            })
        });
        observer
    }

    /// Waits until all that has happened so far has been seen, and returns that revision.
    pub fn catch_up(&self) -> u64 {
        let now = etcd::revision(&self.url);
        wait_until("the observer to catch up", || {
            self.history.lock().revision >= now
        });
        now
    }

    /// Whether a controller has written the object at `key`, which is either missing or bare until then.
    pub fn has_answer(&self, key: &str) -> bool {
        let history = self.history.lock();
        let mut found = history
            .objects
            .values()
            .filter_map(|objects| objects.get(key));
        found.any(|object| {
            let metadata = &object["metadata"];
            [
                &metadata["managedFields"],
                &metadata["finalizers"],
                &object["status"]["conditions"],
            ]
            .iter()
            .any(|it| !it.is_null())
        })
    }

    /// When anything that a controller keeps last changed.
    pub fn last_change(&self) -> Instant {
        self.history.lock().last_change.unwrap_or_else(Instant::now)
    }

    pub fn verdict(&self) -> anyhow::Result<()> {
        self.catch_up();
        let violations = &self.history.lock().violations;
        ensure!(
            violations.is_empty(),
            "{} violations:\n{}",
            violations.len(),
            violations[..violations.len().min(10)].join("\n")
        );
        Ok(())
    }

    /// Checks the settled cluster too, and says how much was checked.
    pub fn conclude(&self) -> anyhow::Result<String> {
        self.catch_up();
        let mut history = self.history.lock();
        let leftovers = history.leftovers();
        history.violations.extend(leftovers);
        let counts = history.counts.clone();
        let pods = history.pods.len();
        drop(history);
        self.verdict()?;
        ensure!(
            counts.len() == 5,
            "some rule had nothing to check: {counts:?}"
        );
        Ok(format!(
            "No violation over {pods} Pods and these writes: {counts:?}"
        ))
    }
}

impl History {
    fn all(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.objects
            .get(kind)
            .into_iter()
            .flat_map(BTreeMap::values)
    }

    fn find(&self, kind: &str, wanted: &str) -> Option<&Value> {
        self.all(kind).find(|object| uid(object) == wanted)
    }

    /// `new` is null for a deletion.
    fn apply(&mut self, revision: u64, key: &str, new: &Value) {
        self.revision = revision;
        let stored = self
            .objects
            .iter()
            .find_map(|(kind, objects)| Some((kind.clone(), objects.get(key)?.clone())));
        let (kind, old) = stored.unwrap_or_else(|| (text(&new["kind"]).to_owned(), Value::Null));
        if kind == "Lease" && key.contains("/shop/") {
            self.holders
                .push(text(&new["spec"]["holderIdentity"]).into());
        }
        if ["", "Lease", "Event"].contains(&&*kind) {
            return;
        }
        self.last_change = Some(Instant::now());
        let service = owner(if new.is_null() { &old } else { new }).to_owned();
        let before = if kind == "EndpointSlice" {
            self.served_by(&service)
        } else {
            BTreeSet::new()
        };
        let objects = self.objects.entry(kind.clone()).or_default();
        if new.is_null() {
            objects.remove(key);
        } else {
            objects.insert(key.into(), new.clone());
        }
        let (rule, faults) = match &*kind {
            "Pod" if !new.is_null() => {
                let facts = (
                    new["metadata"]["labels"]["app"].clone(),
                    new["status"]["podIP"].clone(),
                );
                return drop(self.pods.insert(uid(new).into(), facts));
            }
            "EndpointPolicy" if !new.is_null() => {
                let rules = new["spec"]["backends"][0]["pods"].clone();
                return drop(self.policies.insert(name(new).into(), rules));
            }
            "Service" => {
                let selector = match self.policies.get(name(new)) {
                    Some(rules) => &rules["selector"]["matchLabels"],
                    None => &new["spec"]["selector"],
                };
                return drop(
                    self.selectors
                        .insert(uid(new).into(), selector["app"].clone()),
                );
            }
            "Endpoints" | "EndpointSlice" if key.ends_with("/default/kubernetes") => {
                let is_empty = fixtures::addresses(new).is_empty() && new["endpoints"][0].is_null();
                (
                    "default/kubernetes",
                    if is_empty {
                        vec!["it is empty".to_owned()]
                    } else {
                        Vec::new()
                    },
                )
            }
            "Endpoints" if !new.is_null() => {
                let listed = self.listed.entry(uid(new).into()).or_default();
                listed.extend(fixtures::addresses(new));
                return;
            }
            "EndpointSlice" if self.listed.contains_key(&service) => {
                ("slices", self.check_mirrored_slice(&service, new))
            }
            "EndpointSlice" if self.policy_of(&service).is_some() => {
                ("policies", self.check_policy(&service, &before, new))
            }
            "EndpointSlice" => ("slices", self.check_slice(&service, &before, new)),
            "ServiceCIDR" => ("ranges", self.check_range(&old, new)),
            "Machine" if !new.is_null() => match self.check_machine(&old, new) {
                Some(faults) => ("Machines", faults),
                None => return,
            },
            _ => return,
        };
        *self.counts.entry(rule).or_default() += 1;
        let now = jiff::Timestamp::now();
        self.violations.extend(
            faults
                .iter()
                .map(|fault| format!("{now:.3}, revision {revision}, {key}: {fault}")),
        );
    }

    /// The UIDs of the Pods that a Service's slices send traffic to.
    fn served_by(&self, service: &str) -> BTreeSet<String> {
        let slices = self
            .all("EndpointSlice")
            .filter(|slice| owner(slice) == service);
        let ready = slices
            .flat_map(|slice| items(&slice["endpoints"]))
            .filter(|it| it["conditions"]["ready"] == true);
        ready
            .map(|endpoint| text(&endpoint["targetRef"]["uid"]).to_owned())
            .collect()
    }

    fn policy_of(&self, service: &str) -> Option<&Value> {
        self.policies.get(name(self.find("Service", service)?))
    }

    fn check_policy(
        &mut self,
        service: &str,
        before: &BTreeSet<String>,
        slice: &Value,
    ) -> Vec<String> {
        let served = self.served_by(service);
        if served.len() > 1 {
            return vec![format!("two Pods are ready at once: {served:?}")];
        }
        // A Pod under `maxActive` stays while it is ready, like any other.
        if self
            .policy_of(service)
            .is_some_and(|rules| rules["leaderLease"].is_null())
        {
            return self.check_slice(service, before, slice);
        }
        let mut faults = Vec::new();
        for pod in items(&slice["endpoints"]).map(|it| text(&it["targetRef"]["name"])) {
            match self.holders.iter().position(|it| it == pod) {
                Some(position) => drop(self.holders.drain(..position)),
                None => faults.push(format!(
                    "{pod} is published, but has not held the Lease since the last Pod that was"
                )),
            }
        }
        faults
    }

    fn check_mirrored_slice(&self, endpoints: &str, slice: &Value) -> Vec<String> {
        items(&slice["endpoints"])
            .map(|endpoint| text(&endpoint["addresses"][0]))
            .filter(|address| !self.listed[endpoints].contains(*address))
            .map(|address| format!("{address} is mirrored, though its Endpoints never listed it"))
            .collect()
    }

    fn check_slice(
        &mut self,
        service: &str,
        before: &BTreeSet<String>,
        slice: &Value,
    ) -> Vec<String> {
        let mut faults = Vec::new();
        for endpoint in items(&slice["endpoints"]) {
            let expected = self
                .selectors
                .get(service)
                .map(|app| (app.clone(), endpoint["addresses"][0].clone()));
            if expected.is_none()
                || self.pods.get(text(&endpoint["targetRef"]["uid"])) != expected.as_ref()
            {
                faults.push(format!(
                    "{} is published for the wrong Service",
                    endpoint["targetRef"]["name"]
                ));
            }
        }
        if self.find("Service", service).is_none() {
            return faults;
        }
        let after = self.served_by(service);
        for pod in before.difference(&after) {
            if let Some(pod) = self
                .find("Pod", pod)
                .filter(|it| condition(it, "Ready")["status"] == "True" && !is_deleting(it))
            {
                faults.push(format!("{} has left, though it stays ready", name(pod)));
            }
            self.withdrawn.insert((service.into(), pod.clone()));
        }
        let returned = after
            .difference(before)
            .filter(|&pod| self.withdrawn.contains(&(service.into(), pod.clone())));
        faults.extend(
            returned.map(|pod| format!("the Pod {pod} is back, which undoes a newer write")),
        );
        faults
    }

    fn check_range(&self, old: &Value, new: &Value) -> Vec<String> {
        let others: Vec<_> = self
            .all("ServiceCIDR")
            .filter(|it| uid(it) != uid(new))
            .flat_map(networks)
            .collect();
        let mut faults = Vec::new();
        for own in networks(new) {
            let overlapping = others
                .iter()
                .filter(|other| other.contains(&own) || own.contains(*other));
            faults.extend(overlapping.map(|other| format!("it overlaps {other}")));
        }
        // One that never got its finalizer was not a controller's to release.
        let is_released = new.is_null() && is_deleting(old);
        let addresses = self
            .all("IPAddress")
            .filter_map(|address| name(address).parse::<IpAddr>().ok());
        let stranded = addresses
            .filter(|it| is_released && networks(old).iter().any(|range| range.contains(it)));
        faults.extend(stranded.map(|address| format!("it is released while {address} is in use")));
        faults
    }

    /// None if it has no living deployment to be judged by, so that it does not count as checked.
    fn check_machine(&self, old: &Value, new: &Value) -> Option<Vec<String>> {
        let deployment_of = |machine| {
            self.find(
                "MachineDeployment",
                owner(self.find("MachineSet", owner(machine))?),
            )
        };
        let deployment = deployment_of(new).filter(|deployment| !is_deleting(deployment))?;
        let machines: Vec<_> = self
            .all("Machine")
            .filter(|it| deployment_of(it).map(uid) == Some(uid(deployment)))
            .collect();
        let number = |value: &Value| usize::try_from(value.as_u64()?).ok();
        let replicas = number(&deployment["spec"]["replicas"])?;
        let bounds = &deployment["spec"]["rollout"]["strategy"]["rollingUpdate"];
        let surge = number(&bounds["maxSurge"])?;
        let unavailable = number(&bounds["maxUnavailable"])?;
        let available = machines
            .iter()
            .filter(|machine| is_available(machine))
            .count();
        let mut faults = Vec::new();
        if old.is_null() && machines.len() > replicas + surge {
            faults.push(format!("it makes {} Machines", machines.len()));
        }
        if is_available(old) && is_deleting(new) && available + unavailable < replicas {
            faults.push(format!("its deletion leaves {available} available"));
        }
        Some(faults)
    }

    fn leftovers(&self) -> Vec<String> {
        let names = |kind| {
            self.all(kind)
                .map(|it| name(it).trim_start_matches("fleet-"))
                .filter(|it| *it != "n1")
                .collect::<BTreeSet<_>>()
        };
        let unfinished = self
            .all("MachineDeployment")
            .filter(|it| !is_rolled_out(it));
        let mut faults: Vec<_> = unfinished
            .map(|it| format!("{} has not rolled out: {}", name(it), it["status"]))
            .collect();
        for (kind, partner) in [
            ("SimMachine", "Machine"),
            ("SimConfig", "Machine"),
            ("Node", "Machine"),
            ("Endpoints", "Service"),
        ] {
            let own = names(kind);
            let partners = names(partner);
            faults.extend(
                own.symmetric_difference(&partners)
                    .map(|it| format!("{it} is only one of a {kind} and a {partner}")),
            );
        }
        let counts =
            ["MachineDeployment", "MachineSet", "Machine"].map(|kind| self.all(kind).count());
        if counts != [counts[0], counts[0], counts[0] * 3] {
            faults.push(format!(
                "there are {counts:?} deployments, sets and Machines"
            ));
        }
        faults
    }
}
