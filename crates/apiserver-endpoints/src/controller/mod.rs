//! The running controller: four duties on one queue.

mod authentication;
mod checks;
mod leases;
mod metrics;
mod names;
mod publish;
mod state;

use std::{fmt, num::NonZeroUsize, sync::Arc, time::Duration};

use anyhow::bail;
use k8s_openapi::api::core::v1::Service;
use parking_lot::Mutex;
use trimtab_common::{
    Pass, Process, Queue, Reconciler, permissions,
    reconciler::Pace,
    watch::{Event, Source},
};

use self::state::State;
pub use self::{authentication::TrustFiles, checks::checker, leases::Farewell, names::resolve};
use crate::{
    cli::Mode,
    sources::{self, AUTHENTICATION, CONFIG_MAPS, ENDPOINTS, KUBERNETES, SERVICES, SLICES},
};

/// A worker for each duty, so that none waits for another. The resync is when another writer's change to
/// the ConfigMap is answered.
const PACE: Pace = Pace {
    workers: NonZeroUsize::new(8).unwrap(),
    resync: Duration::from_mins(1),
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Duty {
    /// The Endpoints and the slice.
    Publish,
    Service,
    Lease,
    Authentication,
}

impl fmt::Display for Duty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// What the watches, the checks and the duties share.
#[derive(Clone)]
struct Keeper {
    process: Process,
    mode: Arc<Mode>,
    queue: Queue<Duty>,
    state: Arc<Mutex<State>>,
}

/// Returns what gives this instance's Lease up, if it has one.
pub async fn set_up(
    process: &Process,
    mode: Mode,
    trust: Option<TrustFiles>,
    dry_run: bool,
) -> anyhow::Result<Option<Farewell>> {
    check_family(process, &mode).await?;
    metrics::declare();
    let keeper = Keeper {
        process: process.clone(),
        mode: Arc::new(mode),
        queue: Queue::new("apiserver_endpoints"),
        state: Arc::default(),
    };
    let name = &*KUBERNETES.name;
    keeper.watch(Source::objects(SERVICES.named(name)), State::on_service);
    keeper.watch(
        Source::json(ENDPOINTS.named(name), |endpoints| endpoints),
        State::on_endpoints,
    );
    keeper.watch(Source::objects(SLICES.named(name)), State::on_slice);
    for kind in [&*SERVICES, &ENDPOINTS, &SLICES] {
        process.require(permissions::on(kind, &["create"]));
    }
    process.require(permissions::on(&ENDPOINTS.named(name), &["patch"]));
    process.require(permissions::on(&SLICES.named(name), &["patch", "delete"]));
    process.require(permissions::for_events("default"));
    if let Some(trust) = trust {
        keeper.watch(
            Source::json(CONFIG_MAPS.named(&AUTHENTICATION.name), |object| object),
            State::on_config_map,
        );
        process.require(permissions::on(&CONFIG_MAPS, &["create"]));
        process.require(permissions::on(
            &CONFIG_MAPS.named(&AUTHENTICATION.name),
            &["update"],
        ));
        keeper.state.lock().trust = trust.current();
        process.spawn(keeper.clone().follow_files(trust));
    }
    let mut farewell = None;
    match &*keeper.mode {
        Mode::Beside { .. } => {
            let leases = sources::member_leases(process.lease_namespace());
            process.require(permissions::on(&leases, &["create", "patch", "delete"]));
            keeper.watch(Source::objects(leases), State::on_lease);
            farewell = (!dry_run).then(|| Farewell::new(&keeper));
        }
        Mode::Static { hosts, .. } => {
            hosts
                .iter()
                .for_each(|host| process.spawn(keeper.clone().follow_name(host.clone())));
        }
    }
    process.reconcile(&keeper.queue.clone(), keeper, PACE);
    Ok(farewell)
}

/// Refuses an address that the Service could not lead to. If the cluster cannot say, the watches will
/// name the reason.
async fn check_family(process: &Process, mode: &Mode) -> anyhow::Result<()> {
    let service = process
        .api()
        .get::<Service>(&SERVICES, &KUBERNETES.name)
        .await
        .ok()
        .flatten();
    let cluster_ip = match service.as_ref().and_then(sources::cluster_ip) {
        Some(ip) => Some(ip),
        None => sources::first_service_address(process.api())
            .await
            .ok()
            .flatten(),
    };
    let (flag, addresses) = mode.literal_addresses();
    match cluster_ip.and_then(|own| {
        Some((
            own,
            addresses
                .into_iter()
                .find(|it| it.is_ipv4() != own.is_ipv4())?,
        ))
    }) {
        Some((own, wrong)) => {
            bail!(
                "{flag} {wrong} is not of the IP family of default/kubernetes, whose address is {own}"
            )
        }
        None => Ok(()),
    }
}

impl Keeper {
    /// Feeds `source` to `handle`, which says what is now due.
    fn watch<T: Send + 'static>(
        &self,
        source: Source<T>,
        handle: fn(&mut State, Event<T>) -> &'static [Duty],
    ) {
        let queue = self.queue.clone();
        self.process
            .watch(source, &self.state, move |state, event| {
                handle(state, event)
                    .iter()
                    .for_each(|&duty| queue.add(duty));
            });
    }
}

impl Reconciler for Keeper {
    type Key = Duty;

    fn keys(&self) -> Vec<Duty> {
        vec![
            Duty::Publish,
            Duty::Service,
            Duty::Lease,
            Duty::Authentication,
        ]
    }

    async fn reconcile(&self, duty: &Duty, pass: &Pass) -> anyhow::Result<Option<Duration>> {
        match duty {
            Duty::Publish => self.publish(pass).await,
            Duty::Service => self.keep_service(pass).await,
            Duty::Lease => self.renew_lease(pass).await,
            Duty::Authentication => self.keep_authentication(pass).await.map(|()| None),
        }
    }
}
