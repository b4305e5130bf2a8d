//! The running controller.

mod bootstrap;
mod metrics;
mod pools;
mod ranges;
mod state;

use std::{fmt, num::NonZeroUsize, sync::Arc, time::Duration};

use ipnet::IpNet;
use parking_lot::Mutex;
use trimtab_common::{
    Pass, Process, Queue, Reconciler, Text, permissions, proto, reconciler::Pace, watch::Source,
};

use self::{bootstrap::NAMESPACES, state::State};
use crate::model::{self, Address, DEFAULT, Node, POOLS, RANGES, Range};

const PACE: Pace = Pace {
    workers: NonZeroUsize::new(6).unwrap(),
    resync: Duration::from_mins(10),
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Duty {
    Default,
    Namespaces,
    /// One ServiceCIDR's life cycle.
    Range(Text),
    /// All pools together, so that no two take the same block.
    Growth,
    /// One pool's status.
    Pool(Text),
}

impl fmt::Display for Duty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Range(name) => write!(f, "ServiceCIDR/{name}"),
            Self::Pool(name) => write!(f, "ServiceCIDRPool/{name}"),
            other => fmt::Debug::fmt(other, f),
        }
    }
}

#[derive(Clone)]
struct Keeper {
    state: Arc<Mutex<State>>,
}

pub async fn set_up(
    process: &Process,
    default: Option<Vec<IpNet>>,
    once: bool,
) -> anyhow::Result<()> {
    model::check_served(process.api()).await?;
    let queue = Queue::new("servicecidr");
    let state = State::new(queue.clone(), default, once, process.check("bootstrapping"));
    let keeper = Keeper {
        state: Arc::new(Mutex::new(state)),
    };
    process.watch(Range::source(), &keeper.state, State::on_range);
    process.watch(Address::source(), &keeper.state, State::on_address);
    let name =
        |namespace: &[u8]| proto::string_at(proto::message_at(namespace, 1)?, 1).map(String::from);
    process.watch(
        Source::protobuf(NAMESPACES.clone(), name),
        &keeper.state,
        State::on_namespace,
    );
    process.require(permissions::on(&RANGES.named(DEFAULT), &["get"]));
    process.require(permissions::on(&RANGES, &["create", "patch"]));
    process.require(permissions::on_subresource(&RANGES, "status", "patch"));
    process.require(permissions::on(&NAMESPACES, &["create"]));
    process.require(permissions::for_events("default"));
    if !once {
        process.watch(Node::source(), &keeper.state, State::on_node);
        process.watch(
            Source::objects(POOLS.clone()).optional(),
            &keeper.state,
            State::on_pool,
        );
        process.require(permissions::on_subresource(&POOLS, "status", "patch"));
        process.repeat(Duration::from_secs(1), &keeper.state, metrics::update);
    }
    process.reconcile(&queue, keeper, PACE);
    Ok(())
}

impl Reconciler for Keeper {
    type Key = Duty;

    fn keys(&self) -> Vec<Duty> {
        let state = self.state.lock();
        let ranges = state.ranges.keys().map(|key| Duty::Range(key.name.clone()));
        let pools = state.pools.keys().map(|key| Duty::Pool(key.name.clone()));
        [Duty::Default, Duty::Growth, Duty::Namespaces]
            .into_iter()
            .chain(ranges)
            .chain(pools)
            .collect()
    }

    async fn reconcile(&self, duty: &Duty, pass: &Pass) -> anyhow::Result<Option<Duration>> {
        match duty {
            Duty::Default => Ok(Some(self.keep_default(pass).await)),
            Duty::Namespaces => self.keep_namespaces(pass).await.map(|()| None),
            Duty::Range(name) => self.keep_range(name, pass).await,
            Duty::Growth => self.grow(pass).await.map(|()| None),
            Duty::Pool(name) => self.report_pool(name, pass).await.map(|()| None),
        }
    }
}
