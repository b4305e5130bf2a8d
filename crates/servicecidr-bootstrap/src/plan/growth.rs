//! Which blocks the pools add.

use std::collections::BTreeSet;

use ipnet::IpNet;
use kube::ResourceExt;

use super::usage::Usage;
use crate::{
    ServiceCIDRPool, model,
    model::{
        Addresses, Family, Range,
        spans::{Span, Spans},
    },
};

/// A plan adds no more than this, and the next plan goes on from there.
const MOST_AT_ONCE: usize = 16;

/// A pool whose spec makes sense. The CRD checks the same, but an older or edited CRD may not.
#[derive(Clone, Debug)]
pub struct Pool {
    pub name: String,
    pub cidr: IpNet,
    pub block_length: u8,
    pub percent: u8,
}

impl TryFrom<&ServiceCIDRPool> for Pool {
    type Error = String;

    fn try_from(pool: &ServiceCIDRPool) -> Result<Self, String> {
        let spec = &pool.spec;
        let cidr =
            model::parse_range(&pool.spec.cidr).map_err(|why| format!("spec.cidr: {why}"))?;
        if let Some((range, purpose)) = special_range_in(cidr) {
            return Err(format!(
                "spec.cidr: {cidr} overlaps {range}, which is {purpose} and cannot hold Services"
            ));
        }
        // The API server accepts an IPv6 range of /64, but then fails to allocate from its upper half.
        let lengths = if cidr.addr().is_ipv4() {
            cidr.prefix_len()..=30
        } else {
            cidr.prefix_len().max(65)..=126
        };
        let block_length = u8::try_from(spec.block_prefix_length)
            .ok()
            .filter(|length| lengths.contains(length))
            .ok_or_else(|| {
                format!(
                    "spec.blockPrefixLength is {}, but for {cidr} it must be from {} to {}",
                    spec.block_prefix_length,
                    lengths.start(),
                    lengths.end()
                )
            })?;
        let percent = u8::try_from(spec.grow_at_percent)
            .ok()
            .filter(|percent| (1..=100).contains(percent));
        let percent = percent.ok_or_else(|| {
            format!(
                "spec.growAtPercent is {}, but must be from 1 to 100",
                spec.grow_at_percent
            )
        })?;
        Ok(Self {
            name: pool.name_any(),
            cidr,
            block_length,
            percent,
        })
    }
}

/// The first range that overlaps `cidr` and to which no Pod can send as it would to a Service.
fn special_range_in(cidr: IpNet) -> Option<(IpNet, &'static str)> {
    const SPECIAL: [(&str, &str); 9] = [
        ("0.0.0.0/8", "for hosts without an address"),
        ("127.0.0.0/8", "for loopback"),
        ("169.254.0.0/16", "link-local"),
        ("224.0.0.0/4", "for multicast"),
        ("255.255.255.255/32", "for broadcast"),
        ("::/127", "for loopback"),
        ("::ffff:0:0/96", "for IPv4 addresses"),
        ("fe80::/10", "link-local"),
        ("ff00::/8", "for multicast"),
    ];
    SPECIAL
        .into_iter()
        .filter_map(|(range, purpose)| Some((range.parse::<IpNet>().ok()?, purpose)))
        .find(|(range, _)| range.contains(&cidr) || cidr.contains(range))
}

impl Pool {
    pub fn family(&self) -> Family {
        Family::of(self.cidr.addr())
    }
}

/// What a pool has to go by.
pub struct AddressSpace<'a> {
    pub ranges: &'a [&'a Range],
    pub addresses: &'a Addresses,
    /// Nodes' addresses and Pod ranges, and the default range even while its ServiceCIDR is missing.
    pub reserved: &'a dyn Fn() -> Vec<IpNet>,
}

#[derive(Debug, PartialEq)]
pub struct Block {
    pub pool: String,
    pub cidr: IpNet,
    pub reason: String,
}

