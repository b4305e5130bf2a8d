//! The connection to each workload cluster: its kubeconfig Secret, a client, and a watch on its Nodes.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context as _, ensure};
use k8s_openapi::api::core::{v1 as core, v1::Secret};
use kube::config::Kubeconfig;
use tokio::sync::{Semaphore, watch};
use trimtab_common::{
    Api, Cache, Collection, Key, connection,
    watch::{Event, Source},
};

use crate::{
    NAME,
    controller::{
        context::Context,
        state::{IndexKey, Kind, State, workload::Workload},
    },
    model::{Node, conditions::Reason},
    plan::{Problem, connection::Connection, kubeconfig},
};

/// Reconciles that may be talking to one workload cluster. A silent one can tie up no more workers.
const CALLS_AT_ONCE: usize = 8;

/// The connection to `cluster`, which is started if there is none.
pub fn workload<'a>(context: &Context, state: &'a mut State, cluster: &Key) -> &'a Workload {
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
            renew_at: None,
            apply_failures: BTreeMap::new(),
            silent_since: Instant::now(),
            permits: Arc::new(Semaphore::new(CALLS_AT_ONCE)),
            _task: context
                .process
                .spawn_while_held(follow_secret(context.clone(), cluster.clone())),
        })
}

#[derive(Clone, PartialEq)]
struct StoredKubeconfig {
    text: Vec<u8>,
    renew_at: Option<jiff::Timestamp>,
}

/// Connects anew whenever the kubeconfig changes. Only this one Secret is read.
async fn follow_secret(context: Context, cluster: Key) {
    let name = format!("{}-kubeconfig", cluster.name);
    let source = Source::json(
        Collection::of::<Secret>()
            .within(&cluster.namespace)
            .named(&name),
        |secret: Secret| {
            Some(StoredKubeconfig {
                renew_at: kubeconfig::Generated::read(&secret).map(|it| it.renew_at),
                text: secret.data?.remove("value")?.0,
            })
        },
    );
    let (sender, mut kubeconfigs) = watch::channel(None);
    let mut secrets = Cache::new(|_| Key::default());
    let secret_watch =
        context
            .process
            .watch_while_held(context.process.api(), source, move |event| {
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
        let renew_at = kubeconfig.iter().flatten().find_map(|it| it.renew_at);
        set_renewal(&mut context.state.lock(), &cluster, renew_at);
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
                Some(Some(stored)) => match connect(&stored.text).await {
                    Ok(api) => follow_nodes(&context, &cluster, api).await,
                    Err(error) => format!("the Secret {name}: {error:#}"),
                },
            };
            let problem = Problem::new(Reason::KubeconfigUnusable, problem);
            let connection = if is_missing {
                Connection::NoSecret(problem)
            } else {
                Connection::Down(problem)
            };
            set_connection(&mut context.state.lock(), &cluster, connection, None);
            std::future::pending::<()>().await;
        };
        tokio::select! {
            () = session => {}
            changed = kubeconfigs.changed() => if changed.is_err() { return },
        }
    }
}

async fn follow_nodes(context: &Context, cluster: &Key, api: Api) -> String {
    let state = context.state.clone();
    let key = cluster.clone();
    let source = Source::json(Collection::of::<core::Node>(), |node| node);
    let watch = context
        .process
        .watch_while_held(&api, source, move |event| {
            on_node(&mut state.lock(), &key, event);
        });
    let mut status = watch.status().clone();
    while status.changed().await.is_ok() {
        let problem = status.borrow_and_update().problem.clone();
        let connection = problem.map_or(Connection::Up, |why| {
            Connection::Down(Problem::new(Reason::ConnectionDown, why))
        });
        set_connection(
            &mut context.state.lock(),
            cluster,
            connection,
            Some(api.clone()),
        );
    }
    "the watch of its Nodes has ended".into()
}

async fn connect(text: &[u8]) -> anyhow::Result<Api> {
    let kubeconfig = Kubeconfig::from_yaml(str::from_utf8(text).context("it is not text")?)
        .map_err(|error| connection::redacted(&error))?;
    ensure!(
        kubeconfig::is_inline(&kubeconfig),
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

fn set_renewal(state: &mut State, cluster: &Key, renew_at: Option<jiff::Timestamp>) {
    if let Some(workload) = state.workloads.get_mut(cluster)
        && std::mem::replace(&mut workload.renew_at, renew_at) != renew_at
    {
        state.enqueue(Kind::Cluster, &IndexKey::Cluster(cluster.clone()));
    }
}

fn set_connection(state: &mut State, cluster: &Key, connection: Connection, api: Option<Api>) {
    let Some(workload) = state.workloads.get_mut(cluster) else {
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
        state.enqueue(kind, &IndexKey::Cluster(cluster.clone()));
    }
    state.enqueue_soon(
        Kind::ResourceSet,
        &IndexKey::Namespace(cluster.namespace.clone()),
    );
}

fn on_node(state: &mut State, cluster: &Key, event: Event<Node>) {
    let deltas = state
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
            state.enqueue(Kind::Machine, &IndexKey::Host(cluster.clone(), id.into()));
        }
        state.enqueue_soon(Kind::HealthCheck, &IndexKey::Cluster(cluster.clone()));
    }
}

/// How soon to try again when all of a cluster's permits are taken.
pub const WHEN_BUSY: Duration = Duration::from_millis(100);
