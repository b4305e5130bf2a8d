//! How full the ranges are.

use crate::{
    model,
    model::{
        Addresses, Family, Range,
        spans::{Span, Spans},
    },
};

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub struct Usage {
    /// Addresses that a Service can get.
    pub size: u128,
    /// Those of them that are taken.
    pub used: u128,
    /// Services' addresses that no live range covers.
    pub orphaned: u128,
}

impl Usage {
    /// All the live ranges of a family together, overlaps counted once.
    pub fn of_family(ranges: &[&Range], addresses: &Addresses, family: Family) -> Self {
        let live = live(ranges, family);
        let used = live
            .iter()
            .map(|span| addresses.within(family, span).count() as u128)
            .sum();
        Self {
            size: live.size(),
            used,
            orphaned: orphans(addresses, family, Span::ALL, &live).count() as u128,
        }
    }

    /// One range, live or not, given what [`live`] covers.
    pub fn of_range(
        range: &Range,
        live: &Spans,
        addresses: &Addresses,
        family: Family,
    ) -> Option<Self> {
        let span = Span::usable(range.cidr(family)?)?;
        let orphaned = if range.is_live() {
            0
        } else {
            orphans(addresses, family, span, live).count() as u128
        };
        Some(Self {
            size: span.size(),
            used: addresses.within(family, span).count() as u128,
            orphaned,
        })
    }

    pub fn reaches(self, percent: u8) -> bool {
        self.used * 100 >= self.size.saturating_mul(percent.into())
    }
}

pub fn live(ranges: &[&Range], family: Family) -> Spans {
    model::usable(
        ranges.iter().copied().filter(|range| range.is_live()),
        family,
    )
}

/// The Services' addresses within `span` that `cover` lacks.
pub fn orphans(
    addresses: &Addresses,
    family: Family,
    span: Span,
    cover: &Spans,
) -> impl Iterator<Item = u128> {
    addresses
        .within(family, span)
        .filter(|(number, allocated)| *allocated && !cover.contains(*number))
        .map(|(number, _)| number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_the_api_servers() {
        for (cidrs, size) in [
            (&["10.0.0.0/28"][..], 14),
            (&["10.0.0.0/28", "10.0.0.16/28"], 28),
            (&["10.0.0.0/28", "10.0.0.16/28", "10.0.0.0/27"], 30),
            (&["10.0.0.0/28", "10.0.0.0/28"], 14),
            (&["0.0.0.0/32", "10.0.0.0/31"], 0),
            (&["fd00::/124"], 15),
            (&["fd00::/64"], u64::MAX.into()),
            (&["::/0"], u128::MAX),
        ] {
            let ranges: Vec<_> = cidrs
                .iter()
                .map(|cidr| Range {
                    cidrs: vec![cidr.parse().unwrap()],
                    ..Range::default()
                })
                .collect();
            let family = Family::of(ranges[0].cidrs[0].addr());
            assert_eq!(
                Usage::of_family(&Vec::from_iter(&ranges), &Addresses::default(), family).size,
                size,
                "{cidrs:?}"
            );
        }
    }
}
