//! Reads the cluster once.

use trimtab_common::{Api, ApiError, Collection, watch::Source};

use crate::{
    model::{
        Cluster, Endpoints, Node, Pod, Service, Slice,
        collections::{ENDPOINTS, NODES, PODS, SERVICES, SLICES},
    },
    plan::needs::NeededKinds,
};

/// Reads the Nodes and each of `namespaces` once, consistently. The namespace "" stands for all.
/// `tick` is called for each object.
pub async fn read(
    api: &Api,
    namespaces: &[&str],
    needs: &NeededKinds<'_>,
    tick: impl Fn(&Collection),
) -> Result<Cluster, ApiError> {
    use trimtab_common::watch::Event::{Apply, InitApply};

    let mut cluster = Cluster::default();
    macro_rules! list {
        ($kind:expr, $decode:expr, $apply:ident) => {
            let source = Source::protobuf($kind, $decode);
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
    if needs.nodes() {
        list!(NODES.clone(), Node::decode, apply_node);
    }
    for namespace in namespaces {
        list!(SERVICES.within(namespace), Service::decode, apply_service);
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
