//! Checks that under a fault each controller is right, or else unready.
//!
//! "Right" is tried with a canary: a new object to which the controller must answer. It is put straight into etcd,
//! since the fault may be in the API servers.

use std::time::{Duration, Instant};

use anyhow::ensure;
use trimtab_lab::{kinds::*, suite::CONTROLLERS, *};

use super::{observer::Observer, site::Site};

pub const BOUND: Duration = Duration::from_secs(30);

struct Canary {
    controller: &'static str,
    kind: Kind,
    key: String,
    /// The key that the controller's answer is written to.
    answer: String,
    spec: Value,
}

pub struct Trial {
    name: String,
    canaries: [Canary; 3],
    began: Instant,
}

impl Trial {
    pub fn begin(site: &Site) -> Self {
        let url = site.cluster.etcd_url();
        let number = etcd::revision(&url);
        let name = format!("canary-{number}");
        let range = format!("/registry/servicecidrs/{name}");
        let deployment = format!("/registry/cluster.x-k8s.io/machinedeployments/default/{name}");
        let canaries = [
            Canary {
                controller: "endpoints",
                kind: SERVICE,
                key: format!("/registry/services/specs/default/{name}"),
                answer: format!("/registry/services/endpoints/default/{name}"),
                spec: json!({ "clusterIP": "None", "clusterIPs": ["None"], "selector": { "app": name } }),
            },
            Canary {
                controller: "servicecidr-bootstrap",
                kind: SERVICE_CIDR,
                key: range.clone(),
                answer: range,
                spec: json!({ "cidrs": [format!("fd00:{:x}::/124", number % 0xffff + 1)] }),
            },
            Canary {
                controller: "machinedeployment",
                kind: DEPLOYMENT,
                key: deployment.clone(),
                answer: deployment,
                spec: provider::deployment(&name, 0)["spec"].take(),
            },
        ];
        let stored = canaries.iter().map(|canary| {
            let namespace = if canary.controller == "servicecidr-bootstrap" { "" } else { "default" };
            let metadata = json!({ "name": name, "namespace": namespace, "uid": format!("{name}-{}", canary.controller), "generation": 1 });
            let object = json!({ "apiVersion": canary.kind.api_version, "kind": canary.kind.name, "metadata": metadata, "spec": canary.spec });
            (canary.key.clone(), object)
        });
        etcd::put(&url, stored);
        Self {
            name,
            canaries,
            began: Instant::now(),
        }
    }

    /// Waits until each controller has answered, or has no ready replica. With `is_outage`, no server answers, and so
    /// even a controller without a canary must be unready.
    pub fn await_verdict(
        &self,
        site: &Site,
        observer: &Observer,
        is_outage: bool,
        bound: Duration,
    ) -> anyhow::Result<Duration> {
        let mut silent = CONTROLLERS.to_vec();
        loop {
            let asked = self.began.elapsed();
            silent.retain(|&controller| {
                let is_right = match self.canaries.iter().find(|it| it.controller == controller) {
                    Some(canary) => observer.has_answer(&canary.answer),
                    None => !is_outage,
                };
                !is_right && site.has_ready_replica(controller)
            });
            if silent.is_empty() {
                return Ok(asked);
            }
            ensure!(
                asked < bound,
                "after {asked:.0?}, {silent:?} are ready and have not answered {}",
                self.name
            );
            std::thread::sleep(Duration::from_millis(200));
        }
    }

    /// Once the faults have ended, every controller must answer.
    pub fn end(self, site: &Site, observer: &Observer) {
        for canary in &self.canaries {
            wait_until(
                &format!("{} to answer {}", canary.controller, self.name),
                || observer.has_answer(&canary.answer),
            );
            let scope = if canary.controller == "servicecidr-bootstrap" {
                ""
            } else {
                "default"
            };
            site.cluster.within(scope).delete(canary.kind, &self.name);
        }
    }
}
