//! How long the write of an Endpoints waits.

use std::time::Duration;

use trimtab_common::Key;

use crate::model::Cluster;

/// A large Endpoints costs us and the API server many times what the one slice does that traffic waits for. So the
/// slice goes first, and the events of one Pod's replacement come to one write.
pub fn endpoints_delay(cluster: &Cluster, service: &Key) -> Duration {
    const ONE_SLICE: usize = 100;
    const PER_ADDRESS: Duration = Duration::from_micros(50);
    const MOST_ADDRESSES: usize = 1000;
    let subsets = cluster
        .endpoints(service)
        .into_iter()
        .flat_map(|it| &it.subsets);
    let addresses: usize = subsets.map(|it| it.ready.len() + it.unready.len()).sum();
    if addresses <= ONE_SLICE {
        return Duration::ZERO;
    }
    PER_ADDRESS.mul_f64(addresses.min(MOST_ADDRESSES) as f64)
}
