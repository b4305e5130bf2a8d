//! Steady change: Pods, Services, Leases, ranges and rollouts. It shrugs off every failure, as users do.
//!
//! A Pod turns ready once and unready once, which lets the observer tell an old state from a new one.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use fastrand::Rng;
use trimtab_lab::{
    fixtures::*,
    kinds::*,
    provider::{self, Provider},
    *,
};

use super::site::Site;

const APPS: usize = 4;
const PODS: usize = APPS * 10;
const PASSING_SERVICES: usize = 24;
const DEPLOYMENTS: usize = 3;
const STEP: Duration = Duration::from_millis(150);
/// A create has no precondition, so a Machine must live longer than any request is delayed, as real ones do.
const BETWEEN_ROLLOUTS: Duration = Duration::from_secs(10);

/// It goes on until dropped.
pub struct Churn {
    stopped: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

struct User {
    servers: Vec<Client>,
    rng: Rng,
    serial: usize,
}

impl Churn {
    /// The provider outlives the churn, so that rollouts can finish.
    pub fn start(site: &Site, mut rng: Rng) -> (Self, Provider) {
        let cluster = &site.cluster;
        cluster.create(NODE, node("n1", "a"));
        let spec = json!({ "cidr": "10.100.0.0/20", "blockPrefixLength": 28, "growAtPercent": 70 });
        cluster.create(
            POOL,
            json!({ "metadata": { "name": "more" }, "spec": spec }),
        );
        let shop = cluster.new_namespace("shop");
        let fleet = Client::new(&site.bystander).new_namespace("fleet");
        (0..APPS).for_each(|number| drop(shop.create(SERVICE, lasting_service(number, &mut rng))));
        shop.create(LEASE, lease("led", ""));
        create_policies(&shop);
        for (name, ..) in policies() {
            let headless =
                json!({ "spec": { "clusterIP": "None", "ipFamilyPolicy": "SingleStack" } });
            shop.create(SERVICE, merged(bare_service(name), headless));
        }
        let provider = Provider::start(cluster, &fleet);
        let kubeconfig = std::fs::read(&site.bystander).expect("a kubeconfig");
        fleet.patch(
            SECRET,
            "c-kubeconfig",
            provider::kubeconfig_secret(&kubeconfig),
        );
        (0..DEPLOYMENTS).for_each(|number| drop(fleet.create(DEPLOYMENT, deployment(number))));

        let mut user = User {
            servers: cluster.servers.iter().map(|it| it.client.clone()).collect(),
            rng,
            serial: 0,
        };
        (0..PODS).for_each(|place| user.replace_pod(place));
        let stopped = Arc::new(AtomicBool::new(false));
        let flag = stopped.clone();
        let thread = thread::spawn(move || {
            let mut rolled = Instant::now();
            let mut turns = (0..DEPLOYMENTS).cycle();
            while !flag.load(Ordering::Relaxed) {
                thread::sleep(STEP);
                user.step();
                if rolled.elapsed() > BETWEEN_ROLLOUTS {
                    user.roll(turns.next().unwrap_or_default());
                    rolled = Instant::now();
                }
            }
        });
        (
            Self {
                stopped,
                thread: Some(thread),
            },
            provider,
        )
    }
}

impl Drop for Churn {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::Relaxed);
        self.thread.take().map(JoinHandle::join);
    }
}

/// Deletes a Service and a deployment. The Service is back at once, for other Pods, and the deployment at its turn.
pub fn recreate(cluster: &Cluster, rng: &mut Rng) {
    let shop = cluster.within("shop");
    let service = lasting_service(rng.usize(..APPS), rng);
    shop.delete(SERVICE, name(&service));
    shop.create(SERVICE, service);
    cluster
        .within("fleet")
        .delete(DEPLOYMENT, name(&deployment(rng.usize(..DEPLOYMENTS))));
}

/// Each policy's name, app and rules: `led` follows a Lease, and `single` has one Pod at a time.
pub fn policies() -> [(&'static str, &'static str, Value); 2] {
    [
        ("led", "app-0", json!({ "leaderLease": "led" })),
        ("single", "app-1", json!({ "maxActive": 1 })),
    ]
}

pub fn create_policies(shop: &Client) {
    for (name, app, rules) in policies() {
        let selector = json!({ "selector": { "matchLabels": { "app": app } } });
        shop.create(ENDPOINT_POLICY, pod_policy(name, merged(selector, rules)));
    }
}

fn lasting_service(number: usize, rng: &mut Rng) -> Value {
    let spec =
        json!({ "clusterIP": "None", "selector": { "app": format!("app-{}", rng.usize(..APPS)) } });
    merged(service(&format!("web-{number}")), json!({ "spec": spec }))
}

