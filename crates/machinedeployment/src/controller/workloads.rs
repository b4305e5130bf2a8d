//! The connection to each workload cluster: its kubeconfig Secret, a client, and a watch on its Nodes.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::{self as core, Secret};
use kube::config::Kubeconfig;
use tokio::sync::{Semaphore, watch};
use tokio_util::task::AbortOnDropHandle;
use trimtab_common::{
    Api, Cache, Collection, Key, Text, connection,
    watch::{Event, Source},
};

use super::{
    Keeper,
    state::{State, Term},
};
use crate::{
    NAME,
    cli::Part,
    model::Node,
    plan::{Problem, machine::Sighting},
};

/// Reconciles that may be talking to one workload cluster. A silent one can tie up no more workers.
const CALLS_AT_ONCE: usize = 8;

const CONNECTING: &str = "Connecting";

pub struct Workload {
    /// Filed under their provider IDs.
    nodes: Cache<Node, Text>,
    link: Result<Api, Problem>,
    silent_since: Instant,
    pub permits: Arc<Semaphore>,
    _task: AbortOnDropHandle<Option<()>>,
}

impl Workload {
    /// A client, while the cluster answers.
    pub fn api(&self) -> Result<Api, Problem> {
        self.link.clone()
    }

    pub fn sight(&self, provider_id: Option<&str>) -> Sighting {
        let found: Vec<_> = provider_id
            .into_iter()
            .flat_map(|id| self.nodes.find(&id.into()))
            .collect();
        match (&self.link, &found[..]) {
            (Err(problem), _) if problem.reason == CONNECTING => Sighting::Connecting,
            (Err(problem), _) => Sighting::Unknown(problem.clone(), self.silent_since.elapsed()),
            (_, []) => Sighting::Missing,
            (_, [node]) => Sighting::Found(Arc::clone(node)),
            _ => Sighting::Ambiguous,
        }
    }
}

impl Keeper {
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
                link: Err(Problem::new(
                    CONNECTING,
                    "connecting to the workload cluster",
                )),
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
        let ((sender, mut kubeconfigs), mut secrets) =
            (watch::channel(None), Cache::new(|_| Key::default()));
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
                self.state
                    .lock()
                    .set_link(&cluster, Err(Problem::new("KubeconfigUnusable", problem)));
                std::future::pending::<()>().await;
            };
            tokio::select! {
                () = session => {}
                changed = kubeconfigs.changed() => if changed.is_err() { return },
            }
        }
    }

    async fn follow_nodes(&self, cluster: &Key, api: Api) -> String {
        let (state, key) = (self.state.clone(), cluster.clone());
        let source = Source::json(Collection::of::<core::Node>(), |node| node);
        let watch = self
            .process
            .watch_while_held(&api, source, move |event| state.lock().on_node(&key, event));
        let mut status = watch.status().clone();
        while status.changed().await.is_ok() {
            let problem = status.borrow_and_update().problem.clone();
            self.state.lock().set_link(
                cluster,
                problem.map_or(Ok(api.clone()), |why| {
                    Err(Problem::new("ConnectionDown", why))
                }),
            );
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
    fn set_link(&mut self, cluster: &Key, link: Result<Api, Problem>) {
        let Some(workload) = self.workloads.get_mut(cluster) else {
            return;
        };
        if workload.link.is_ok() {
            workload.silent_since = Instant::now();
        }
        workload.link = link;
        [Part::Machine, Part::Cluster]
            .into_iter()
            .for_each(|part| self.wake(part, &Term::Cluster(cluster.clone())));
    }

    fn on_node(&mut self, cluster: &Key, event: Event<Node>) {
        for delta in self
            .workloads
            .get_mut(cluster)
            .map(|workload| workload.nodes.apply(event))
            .unwrap_or_default()
        {
            if delta
                .old
                .as_ref()
                .zip(delta.new.as_ref())
                .is_none_or(|(old, new)| old.differs(new))
            {
                let ids = delta
                    .both()
                    .filter_map(|node| node.spec.provider_id.as_deref());
                ids.for_each(|id| {
                    self.wake(Part::Machine, &Term::Host(cluster.clone(), id.into()))
                });
            }
        }
    }
}

/// How soon to try again when all of a cluster's permits are taken.
pub const WHEN_BUSY: Duration = Duration::from_millis(100);
