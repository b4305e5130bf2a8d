//! The running controllers: one shared state, and a queue for each kind.

mod cluster;
mod deletion;
mod deployment;
mod freshness;
mod machine;
mod manager;
mod metrics;
pub mod providers;
pub mod save;
mod set;
mod state;
mod workloads;

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use trimtab_common::{
    Key, Pass, Process, Reconciler, permissions, reconciler::Pace, watch::Source,
};

use self::state::State;
use crate::{
    cli::{Options, Part},
    model::{CLUSTERS, Cluster, DEPLOYMENTS, MACHINES, REVISIONS, SETS},
    plan::standing::Claim,
};

/// What the watches and the reconcilers share.
#[derive(Clone)]
struct Keeper {
    process: Process,
    /// Empty for all namespaces.
    namespace: Arc<str>,
    state: Arc<Mutex<State>>,
    /// Whether the caches are known to hold every write so far.
    proven: Arc<tokio::sync::Mutex<u64>>,
}

pub fn set_up(process: &Process, options: &Options) {
    metrics::declare();
    let namespace = options.namespace.as_deref().unwrap_or_default();
    let state = State::new(Claim {
        filter: options.watch_filter.clone(),
        beside_manager: false,
    });
    let keeper = Keeper {
        process: process.clone(),
        namespace: namespace.into(),
        state: Arc::new(Mutex::new(state)),
        proven: Arc::default(),
    };
    let [deployments, sets, machines, clusters, revisions] =
        [&DEPLOYMENTS, &SETS, &MACHINES, &CLUSTERS, &REVISIONS].map(|kind| kind.within(namespace));
    process.watch(
        Source::objects(deployments.clone()),
        &keeper.state,
        State::on_deployment,
    );
    process.watch(Source::objects(sets.clone()), &keeper.state, State::on_set);
    process.watch(
        Source::objects(machines.clone()),
        &keeper.state,
        State::on_machine,
    );
    process.watch(
        Source::try_json(clusters.clone(), Cluster::from_json),
        &keeper.state,
        State::on_cluster,
    );
    process.watch(
        Source::objects(revisions.clone()),
        &keeper.state,
        State::on_revision,
    );
    process.watch(providers::crd_source(), &keeper.state, State::on_crd);
    process.watch(
        deletion::rule_source(namespace),
        &keeper.state,
        |state, event| {
            drop(state.drain_rules.apply(event));
        },
    );
    keeper.look_out_for_manager();

    process.require(permissions::for_events(namespace));
    let pace = Pace {
        workers: options.workers,
        resync: Duration::from_mins(10),
    };
    for part in [
        Part::MachineDeployment,
        Part::MachineSet,
        Part::Machine,
        Part::Cluster,
    ]
    .into_iter()
    .filter(|it| options.controllers.contains(it))
    {
        let (own, children) = match part {
            Part::MachineDeployment => (&deployments, vec![&sets, &revisions]),
            Part::MachineSet => (&sets, vec![&machines]),
            Part::Machine => (&machines, vec![]),
            Part::Cluster => (&clusters, vec![]),
        };
        process.require(
            [
                permissions::on(own, &["patch"]),
                permissions::on_subresource(own, "status", "patch"),
            ]
            .concat(),
        );
        children.iter().for_each(|kind| {
            process.require(permissions::on(kind, &["create", "patch", "delete"]))
        });
        let queue = keeper.state.lock().queue(part).clone();
        process.reconcile(
            &queue,
            PartReconciler {
                keeper: keeper.clone(),
                part,
            },
            pace,
        );
    }
}

struct PartReconciler {
    keeper: Keeper,
    part: Part,
}

impl Reconciler for PartReconciler {
    type Key = Key;

    fn keys(&self) -> Vec<Key> {
        self.keeper.state.lock().keys(self.part)
    }

    fn begin_term(&self) {
        self.keeper.state.lock().doubts += 1;
    }

    async fn reconcile(&self, key: &Key, pass: &Pass) -> anyhow::Result<Option<Duration>> {
        let keeper = &self.keeper;
        keeper.prove_caches(pass).await?;
        let outcome = match self.part {
            Part::MachineDeployment => keeper.keep_deployment(key, pass).await,
            Part::MachineSet => keeper.keep_set(key, pass).await.map(|()| None),
            Part::Machine => keeper.keep_machine(key, pass).await,
            Part::Cluster => keeper.keep_cluster(key, pass).await.map(|()| None),
        };
        if matches!(self.part, Part::MachineDeployment | Part::MachineSet)
            && outcome.as_ref().is_err_and(freshness::may_have_landed)
        {
            keeper.state.lock().doubts += 1;
        }
        outcome
    }
}