fn deployment(number: usize) -> Value {
    let bounds =
        json!({ "maxSurge": usize::from(number != 0), "maxUnavailable": usize::from(number != 1) });
    // By default a Node is left behind when its cluster does not answer for 10 s.
    let machine = json!({ "deletion": { "nodeDeletionTimeoutSeconds": 0 } });
    let spec = json!({ "rollout": { "strategy": { "type": "RollingUpdate", "rollingUpdate": bounds } }, "template": { "spec": machine } });
    merged(
        provider::deployment(&format!("pool-{number}"), 3),
        json!({ "spec": spec }),
    )
}

impl User {
    fn step(&mut self) {
        let pod = self.rng.usize(..PODS);
        let service = self.rng.usize(..PASSING_SERVICES);
        match self.rng.u8(..100) {
            0..50 => self.replace_pod(pod),
            50..58 => drop(self.move_lease(pod - pod % APPS)),
            58..80 => drop(self.fail_pod(pod)),
            80..99 => self.replace_service(service),
            _ => drop(self.delete_block()),
        }
    }

    /// Half of the new Pods take the old one's name. The rest have a name, like each label, that is never seen again.
    fn replace_pod(&mut self, place: usize) {
        self.serial += 1;
        let serial = self.serial;
        let pods = POD.path("shop");
        self.call(
            "DELETE",
            &format!("{pods}?labelSelector=place={place}&gracePeriodSeconds=0"),
            &Value::Null,
        );
        let name = if self.rng.bool() {
            format!("pod-{place}")
        } else {
            format!("pod-{place}-{serial}")
        };
        let ip = format!(
            "10.{}.{}.{}",
            128 + serial / 62_500 % 100,
            serial / 250 % 250,
            serial % 250 + 1
        );
        let labels = json!({ "place": place.to_string(), "serial": serial.to_string() });
        let pod = merged(
            pod(&name, &format!("app-{}", place % APPS), "n1", &ip),
            json!({ "metadata": { "labels": labels } }),
        );
        if let Some(created) = self.call("POST", &pods, &pod) {
            self.set_status(&created, &pod["status"]);
        }
    }

    fn move_lease(&mut self, place: usize) -> Option<Value> {
        let pod = self.pod_at(place)?;
        self.call(
            "PATCH",
            &format!("{}/led", LEASE.path("shop")),
            &lease("led", name(&pod)),
        )
    }

    fn fail_pod(&mut self, place: usize) -> Option<Value> {
        let pod = self.pod_at(place)?;
        self.set_status(&pod, &json!({ "conditions": readiness(false) }))
    }

    fn pod_at(&mut self, place: usize) -> Option<Value> {
        let found = self.call(
            "GET",
            &format!("{}?labelSelector=place={place}", POD.path("shop")),
            &Value::Null,
        )?;
        found["items"].get(0).cloned()
    }

    /// Conditional, since a frozen server may carry it out much later.
    fn set_status(&mut self, pod: &Value, status: &Value) -> Option<Value> {
        let patch = json!({ "metadata": { "resourceVersion": pod["metadata"]["resourceVersion"] }, "status": status });
        self.call(
            "PATCH",
            &format!("{}/{}/status", POD.path("shop"), name(pod)),
            &patch,
        )
    }

    fn replace_service(&mut self, place: usize) {
        self.serial += 1;
        let services = SERVICE.path("shop");
        self.call(
            "DELETE",
            &format!("{services}?labelSelector=place={place}"),
            &Value::Null,
        );
        let labels = json!({ "metadata": { "labels": { "place": place.to_string() } } });
        self.call(
            "POST",
            &services,
            &merged(service(&format!("passing-{}", self.serial)), labels),
        );
    }

    fn delete_block(&mut self) -> Option<Value> {
        let blocks = self.call(
            "GET",
            &format!("{}?labelSelector=trimtab.dev/pool", SERVICE_CIDR.path("")),
            &Value::Null,
        )?;
        let block = self.rng.choice(blocks["items"].as_array()?)?;
        self.call(
            "DELETE",
            &format!("{}/{}", SERVICE_CIDR.path(""), name(block)),
            &Value::Null,
        )
    }

    fn roll(&mut self, number: usize) {
        self.serial += 1;
        let deployments = DEPLOYMENT.path("fleet");
        let fresh = deployment(number);
        let version =
            provider::machine_spec(&json!({ "version": format!("v1.33.{}", self.serial) }));
        if self
            .call(
                "PATCH",
                &format!("{deployments}/{}", name(&fresh)),
                &version,
            )
            .is_none()
        {
            self.call(
                "POST",
                &deployments,
                &merged(
                    fresh,
                    json!({ "apiVersion": DEPLOYMENT.api_version, "kind": DEPLOYMENT.name }),
                ),
            );
        }
    }

    fn call(&mut self, method: &str, path: &str, body: &Value) -> Option<Value> {
        self.rng
            .choice(&self.servers)?
            .call_within(method, path, body, Duration::from_secs(1))
            .ok()
    }
}
