//! The Services that Trimtab keeps under its own name, or has left something of.

use serde::Serialize;
use trimtab_common::{Api, Key};

use super::{lookup, snapshot};
use crate::{
    model::{Cluster, Manager, PodSource, Service},
    plan::{Controller, needs::NeededKinds},
};

#[derive(Serialize)]
pub struct Adopted {
    #[serde(flatten)]
    pub service: Key,
    /// The selector in force.
    pub selector: Option<String>,
    /// What keeps it from being simply adopted.
    pub problem: Option<String>,
}

/// Services, Endpoints and slices. The namespace "" stands for all.
pub async fn read(api: &Api, namespace: &str) -> anyhow::Result<Cluster> {
    lookup::check_namespace(api, namespace).await?;
    // Mirroring reads the same three.
    let kinds = NeededKinds(&[Controller::Mirror]);
    Ok(snapshot::read(api, &[namespace], &kinds, false, |_| {}).await?)
}

pub fn list(cluster: &Cluster) -> Vec<Adopted> {
    let mut keys = cluster.keys();
    keys.sort();
    let services = keys.iter().filter_map(|key| cluster.service(key));
    services.filter_map(|it| Adopted::of(cluster, it)).collect()
}

impl Adopted {
    fn of(cluster: &Cluster, service: &Service) -> Option<Self> {
        let has_own_slices = !cluster.slices(&service.key, Manager::Trimtab).is_empty();
        let problem = match (&service.source, cluster.selector_fault(&service.key)) {
            _ if service.external_name => return None,
            (_, Some(fault)) => Some(fault.to_string()),
            (PodSource::Annotation(_), None) if has_own_slices => None,
            (PodSource::Annotation(_), None) => Some("Trimtab has written no slice for it".into()),
            (PodSource::Spec(_), None) if service.adopting => {
                Some("adopt has not finished: run it again, or run release".into())
            }
            (PodSource::Spec(_), None) if has_own_slices => {
                Some("spec.selector is back, but Trimtab's slices remain: run release".into())
            }
            _ => return None,
        };
        Some(Self {
            service: service.key.clone(),
            selector: cluster.selector_of(service).map(ToString::to_string),
            problem,
        })
    }
}