/// A block is named after its range alone, so whoever creates it a second time fails.
pub fn block_name(cidr: IpNet) -> String {
    let groups: Vec<_> = match cidr {
        IpNet::V4(cidr) => cidr.addr().octets().iter().map(u8::to_string).collect(),
        IpNet::V6(cidr) => cidr
            .addr()
            .segments()
            .iter()
            .map(|group| format!("{group:x}"))
            .collect(),
    };
    format!("trimtab-{}-{}", groups.join("-"), cidr.prefix_len())
}

impl AddressSpace<'_> {
    /// The blocks that bring use under each pool's mark. Pools take their turns in the order given.
    pub fn grow(&self, pools: &[Pool]) -> Vec<Block> {
        let mut blocks: Vec<Block> = Vec::new();
        for family in Family::BOTH.into_iter().filter(|&family| {
            self.serves(family) && pools.iter().any(|pool| pool.family() == family)
        }) {
            let mut usage = Usage::of_family(self.ranges, self.addresses, family);
            for pool in pools.iter().filter(|pool| pool.family() == family) {
                while usage.reaches(pool.percent) && blocks.len() < MOST_AT_ONCE {
                    let Some((cidr, span)) = self
                        .next_block(pool, &blocks)
                        .and_then(|it| Some((it, Span::usable(it)?)))
                    else {
                        break;
                    };
                    let reason = format!(
                        "{} of {} {family} addresses are in use, and pool {} grows at {}%",
                        usage.used, usage.size, pool.name, pool.percent
                    );
                    blocks.push(Block {
                        pool: pool.name.clone(),
                        cidr,
                        reason,
                    });
                    usage.size = usage.size.saturating_add(span.size());
                    usage.used += self.addresses.within(family, span).count() as u128;
                }
            }
        }
        blocks
    }

    /// Whether the cluster has any range of `family`. If not, the API servers hand out no such addresses.
    pub fn serves(&self, family: Family) -> bool {
        self.ranges.iter().any(|range| range.cidr(family).is_some())
    }

    /// The lowest free block. It jumps over each obstacle, so the pool's size costs nothing.
    pub fn next_block(&self, pool: &Pool, planned: &[Block]) -> Option<IpNet> {
        let existing = self
            .ranges
            .iter()
            .flat_map(|range| range.cidrs.iter().copied());
        let all = existing
            .chain((self.reserved)())
            .chain(planned.iter().map(|block| block.cidr));
        let taken: Spans = all
            .filter(|cidr| Family::of(cidr.addr()) == pool.family())
            .map(Span::whole)
            .collect();
        let names: BTreeSet<_> = self.ranges.iter().map(|range| &range.name).collect();
        let mut start = pool.cidr.network();
        while pool.cidr.contains(&start) {
            let block = IpNet::new(start, pool.block_length).ok()?;
            let end = match taken.first_overlap(Span::whole(block)) {
                None if !names.contains(&block_name(block)) => return Some(block),
                None => start,
                Some(obstacle) => Span::address(pool.family(), obstacle.last)?,
            };
            let last_blocked = IpNet::new(end, pool.block_length).ok()?;
            start = Span::address(
                pool.family(),
                Span::whole(last_blocked).last.checked_add(1)?,
            )?;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use trimtab_common::watch::Event;

    use super::*;
    use crate::model::Address;

    /// A range within the last 1024 addresses of a family, where sums overflow first.
    fn near_the_end(family: Family, offset: u16, host_bits: u8) -> IpNet {
        let (bits, last) = if family == Family::V4 {
            (32, u32::MAX.into())
        } else {
            (128, u128::MAX)
        };
        IpNet::new(
            Span::address(family, last - 1023 + u128::from(offset)).unwrap(),
            bits - host_bits,
        )
        .unwrap()
        .trunc()
    }

    fn range(cidr: IpNet, deleted: bool) -> Range {
        Range {
            name: cidr.to_string(),
            cidrs: vec![cidr],
            deleted: deleted.then_some(jiff::Timestamp::UNIX_EPOCH),
            ..Range::default()
        }
    }

    #[test]
    fn a_pool_that_could_not_serve_is_invalid() {
        for (cidr, block_prefix_length, cause) in [
            ("127.0.0.0/8", 24, "loopback"),
            ("127.1.0.0/16", 24, "loopback"),
            ("224.0.0.0/4", 24, "multicast"),
            ("0.0.0.0/0", 24, "without an address"),
            ("169.0.0.0/8", 24, "link-local"),
            ("::/0", 112, "loopback"),
            ("fe80::/64", 112, "link-local"),
            ("ff02::/64", 112, "multicast"),
            ("fd00::/48", 64, "from 65 to 126"),
        ] {
            let spec = crate::ServiceCIDRPoolSpec {
                cidr: cidr.into(),
                block_prefix_length,
                grow_at_percent: 80,
            };
            let error = Pool::try_from(&ServiceCIDRPool::new("p", spec)).unwrap_err();
            assert!(error.contains(cause), "{cidr}: {error}");
        }
    }

    #[test]
    fn a_huge_pool_is_searched_by_its_obstacles() {
        let taken = range("fd00::/9".parse().unwrap(), false);
        let space = AddressSpace {
            ranges: &[&taken],
            addresses: &Addresses::default(),
            reserved: &Vec::new,
        };
        let pool = Pool {
            name: "p".into(),
            cidr: "fd00::/8".parse().unwrap(),
            block_length: 126,
            percent: 80,
        };
        let block = space.next_block(&pool, &[]).unwrap();
        assert_eq!(
            (block.to_string(), block_name(block)),
            ("fd80::/126".into(), "trimtab-fd80-0-0-0-0-0-0-0-126".into())
        );
    }

    proptest! {
        #![proptest_config(trimtab_lab::seeded(1000))]

        #[test]
        fn blocks_are_free_lowest_first_and_just_enough(
            family in prop::sample::select(&Family::BOTH),
            existing in prop::collection::vec((0..1024_u16, 2..7_u8, prop::bool::weighted(0.2)), 1..5),
            nodes in prop::collection::vec((0..1024_u16, 0..7_u8), 0..6),
            (pool_offset, pool_bits, block_bits) in (0..1024_u16, 6..=10_u8, 2..=6_u8),
            (percent, fill) in (1..=100_u8, 0.0..1.0_f64),
        ) {
            let mut ranges: Vec<_> = existing.iter().map(|&(offset, bits, deleted)| range(near_the_end(family, offset, bits), deleted)).collect();
            let reserved: Vec<_> = nodes.iter().map(|&(offset, bits)| near_the_end(family, offset, bits)).collect();
            let cidr = near_the_end(family, pool_offset, pool_bits);
            let pool = Pool { name: "p".into(), cidr, block_length: cidr.max_prefix_len() - block_bits, percent };
            // The model counts address by address.
            let usable = |ranges: &[Range]| -> BTreeSet<_> {
                let hosts = |cidr: IpNet| cidr.hosts().filter(move |host| *host != cidr.network());
                ranges.iter().filter(|range| range.deleted.is_none()).flat_map(|range| hosts(range.cidrs[0])).collect()
            };
            let initial = usable(&ranges);
            let used = initial.iter().enumerate().take_while(|(position, _)| (*position as f64) < initial.len() as f64 * fill).count();
            let mut addresses = Addresses::default();
            initial.iter().take(used).for_each(|&ip| addresses.apply(&Event::Apply(Address { ip, allocated: true })));
            let is_due = |ranges: &[Range]| used * 100 >= usable(ranges).len() * usize::from(percent);
            let lowest_free = |ranges: &[Range]| {
                let taken = || ranges.iter().map(|range| &range.cidrs[0]).chain(&reserved);
                cidr.subnets(pool.block_length).unwrap().find(|block| taken().all(|it| !it.contains(block) && !block.contains(it)))
            };
            loop {
                let space = AddressSpace { ranges: &Vec::from_iter(&ranges), addresses: &addresses, reserved: &|| reserved.clone() };
                let blocks = space.grow(std::slice::from_ref(&pool));
                if blocks.is_empty() {
                    break;
                }
                for block in blocks {
                    prop_assert!(is_due(&ranges), "one too many");
                    prop_assert_eq!(Some(block.cidr), lowest_free(&ranges));
                    ranges.push(range(block.cidr, false));
                }
            }
            prop_assert!(!is_due(&ranges) || lowest_free(&ranges).is_none(), "too few");
        }
    }
}
