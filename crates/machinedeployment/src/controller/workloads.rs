//! The connection to each workload cluster: its kubeconfig Secret, a client, and a watch on its Nodes.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context as _, ensure};
use k8s_openapi::api::core::v1::{self as core, Secret};
use kube::config::Kubeconfig;
use tokio::sync::{Semaphore, watch};
use tokio_util::task::AbortOnDropHandle;
use trimtab_common::{
    Api, Cache, Collection, Key, Text, connection,
    watch::{Event, Source},
};

use super::{
    context::Context,
    state::{IndexKey, Kind, State},
};
use crate::{
    NAME,
    model::{Machine, Node},
    plan::{Problem, cluster::Connection, machine::NodeLookup},
};

/// Reconciles that may be talking to one workload cluster. A silent one can tie up no more workers.
const CALLS_AT_ONCE: usize = 8;

pub struct Workload {
    /// Filed under their provider IDs.
    nodes: Cache<Node, Text>,
    connection: Connection,
    api: Option<Api>,
    silent_since: Instant,
    pub permits: Arc<Semaphore>,
    /// Why each resource set could not be applied, by its name.
    pub apply_failures: BTreeMap<String, String>,
    _task: AbortOnDropHandle<Option<()>>,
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

impl Context {
    /// The connection to `cluster`, which is started if there is none.
    pub(super) fn workload<'a>(&self, state: &'a mut State, cluster: &Key) -> &'a Workload {
        state
            .workloads
            .entry(cluster.clone())
            .or_insert_with(|| Workload {
                nodes: Cache::indexed(
                    |node| Key::global(&node.metadata.name),
                    |node| {
                        node.spec
                            .provider_id
                            .iter()
                            .map(|id| id.as_str().into())
                            .collect()
                    },
                ),
                connection: Connection::Connecting,
                api: None,
                apply_failures: BTreeMap::new(),
                silent_since: Instant::now(),
                permits: Arc::new(Semaphore::new(CALLS_AT_ONCE)),
                _task: self
                    .process
                    .spawn_while_held(self.clone().follow_secret(cluster.clone())),
            })
    }

    /// Connects anew whenever the kubeconfig changes. Only this one Secret is read.
    async fn follow_secret(self, cluster: Key) {
        let name = format!("{}-kubeconfig", cluster.name);
        let source = Source::json(
            Collection::of::<Secret>()
                .within(&cluster.namespace)
                .named(&name),
            |secret: Secret| Some(secret.data?.remove("value")?.0),
        );
        let (sender, mut kubeconfigs) = watch::channel(None);
        let mut secrets = Cache::new(|_| Key::default());
        let secret_watch =
            self.process
                .watch_while_held(self.process.api(), source, move |event| {
                    let is_settled = !matches!(event, Event::Init | Event::InitApply(_));
                    secrets.apply(event);
                    let value = Some(secrets.all().next().and_then(|value| Option::clone(value)));
                    sender.send_if_modified(|known| {
                        is_settled && std::mem::replace(known, value.clone()) != value
                    });
                });
        let mut secret_status = secret_watch.status().clone();
        loop {
            let kubeconfig = kubeconfigs.borrow_and_update().clone();
            let session = async {
                let is_missing = kubeconfig == Some(None);
                let problem = match kubeconfig {
                    None => secret_status
                        .wait_for(|it| it.problem.is_some())
                        .await
                        .ok()
                        .and_then(|it| it.problem.clone())
                        .unwrap_or_default(),
                    Some(None) => {
                        format!("the Secret {name} does not exist, or has no key \"value\"")
                    }
                    Some(Some(text)) => match connect(&text).await {
                        Ok(api) => self.follow_nodes(&cluster, api).await,
                        Err(error) => format!("the Secret {name}: {error:#}"),
                    },
                };
                let problem = Problem::new("KubeconfigUnusable", problem);
                let connection = if is_missing {
                    Connection::NoSecret(problem)
                } else {
                    Connection::Down(problem)
                };
                self.state.lock().set_connection(&cluster, connection, None);
                std::future::pending::<()>().await;
            };
            tokio::select! {
                () = session => {}
                changed = kubeconfigs.changed() => if changed.is_err() { return },
            }
        }
    }

    async fn follow_nodes(&self, cluster: &Key, api: Api) -> String {
        let state = self.state.clone();
        let key = cluster.clone();
        let source = Source::json(Collection::of::<core::Node>(), |node| node);
        let watch = self
            .process
            .watch_while_held(&api, source, move |event| state.lock().on_node(&key, event));
        let mut status = watch.status().clone();
        while status.changed().await.is_ok() {
            let problem = status.borrow_and_update().problem.clone();
            let connection = problem.map_or(Connection::Up, |why| {
                Connection::Down(Problem::new("ConnectionDown", why))
            });
            self.state
                .lock()
                .set_connection(cluster, connection, Some(api.clone()));
        }
        "the watch of its Nodes has ended".into()
    }
}

/// Whoever can write the Secret must not get to run a program, or read a file, as this process.
async fn connect(text: &[u8]) -> anyhow::Result<Api> {
    let kubeconfig = Kubeconfig::from_yaml(str::from_utf8(text).context("it is not text")?)
        .map_err(|error| connection::redacted(&error))?;
    let mut users = kubeconfig
        .auth_infos
        .iter()
        .filter_map(|user| user.auth_info.as_ref());
    let reaches_out = users.any(|it| {
        it.exec.is_some()
            || it.auth_provider.is_some()
            || [&it.token_file, &it.client_certificate, &it.client_key]
                .iter()
                .any(|path| path.is_some())
    });
    let has_ca_file = kubeconfig
        .clusters
        .iter()
        .filter_map(|it| it.cluster.as_ref())
        .any(|it| it.certificate_authority.is_some());
    ensure!(
        !reaches_out && !has_ca_file,
        "only inline credentials are accepted: no exec, auth-provider or file path"
    );
    let config = connection::from_kubeconfig(kubeconfig, None).await?;
    let server = config
        .cluster_url
        .to_string()
        .parse()
        .map_err(anyhow::Error::msg)?;
    Api::new(config, &[server], NAME)
}

impl State {
    fn set_connection(&mut self, cluster: &Key, connection: Connection, api: Option<Api>) {
        let Some(workload) = self.workloads.get_mut(cluster) else {
            return;
        };
        if workload.connection == Connection::Up {
            workload.silent_since = Instant::now();
        }
        workload.connection = connection;
        workload.api = api;
        for kind in [
            Kind::Machine,
            Kind::Cluster,
            Kind::HealthCheck,
            Kind::Binding,
        ] {
            self.wake(kind, &IndexKey::Cluster(cluster.clone()));
        }
        self.wake_soon(
            Kind::ResourceSet,
            &IndexKey::Namespace(cluster.namespace.clone()),
        );
    }

    fn on_node(&mut self, cluster: &Key, event: Event<Node>) {
        let deltas = self
            .workloads
            .get_mut(cluster)
            .map(|workload| workload.nodes.apply(event));
        for delta in deltas.unwrap_or_default() {
            if let (Some(old), Some(new)) = (&delta.old, &delta.new)
                && !old.differs(new)
            {
                continue;
            }
            for id in delta
                .both()
                .filter_map(|node| node.spec.provider_id.as_deref())
            {
                self.wake(Kind::Machine, &IndexKey::Host(cluster.clone(), id.into()));
            }
            self.wake_soon(Kind::HealthCheck, &IndexKey::Cluster(cluster.clone()));
        }
    }
}

/// How soon to try again when all of a cluster's permits are taken.
pub const WHEN_BUSY: Duration = Duration::from_millis(100);
