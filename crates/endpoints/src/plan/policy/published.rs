//! What a Service's slices list now. They are the record of a policy's last choice, which so outlasts a restart.

use std::net::IpAddr;

use foldhash::HashSet;
use trimtab_common::Text;

use crate::model::{Cluster, Manager, Pod, Service, Shared, Target};

#[derive(Default)]
pub struct Published<'a> {
    /// None if no policy has written them.
    pub backend: Option<&'a Text>,
    pub ready_pods: HashSet<&'a Shared<Target>>,
    listed_pods: HashSet<&'a Shared<Target>>,
    pub ready_hosts: HashSet<IpAddr>,
}

impl<'a> Published<'a> {
    /// Upstream's slices count too, so that a new policy keeps what takes traffic already.
    pub fn of(cluster: &'a Cluster, service: &Service) -> Self {
        let mut published = Self::default();
        let owner = service.as_owner();
        let slices =
            [Manager::Trimtab, Manager::Pods].map(|manager| cluster.slices(&service.key, manager));
        for slice in slices
            .into_iter()
            .flatten()
            .filter(|it| it.meta.is_owned_by(&owner))
        {
            published.backend = published.backend.or(slice.meta.backend());
            for endpoint in &slice.endpoints {
                published.listed_pods.extend(&endpoint.target);
                // Under `publishNotReadyAddresses` only `serving` tells.
                if !endpoint.is_ready() || endpoint.conditions.serving == Some(false) {
                    continue;
                }
                match &endpoint.target {
                    Some(pod) => _ = published.ready_pods.insert(pod),
                    None => published.ready_hosts.extend(
                        endpoint
                            .addresses
                            .iter()
                            .filter_map(|it| it.parse::<IpAddr>().ok()),
                    ),
                }
            }
        }
        published
    }

    pub fn has_ready(&self, pod: &Pod) -> bool {
        self.ready_pods.contains(&pod.target)
    }

    pub fn lists(&self, pod: &Pod) -> bool {
        self.listed_pods.contains(&pod.target)
    }
}
