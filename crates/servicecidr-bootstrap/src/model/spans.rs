//! Sets of addresses of one family, as intervals of numbers.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::family::Family;

/// The addresses from `first` to `last`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub first: u128,
    pub last: u128,
}

impl Span {
    pub const ALL: Self = Self {
        first: 0,
        last: u128::MAX,
    };

    pub fn number(ip: IpAddr) -> u128 {
        match ip {
            IpAddr::V4(ip) => ip.to_bits().into(),
            IpAddr::V6(ip) => ip.to_bits(),
        }
    }

    pub fn address(family: Family, number: u128) -> Option<IpAddr> {
        Some(match family {
            Family::V4 => Ipv4Addr::from_bits(number.try_into().ok()?).into(),
            Family::V6 => Ipv6Addr::from_bits(number).into(),
        })
    }

    /// Every address of `range`.
    pub fn whole(range: IpNet) -> Self {
        Self {
            first: Self::number(range.network()),
            last: Self::number(range.broadcast()),
        }
    }

    /// Those that a Service can get: not the first, and in IPv4 not the last.
    pub fn usable(range: IpNet) -> Option<Self> {
        let Self { first, last } = Self::whole(range);
        let span = Self {
            first: first.checked_add(1)?,
            last: last.checked_sub(range.addr().is_ipv4().into())?,
        };
        (span.first <= span.last).then_some(span)
    }

    pub fn size(self) -> u128 {
        (self.last - self.first).saturating_add(1)
    }
}

/// Spans in order, none overlapping another.
#[derive(Clone, Debug, Default)]
pub struct Spans(Vec<Span>);

impl FromIterator<Span> for Spans {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        let mut spans: Vec<_> = spans.into_iter().collect();
        spans.sort();
        spans.dedup_by(|next, kept| {
            let overlaps = next.first <= kept.last;
            if overlaps {
                kept.last = kept.last.max(next.last);
            }
            overlaps
        });
        Self(spans)
    }
}

impl Spans {
    pub fn iter(&self) -> impl Iterator<Item = Span> {
        self.0.iter().copied()
    }

    pub fn size(&self) -> u128 {
        self.iter().map(Span::size).fold(0, u128::saturating_add)
    }

    pub fn contains(&self, number: u128) -> bool {
        self.first_overlap(Span {
            first: number,
            last: number,
        })
        .is_some()
    }

    pub fn first_overlap(&self, span: Span) -> Option<Span> {
        self.0
            .get(self.0.partition_point(|own| own.last < span.first))
            .copied()
            .filter(|own| own.first <= span.last)
    }
}
