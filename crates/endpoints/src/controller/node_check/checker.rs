//! Keeps a check running for each Node, and hands the rules' verdict to the Services.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use parking_lot::Mutex;
use tokio::{runtime::Handle, time::Instant};
use tracing::{info, warn};
use trimtab_common::{
    Key, Process, Queue, Text,
    process::WatchHandle,
    watch::{Event, Source},
};

use super::prober::Prober;
use crate::{
    controller::{metrics, state::State},
    model::{
        Cluster,
        collections::LEASES,
        silent_nodes::{self, SilentNodes},
    },
    plan::node_check::{NodeCheck, Reach, Sight, Summary},
};

/// It is locked before the [`State`], never after.
pub struct Checker {
    rules: NodeCheck,
    /// As of the last review.
    pub silent: SilentNodes,
    /// Has one key, which is added when the silent Nodes change.
    pub record_queue: Queue<Key>,
    state: Arc<Mutex<State>>,
    thread: Handle,
    started: Instant,
    probers: HashMap<Text, Prober>,
    summary: Summary,
    /// Only while a renewal would matter, since 5,000 Nodes renew 500 times a second.
    renewals: Option<WatchHandle>,
}

impl Checker {
    pub fn new(rules: NodeCheck, state: Arc<Mutex<State>>, thread: Handle) -> Self {
        Self {
            rules,
            silent: SilentNodes::default(),
            record_queue: Queue::new("node_check"),
            state,
            thread,
            started: Instant::now(),
            probers: HashMap::default(),
            summary: Summary::default(),
            renewals: None,
        }
    }

    /// Takes in the Lease on which the leader lists what it has withdrawn.
    pub fn on_record(&mut self, event: Event<Lease>) {
        if let Event::InitApply(lease) | Event::Apply(lease) = event {
            let listed = SilentNodes::listed_on(&lease, jiff::Timestamp::now());
            self.rules.adopt(listed.withdrawn);
            self.publish(&mut self.state.clone().lock());
        }
    }

    /// `own` leads back to this checker.
    pub fn review(&mut self, process: &Process, own: &Weak<Mutex<Self>>) {
        let state = self.state.clone();
        let state = &mut *state.lock();
        // A share of some of the Nodes would mean nothing.
        if state.is_listing_nodes {
            return;
        }
        let sights = self.follow_nodes(&state.cluster);
        let summary = self.rules.review(&sights, Instant::now());
        self.report(summary);
        self.publish(state);
        if summary.withdrawn == 0 {
            self.renewals = None;
        } else if self.renewals.is_none() {
            self.renewals = Some(watch_renewals(process, own.clone()));
        }
    }

    /// Starts and ends checks as the Nodes' addresses come and go.
    fn follow_nodes<'a>(&mut self, cluster: &'a Cluster) -> Vec<Sight<'a>> {
        let mut sights = Vec::with_capacity(cluster.count_nodes());
        let mut with_address = 0;
        for node in cluster.all_nodes() {
            let name = &node.name;
            let known = self.probers.get(name).map(|it| it.address);
            if known != node.kubelet {
                if self.probers.remove(name).is_some() {
                    self.rules.forget(name);
                }
                let prober = node
                    .kubelet
                    .map(|it| Prober::start(&self.thread, self.started, it));
                self.probers.extend(prober.map(|it| (name.clone(), it)));
            }
            with_address += usize::from(node.kubelet.is_some());
            sights.push(Sight {
                name,
                reach: self.probers.get(name).map_or(Reach::Unknown, Prober::reach),
                is_faulty: node.fault.is_some(),
            });
        }
        if with_address < self.probers.len() {
            self.probers
                .retain(|name, _| cluster.nodes()(name).is_some());
        }
        sights
    }

    fn report(&mut self, summary: Summary) {
        match (self.summary.is_suspended, summary.is_suspended) {
            (false, true) => warn!(
                "so many Nodes are silent that the fault may be in our own network: the Node check withdraws nothing new"
            ),
            (true, false) => info!("enough Nodes answer again: the Node check resumes"),
            _ => {}
        }
        metrics::count_nodes(summary);
        self.summary = summary;
    }

    fn publish(&mut self, state: &mut State) {
        let withdrawn = self.rules.withdrawn();
        for node in state
            .cluster
            .set_silent_nodes(withdrawn.iter().cloned().collect())
        {
            if withdrawn.contains(&node) {
                warn!("Node {node} is silent: its Pods are withdrawn");
            } else {
                info!("the Node check no longer withdraws the Pods of Node {node}");
            }
            state.enqueue_services_on(&node);
        }
        let silent = SilentNodes::new(withdrawn, self.rules.spared());
        let newly_spared = &silent.spared - &self.silent.spared;
        if !newly_spared.is_empty() {
            let names = silent_nodes::joined(&newly_spared);
            warn!("the Node check cannot reach these Nodes, and leaves their Pods alone: {names}");
        }
        if self.silent != silent {
            self.silent = silent;
            self.record_queue.add(Key::global(silent_nodes::LEASE));
        }
    }
}

/// Only a change that we watch counts. A listed Lease may have been renewed before its Node fell silent.
fn watch_renewals(process: &Process, checker: Weak<Mutex<Checker>>) -> WatchHandle {
    let leases = LEASES.within("kube-node-lease");
    let source = Source::json(leases, |lease: Lease| Text::from(lease.name_any()));
    process.watch_while_held(process.api(), source, move |event| {
        if let (Event::Apply(node), Some(checker)) = (event, checker.upgrade()) {
            checker.lock().rules.see_renewal(&node, Instant::now());
        }
    })
}
