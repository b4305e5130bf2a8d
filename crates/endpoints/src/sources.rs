//! Where each record comes from.

use std::sync::LazyLock;

use k8s_openapi::api::{core::v1 as core, discovery::v1::EndpointSlice};
use trimtab_common::{Api, ApiError, Collection, watch::Source};

use crate::{
    cluster::Cluster,
    model::{Endpoints, Node, Pod, Service, Slice},
    plan::Part,
};

pub static SERVICES: LazyLock<Collection> = LazyLock::new(Collection::of::<core::Service>);
pub static PODS: LazyLock<Collection> = LazyLock::new(Collection::of::<core::Pod>);
pub static NODES: LazyLock<Collection> = LazyLock::new(Collection::of::<core::Node>);
pub static ENDPOINTS: LazyLock<Collection> = LazyLock::new(Collection::of::<core::Endpoints>);
pub static SLICES: LazyLock<Collection> = LazyLock::new(Collection::of::<EndpointSlice>);

/// Which kinds, besides Services, the chosen controllers read.
pub struct Needs<'a>(pub &'a [Part]);

impl Needs<'_> {
    pub fn pods(&self) -> bool {
        self.0.iter().any(|part| *part != Part::Mirror)
    }

    pub fn nodes(&self) -> bool {
        self.0.contains(&Part::Slices)
    }

    pub fn endpoints(&self) -> bool {
        self.0.iter().any(|part| *part != Part::Slices)
    }

    pub fn slices(&self) -> bool {
        self.0.iter().any(|part| *part != Part::Endpoints)
    }
}

/// Reads the Nodes and each of `namespaces` once, consistently. The namespace "" stands for all.
/// `tick` is called for each object.
pub async fn read(
    api: &Api,
    namespaces: &[&str],
    needs: &Needs<'_>,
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
