//! What is known of one workload cluster.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;
use trimtab_common::{Api, Cache, Key, Text};

use crate::{
    model::{Machine, Node},
    plan::{connection::Connection, machine::NodeLookup},
};

pub struct Workload {
    /// Indexed by their provider IDs.
    pub nodes: Cache<Node, Text>,
    pub connection: Connection,
    pub api: Option<Api>,
    /// When its kubeconfig is due for renewal; none if a user or a provider has supplied it.
    pub renew_at: Option<jiff::Timestamp>,
    pub silent_since: Instant,
    pub permits: Arc<Semaphore>,
    /// Why each resource set could not be applied, by its name.
    pub apply_failures: BTreeMap<String, String>,
    pub _task: AbortOnDropHandle<Option<()>>,
}

impl Workload {
    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    /// A client, while the cluster answers.
    pub fn api(&self) -> anyhow::Result<Api> {
        match (&self.connection, &self.api) {
            (Connection::Up, Some(api)) => Ok(api.clone()),
            (other, _) => anyhow::bail!(
                "{}",
                other
                    .problem()
                    .map_or("connecting to the workload cluster", |it| &it.message)
            ),
        }
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.get(&Key::global(name)).map(|node| &**node)
    }

    pub fn find_node(&self, machine: &Machine, provider_id: Option<&str>) -> NodeLookup {
        match &self.connection {
            Connection::Connecting => NodeLookup::Connecting,
            Connection::NoSecret(problem) | Connection::Down(problem) => {
                NodeLookup::Unknown(problem.clone(), self.silent_since.elapsed())
            }
            Connection::Up => {
                let found = provider_id
                    .into_iter()
                    .flat_map(|id| self.nodes.find(&id.into()));
                NodeLookup::among(&found.cloned().collect::<Vec<_>>(), machine)
            }
        }
    }
}
