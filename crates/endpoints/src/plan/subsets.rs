//! How an Endpoints groups its addresses, and how it is cut to size.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::model::{Address, Port, Ports, Subset, order::Order};

/// The most entries that an Endpoints holds.
const CAPACITY: usize = 1000;

/// An address, whether it is ready, and on which ports.
pub struct Entry {
    pub address: Address,
    pub ready: bool,
    pub ports: Ports,
    /// The subset that it was stored in, if any. Upstream tells `appProtocol`s apart by their place in
    /// memory, so a port that has one is a different port in each subset.
    pub origin: usize,
}

/// Entries, by position, and whether each is ready.
type Members = Vec<(usize, bool)>;

/// Groups by port: ports that have the same addresses, equally ready, share a subset. The subsets
/// come in no order.
///
/// An address is its IP and UID. Its first spelling wins, and on any one port unready beats ready.
pub fn group(mut entries: Vec<Entry>) -> Vec<Subset> {
    entries.sort_by(|a, b| a.address.order(&b.address));
    let mut by_port: BTreeMap<(Option<&Port>, usize), Members> = BTreeMap::new();
    let mut first = 0;
    for (position, entry) in entries.iter().enumerate() {
        if entry.address.order(&entries[first].address).is_ne() {
            first = position;
        }
        for port in entry
            .ports
            .iter()
            .map(Some)
            .chain(entry.ports.is_empty().then_some(None))
        {
            let origin = if port.is_some_and(|port| port.app_protocol.is_some()) {
                entry.origin
            } else {
                0
            };
            let members = by_port.entry((port, origin)).or_default();
            match members.last_mut() {
                Some((member, ready)) if *member == first => *ready &= entry.ready,
                _ => members.push((first, entry.ready)),
            }
        }
    }
    let mut by_members: HashMap<Members, Vec<Port>> = HashMap::default();
    for ((port, _), members) in by_port {
        let ports = by_members.entry(members).or_default();
        ports.extend(port.filter(|port| ports.last() != Some(port)).cloned());
    }
    let subset = |(members, ports): (Members, Vec<Port>)| {
        let list = |wanted| {
            members
                .iter()
                .filter(|(_, ready)| *ready == wanted)
                .map(|(it, _)| entries[*it].address.clone())
                .collect()
        };
        Subset {
            ports: ports.into_iter().collect(),
            ready: list(true),
            unready: list(false),
        }
    };
    by_members.into_iter().map(subset).collect()
}

/// Cuts `subsets` to 1000 entries, unready ones first, and says whether that was needed. In upstream's
/// order, each subset keeps its share of the room, rounded up, or what room is left.
pub fn truncate(subsets: &mut Vec<Subset>, order: Order) -> bool {
    let ready: usize = subsets.iter().map(|subset| subset.ready.len()).sum();
    let unready: usize = subsets.iter().map(|subset| subset.unready.len()).sum();
    if ready + unready <= CAPACITY {
        return false;
    }
    order.sort_subsets(subsets);
    let (room, total) = if ready > CAPACITY {
        (CAPACITY, ready)
    } else {
        (CAPACITY - ready, unready)
    };
    let mut left = room;
    for subset in subsets.iter_mut() {
        let list = if ready > CAPACITY {
            subset.unready.clear();
            &mut subset.ready
        } else {
            &mut subset.unready
        };
        list.truncate((list.len() * room).div_ceil(total).min(left));
        left -= list.len();
    }
    // The API server refuses a subset without addresses.
    subsets.retain(|subset| subset.addresses().next().is_some());
    true
}
