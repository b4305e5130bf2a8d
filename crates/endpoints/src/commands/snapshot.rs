//! Reads the cluster once.

use trimtab_common::{
    Api, ApiError, Collection,
    command::{Leaders, find_leases},
    watch::Source,
};

use super::policies::Policies;
use crate::{
    NAME,
    model::{
        Cluster, Endpoints, Node, Pod, Service, Slice,
        collections::{ENDPOINTS, NODES, PODS, SERVICES, SLICES},
        policy::Policy,
        silent_nodes::{self, SilentNodes},
    },
    plan::{
        needs::NeededKinds,
        outage::{Guard, GuardSettings},
    },
};

/// A cluster with the policies, the outage guard and the Node check applied, as the controller would apply them.
pub struct Snapshot {
    pub cluster: Cluster,
    pub policies: Policies,
}

impl Snapshot {
    /// As [`read`].
    pub async fn take(
        api: &Api,
        namespaces: &[&str],
        needs: &NeededKinds<'_>,
        guard: Option<GuardSettings>,
        tick: impl Fn(&Collection),
    ) -> Result<Self, ApiError> {
        let mut cluster = read(
            api,
            namespaces,
            needs,
            needs.nodes() || guard.is_some(),
            tick,
        )
        .await?;
        if let Some(settings) = guard {
            let guard =
                Guard::default().next(&cluster, settings, jiff::Timestamp::now().as_second());
            cluster.set_guarded_nodes(guard.nodes());
        }
        cluster.set_silent_nodes(
            read_silent_nodes(api)
                .await?
                .withdrawn
                .into_iter()
                .collect(),
        );
        let policies = Policies::route(api, &mut cluster).await?;
        Ok(Self { cluster, policies })
    }
}

/// What a running Node check has found. Nothing for a user who may not read its Lease.
pub async fn read_silent_nodes(api: &Api) -> Result<SilentNodes, ApiError> {
    let leases = match find_leases(api, silent_nodes::LEASE, None).await {
        Err(error) if error.code() == Some(403) => Vec::new(),
        outcome => outcome?,
    };
    let now = jiff::Timestamp::now();
    let mut silent = SilentNodes::default();
    for lease in &leases {
        let mut listed = SilentNodes::listed_on(lease, now);
        if listed.is_empty() {
            continue;
        }
        // The list outlasts the check by a minute.
        let leaders = Leaders::read(api, NAME, lease.metadata.namespace.as_deref()).await?;
        if leaders.is_empty() || leaders.has_switch("--node-check") {
            silent.withdrawn.append(&mut listed.withdrawn);
            silent.spared.append(&mut listed.spared);
        }
    }
    Ok(silent)
}

/// Reads the Nodes and each of `namespaces` once, consistently. The namespace "" stands for all.
/// `tick` is called for each object.
pub async fn read(
    api: &Api,
    namespaces: &[&str],
    needs: &NeededKinds<'_>,
    with_nodes: bool,
    tick: impl Fn(&Collection),
) -> Result<Cluster, ApiError> {
    use trimtab_common::watch::Event::{Apply, InitApply};

    let mut cluster = Cluster::default();
    macro_rules! list {
        ($kind:expr, $decode:expr, $apply:ident) => {
            list!(Source::protobuf($kind, $decode), $apply);
        };
        ($source:expr, $apply:ident) => {
            let source = $source;
            // A list's end would remove the namespaces that were read before it.
            let listed = source.list(api, |event| {
                if let InitApply(object) = event {
                    tick(source.collection());
                    cluster.$apply(Apply(object));
                }
            });
            listed.await?;
        };
    }
    if with_nodes {
        list!(NODES.clone(), Node::decode, apply_node);
    }
    for namespace in namespaces {
        list!(SERVICES.within(namespace), Service::decode, apply_service);
        if needs.policies() {
            list!(Policy::source(namespace), apply_policy);
        }
        if needs.pods() {
            list!(PODS.within(namespace), Pod::decode, apply_pod);
        }
        if needs.endpoints() {
            list!(
                ENDPOINTS.within(namespace),
                Endpoints::decode,
                apply_endpoints
            );
        }
        if needs.slices() {
            list!(SLICES.within(namespace), Slice::decode, apply_slice);
        }
    }
    Ok(cluster)
}
