//! A second slice, for the servers that answer while upstream's list leaves them out.
//!
//! kube-proxy merges a Service's slices. So when the last server that runs upstream's reconciler empties that list
//! as it stops, requests still have somewhere to go.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::api::discovery::v1::EndpointSlice;

use crate::model::{address::Addresses, published};

/// A server that is stopping leaves upstream's list before a check finds it unready.
const ADDED_AFTER: Duration = Duration::from_secs(1);
/// A server that is stopping empties the Endpoints first and the main slice second, so it may undo a quick refill.
const REMOVED_AFTER: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Bridge {
    pub slice: Option<Arc<EndpointSlice>>,
    unlisted: Timers,
    in_both: Timers,
}

/// Since when each address has met a condition without a break.
#[derive(Default)]
struct Timers(BTreeMap<IpAddr, Instant>);

impl Timers {
    /// Keeps a timer for exactly these addresses.
    fn track(&mut self, addresses: &Addresses, now: Instant) {
        self.0.retain(|ip, _| addresses.contains(ip));
        for ip in addresses {
            self.0.entry(*ip).or_insert(now);
        }
    }

    fn younger_than(&self, period: Duration, now: Instant) -> Addresses {
        self.0
            .iter()
            .filter(|(_, since)| now - **since < period)
            .map(|(ip, _)| *ip)
            .collect()
    }
}

pub struct Servers<'a> {
    pub members: &'a Addresses,
    pub in_main_slice: &'a Addresses,
    /// Those that this instance may add.
    pub addable: &'a Addresses,
}

impl Bridge {
    pub fn listed(&self) -> Addresses {
        self.slice
            .as_deref()
            .map(published::in_slice)
            .unwrap_or_default()
    }

    /// What it should list. As in the main slice, one instance's evidence adds, and only that of all removes.
    pub fn wanted(&mut self, servers: &Servers, now: Instant) -> Addresses {
        let listed = self.listed();
        let unlisted = servers.members - servers.in_main_slice;
        let addable = &unlisted & servers.addable;
        let in_both = &(&listed & servers.members) & servers.in_main_slice;
        self.unlisted.track(&addable, now);
        self.in_both.track(&in_both, now);

        let mut wanted = &listed & &unlisted;
        wanted.extend(&addable - &self.unlisted.younger_than(ADDED_AFTER, now));
        wanted.extend(self.in_both.younger_than(REMOVED_AFTER, now));
        wanted
    }

    /// Whether time alone will add or remove a server.
    pub fn is_waiting(&self, now: Instant) -> bool {
        !self.unlisted.younger_than(ADDED_AFTER, now).is_empty()
            || !self.in_both.younger_than(REMOVED_AFTER, now).is_empty()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn hosts(numbers: &[u8]) -> Addresses {
        numbers.iter().map(|&it| [10, 0, 0, it].into()).collect()
    }

    fn bridge_with_host_1() -> Bridge {
        let slice = json!({ "addressType": "IPv4", "endpoints": [{ "addresses": ["10.0.0.1"] }] });
        Bridge {
            slice: Some(Arc::new(serde_json::from_value(slice).unwrap())),
            ..Bridge::default()
        }
    }

    /// What a bridge that lists host 1 wants, at once and a second later.
    fn wanted(members: &[u8], in_main_slice: &[u8], addable: &[u8]) -> [Addresses; 2] {
        let mut bridge = bridge_with_host_1();
        let servers = Servers {
            members: &hosts(members),
            in_main_slice: &hosts(in_main_slice),
            addable: &hosts(addable),
        };
        let start = Instant::now();
        [start, start + ADDED_AFTER].map(|now| bridge.wanted(&servers, now))
    }

    #[test]
    fn a_server_is_added_once_upstream_has_left_it_out_for_a_second() {
        assert_eq!(
            wanted(&[1, 2, 3], &[3], &[1, 2, 3]),
            [hosts(&[1]), hosts(&[1, 2])]
        );
    }

    #[test]
    fn a_member_stays_although_this_instance_could_not_add_it() {
        assert_eq!(wanted(&[1, 2], &[], &[]), [hosts(&[1]), hosts(&[1])]);
    }

    #[test]
    fn a_server_that_is_no_member_goes_at_once() {
        assert_eq!(wanted(&[3], &[3], &[3])[0], hosts(&[]));
        assert_eq!(wanted(&[3], &[1, 3], &[3])[0], hosts(&[]));
    }

    #[test]
    fn a_member_goes_once_the_main_slice_has_had_it_for_five_seconds_without_a_break() {
        let mut bridge = bridge_with_host_1();
        let start = Instant::now();
        for (second, in_main_slice, wanted) in [
            (0, &[1][..], &[1][..]),
            (1, &[], &[1]),
            (2, &[1], &[1]),
            (6, &[1], &[1]),
            (7, &[1], &[]),
        ] {
            let servers = Servers {
                members: &hosts(&[1]),
                in_main_slice: &hosts(in_main_slice),
                addable: &hosts(&[]),
            };
            let now = start + Duration::from_secs(second);
            assert_eq!(bridge.wanted(&servers, now), hosts(wanted), "at {second} s");
        }
    }
}
