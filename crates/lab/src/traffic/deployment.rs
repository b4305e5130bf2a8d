//! Pods that really answer, behind the Service `web`, rolled as a Deployment rolls them.

use std::{
    collections::VecDeque,
    net::SocketAddr,
    time::{Duration, Instant},
};

use super::{KubeProxy, Responder};
use crate::{Client, fixtures, kinds::*, network::host, text};

const REPLICAS: usize = 2;

/// Pods labelled `app=web`.
pub struct Deployment<'a> {
    ns: Client,
    proxy: &'a KubeProxy,
    pods: VecDeque<Pod>,
    made: u8,
    /// The longest that a Pod serves after its deletion begins. It stops as soon as no rule leads to it.
    pub grace: Duration,
}

struct Pod {
    name: String,
    address: SocketAddr,
    server: Responder,
}

impl<'a> Deployment<'a> {
    /// Creates two Pods. The Service is the caller's to create.
    pub fn start(ns: &Client, proxy: &'a KubeProxy) -> Self {
        Self::with_replicas(ns, proxy, REPLICAS)
    }

    /// The same, with so many.
    pub fn with_replicas(ns: &Client, proxy: &'a KubeProxy, replicas: usize) -> Self {
        let mut deployment = Self {
            ns: ns.clone(),
            proxy,
            pods: VecDeque::new(),
            made: 0,
            // Long enough for a busy machine.
            grace: Duration::from_secs(8),
        };
        (0..replicas).for_each(|_| deployment.add());
        deployment
    }

    /// Where the Service `web` listens.
    pub fn address(&self) -> SocketAddr {
        let service = self.ns.get(SERVICE, "web");
        let ip = text(&service["spec"]["clusterIP"]).parse();
        SocketAddr::new(ip.expect("a cluster IP"), 80)
    }

    /// Replaces every Pod, one at a time.
    pub fn roll(&mut self) {
        for _ in 0..self.pods.len() {
            self.add();
            let old = self.pods.pop_front().expect("a Pod");
            self.ns.delete_with_grace(POD, &old.name, 30);
            let deleted = Instant::now();
            crate::wait_until("the Pod to end", || {
                deleted.elapsed() >= self.grace || !self.proxy.routes_to(&old.address.to_string())
            });
            // A connection that the old rules let through may still be on its way.
            std::thread::sleep(Duration::from_millis(200));
            self.ns.delete(POD, &old.name);
        }
    }

    /// Replaces the oldest Pod, which stops listening as soon as its deletion begins.
    pub fn replace_one_at_once(&mut self) {
        self.add();
        let Pod { name, server, .. } = self.pods.pop_front().expect("a Pod");
        self.ns.delete_with_grace(POD, &name, 30);
        drop(server);
        self.ns.delete(POD, &name);
    }

    /// Whether kube-proxy leads to each of the Pods, and to none of those before them.
    pub fn is_routed(&self) -> bool {
        (1..=self.made).all(|number| {
            let address = address(number);
            self.proxy.routes_to(&address.to_string())
                == self.pods.iter().any(|it| it.address == address)
        })
    }

    fn add(&mut self) {
        self.made += 1;
        let name = format!("web-{}", self.made);
        let address = address(self.made);
        let server = Responder::start(address, &name);
        self.ns.create(
            POD,
            fixtures::pod(&name, "web", "n1", &address.ip().to_string()),
        );
        self.pods.push_back(Pod {
            name,
            address,
            server,
        });
    }
}

fn address(number: u8) -> SocketAddr {
    SocketAddr::new(host(100 + number), 8080)
}
