//! A Node in a network namespace of its own, with one Pod. It stands in for the kubelet's port and its heartbeats.

use std::{
    fs::{self, File},
    net::{IpAddr, Ipv4Addr, TcpListener},
    os::fd::AsFd,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::json;

use super::Responder;
use crate::{Child, Client, fixtures, kinds::*, merged, network::configure, wait_until};

/// The kubelet's.
const HEARTBEAT_PERIOD: Duration = Duration::from_secs(10);

/// The Node `node-N`, with the Pod `web-N`.
pub struct Node {
    /// `node-N`
    pub name: String,
    /// The Pod's address.
    pub pod_ip: IpAddr,
    /// The kubelet's port. Nothing accepts from it.
    pub kubelet: Option<TcpListener>,
    leases: Client,
    is_reporting: Arc<AtomicBool>,
    namespace: Child,
    _pod: Responder,
    _stop_heartbeats: mpsc::Sender<()>,
}

impl Node {
    /// Creates the namespace, the Node and its Lease, and the Pod in `ns`. Its addresses are in 198.18.N.0/24.
    pub fn start(ns: &Client, number: u8) -> Self {
        let namespace = Child::spawn(Command::new("unshare").args(["--net", "sleep", "1d"]));
        let path = format!("/proc/{}/ns/net", namespace.id());
        namespace.wait_until("leave our network", || {
            fs::read_link(&path).ok() != fs::read_link("/proc/self/ns/net").ok()
        });
        let [gateway, ip, pod_ip] =
            [1, 2, 3].map(|last| IpAddr::from(Ipv4Addr::new(198, 18, number, last)));
        let name = format!("node-{number}");
        let inside = format!("nsenter --net={path}");
        configure(&format!(
            "ip link add {name} type veth peer name eth0 netns {} && ip address add {gateway}/24 dev {name} && ip link set {name} up \
             && {inside} sh -ec 'ip link set lo up; ip link set eth0 up; ip address add {ip}/24 dev eth0; \
             ip address add {pod_ip}/24 dev eth0; ip route add default via {gateway}'",
            namespace.id()
        ));
        let pod_name = format!("web-{number}");
        // A socket stays in the namespace of the thread that made it.
        let listen = || {
            let file = File::open(&path).expect("the namespace");
            move_into_link_name_space(file.as_fd(), Some(LinkNameSpaceType::Network))
                .expect("our own namespace");
            let kubelet = TcpListener::bind((ip, 10250)).expect("a free address");
            (kubelet, Responder::start((pod_ip, 8080).into(), &pod_name))
        };
        let (kubelet, pod) = thread::scope(|it| it.spawn(listen).join()).expect("two servers");

        let status = json!({ "addresses": [{ "type": "InternalIP", "address": ip }] });
        ns.within("").create(
            NODE,
            merged(fixtures::node(&name, "a"), json!({ "status": status })),
        );
        ns.create(
            POD,
            fixtures::pod(&pod_name, "web", &name, &pod_ip.to_string()),
        );
        let leases = ns.within("kube-node-lease");
        wait_until("the Nodes' namespace", || {
            leases
                .try_create(LEASE, fixtures::lease(&name, &name))
                .is_ok()
        });
        let is_reporting = Arc::new(AtomicBool::new(true));
        Self {
            _stop_heartbeats: send_heartbeats(leases.clone(), name.clone(), is_reporting.clone()),
            name,
            pod_ip,
            kubelet: Some(kubelet),
            leases,
            is_reporting,
            namespace,
            _pod: pod,
        }
    }

    /// Drops every packet, and ends the heartbeats.
    pub fn cut_off(&self) {
        self.is_reporting.store(false, Ordering::Relaxed);
        self.filter("drop");
    }

    /// Drops this share of the packets in each direction.
    pub fn lose_packets(&self, percent: u8) {
        self.filter(&format!("numgen random mod 100 < {percent} drop"));
    }

    /// Undoes either.
    pub fn reconnect(&self) {
        self.filter("accept");
        self.is_reporting.store(true, Ordering::Relaxed);
    }

    /// Renews its Lease now, even while it is cut off.
    pub fn renew(&self) {
        self.leases
            .patch(LEASE, &self.name, fixtures::lease(&self.name, &self.name));
    }

    fn filter(&self, rule: &str) {
        let chain = |hook| {
            format!(
                "add chain ip lab {hook} {{ type filter hook {hook} priority 0; }}; add rule ip lab {hook} {rule}"
            )
        };
        configure(&format!(
            "nsenter --net=/proc/{}/ns/net nft 'flush ruleset; add table ip lab; {}; {}'",
            self.namespace.id(),
            chain("input"),
            chain("output")
        ));
    }
}

/// They end when the sender is dropped.
fn send_heartbeats(
    leases: Client,
    name: String,
    is_reporting: Arc<AtomicBool>,
) -> mpsc::Sender<()> {
    let (stop, stopped) = mpsc::channel();
    thread::spawn(move || {
        while stopped.recv_timeout(HEARTBEAT_PERIOD) == Err(RecvTimeoutError::Timeout) {
            if is_reporting.load(Ordering::Relaxed) {
                drop(leases.try_patch(LEASE, &name, fixtures::lease(&name, &name)));
            }
        }
    });
    stop
}
