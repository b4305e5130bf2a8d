//! What a Service's slices list today, whoever has written them.

use std::{collections::BTreeMap, fmt};

use serde::Serialize;
use trimtab_common::{Key, Text, text::one_line};

use crate::model::{Cluster, Endpoint, Pod, Service, Slice, names};

/// The slices with one managed-by value.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Publisher {
    managed_by: String,
    /// The program that made the last write, if it is one of the two that we know.
    written_by: Option<&'static str>,
    slices: usize,
    endpoints: usize,
    ready: usize,
}

pub fn publishers(cluster: &Cluster, service: &Key) -> Vec<Publisher> {
    let mut by_manager = BTreeMap::<_, Vec<&Slice>>::new();
    for slice in cluster.all_slices_of(service) {
        let manager = slice.meta.labels.get(names::SLICE_MANAGED_BY);
        by_manager.entry(manager).or_default().push(slice);
    }
    let publisher = |(manager, slices): (Option<&Text>, Vec<&Slice>)| {
        let endpoints = || slices.iter().flat_map(|slice| &slice.endpoints);
        let writes = slices.iter().flat_map(|slice| {
            [
                (slice.meta.upstream_wrote, "kube-controller-manager"),
                (slice.meta.trimtab_wrote, crate::NAME),
            ]
        });
        let last_write = writes.filter(|(time, _)| time.is_some()).max();
        Publisher {
            managed_by: manager.map_or("nobody".into(), ToString::to_string),
            written_by: last_write.map(|(_, program)| program),
            slices: slices.len(),
            endpoints: endpoints().count(),
            ready: endpoints().filter(|it| it.is_ready()).count(),
        }
    };
    by_manager.into_iter().map(publisher).collect()
}

/// The endpoints of a Service's slices, by address.
pub struct Listed<'a>(BTreeMap<&'a Text, Vec<Entry<'a>>>);

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub endpoint: &'a Endpoint,
    pub takes_traffic: bool,
}

impl<'a> Listed<'a> {
    pub fn of(cluster: &'a Cluster, service: &'a Service) -> Self {
        let mut by_address = BTreeMap::<_, Vec<_>>::new();
        for slice in cluster.all_slices_of(&service.key) {
            // A Pod that has none of the named ports is listed as ready, in a slice without ports.
            let has_ports = !slice.ports.is_empty() || service.ports.is_empty();
            for endpoint in &slice.endpoints {
                let takes_traffic = has_ports && endpoint.is_ready();
                if let Some(address) = endpoint.addresses.first() {
                    by_address.entry(address).or_default().push(Entry {
                        endpoint,
                        takes_traffic,
                    });
                }
            }
        }
        Self(by_address)
    }

    /// Those that lead to `pod`. Pods on the host's network share an address, so a reference must match too.
    pub fn for_pod(&self, pod: &Pod) -> Vec<Entry<'a>> {
        let at_its_addresses = pod.ips.iter().flatten().filter_map(|ip| self.0.get(ip));
        at_its_addresses
            .flatten()
            .copied()
            .filter(|Entry { endpoint, .. }| {
                let named = endpoint.target.as_ref().and_then(|it| it.name.as_ref());
                named.is_none_or(|name| *name == pod.key.name)
            })
            .collect()
    }
}

impl fmt::Display for Publisher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} of {} endpoints are ready, in {} {} managed by {}",
            self.ready,
            self.endpoints,
            self.slices,
            if self.slices == 1 { "slice" } else { "slices" },
            one_line(&self.managed_by)
        )?;
        self.written_by
            .map_or(Ok(()), |program| write!(f, ", last written by {program}"))
    }
}
