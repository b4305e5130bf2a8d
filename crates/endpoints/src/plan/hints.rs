//! Topology hints: which zone, or Node, each ready endpoint should serve.

use std::collections::BTreeMap;

use trimtab_common::Text;

use super::{changes::Plan, packing::Draft, reason::Reason};
use crate::model::{Capacity, Distribution, Endpoint, Family, Hints, Shared};

/// Why a Service that asks for `Auto` hints gets none.
#[derive(Debug, thiserror::Error)]
enum Obstacle {
    #[error("a Ready Node lacks a zone label or allocatable CPU")]
    IncompleteNodes,
    #[error("the Ready Nodes are in fewer than two zones")]
    OneZone,
    #[error("there are fewer ready endpoints than the {0} zones")]
    TooFewEndpoints(usize),
    #[error("there are too few ready endpoints to keep every zone within 20% of its share")]
    Overload,
    #[error("a ready endpoint is in no zone")]
    EndpointWithoutZone,
}

struct Quota {
    target: f64,
    /// More than this would leave some other zone under its minimum.
    most: usize,
}

type Quotas<'a> = BTreeMap<&'a Text, Quota>;
type Counts = BTreeMap<Text, usize>;

/// Sets the hints of one family's drafts.
pub(super) fn apply(
    distribution: Distribution,
    family: Family,
    capacity: &Capacity,
    drafts: &mut [Draft],
    plan: &mut Plan,
) {
    if distribution == Distribution::Auto {
        match quotas(capacity, drafts) {
            Ok(quotas) => {
                balance(&quotas, drafts);
                return plan.note(
                    Reason::TopologyAwareHintsEnabled,
                    format!("{family} endpoints have topology hints"),
                );
            }
            Err(obstacle) => {
                plan.note(
                    Reason::TopologyAwareHintsDisabled,
                    format!("{family} endpoints have no topology hints: {obstacle}"),
                );
            }
        }
    }
    for endpoint in drafts.iter_mut().flat_map(|draft| &mut draft.endpoints) {
        let (zone, node) = match distribution {
            _ if !endpoint.is_ready() => (None, None),
            Distribution::Anywhere | Distribution::Auto => (None, None),
            Distribution::PreferClose | Distribution::PreferSameZone => {
                (endpoint.zone.clone(), None)
            }
            Distribution::PreferSameNode => (endpoint.zone.clone(), endpoint.node.clone()),
        };
        set(endpoint, zone, node);
    }
}

fn set(endpoint: &mut Endpoint, zone: Option<Text>, node: Option<Text>) {
    if zone.is_none() && node.is_none() {
        endpoint.hints = None;
    } else if endpoint
        .hints
        .as_ref()
        .is_none_or(|old| old.zones != zone.as_slice() || old.nodes != node.as_slice())
    {
        endpoint.hints = Some(Shared::new(Hints {
            zones: Vec::from_iter(zone),
            nodes: Vec::from_iter(node),
        }));
    }
}

fn ready<'a>(
    drafts: impl IntoIterator<Item = &'a Draft<'a>>,
) -> impl Iterator<Item = &'a Endpoint> {
    drafts
        .into_iter()
        .flat_map(|draft| &draft.endpoints)
        .filter(|endpoint| endpoint.is_ready())
}

#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "a share of a count"
)]
fn quotas<'a>(capacity: &'a Capacity, drafts: &[Draft]) -> Result<Quotas<'a>, Obstacle> {
    let endpoints = ready(drafts).count();
    match capacity.zones.len() {
        _ if capacity.incomplete_nodes > 0 => return Err(Obstacle::IncompleteNodes),
        0 | 1 => return Err(Obstacle::OneZone),
        zones if zones > endpoints => return Err(Obstacle::TooFewEndpoints(zones)),
        _ => {}
    }
    let total = capacity.zones.values().sum::<u64>() as f64;
    let share = |millicores: u64| millicores as f64 / total * endpoints as f64;
    // Multiplying rounds as upstream does where dividing by 1.2 would not.
    let least = |millicores: u64| (share(millicores) * (5.0 / 6.0)).ceil() as usize;
    let slack = endpoints
        .checked_sub(capacity.zones.values().map(|&it| least(it)).sum())
        .ok_or(Obstacle::Overload)?;
    if ready(drafts).any(|endpoint| endpoint.zone.is_none()) {
        return Err(Obstacle::EndpointWithoutZone);
    }
    let quota = |millicores| Quota {
        target: share(millicores).max(least(millicores) as f64),
        most: least(millicores) + slack,
    };
    Ok(capacity
        .zones
        .iter()
        .map(|(zone, &millicores)| (zone, quota(millicores)))
        .collect())
}

/// Leaves the hints of unchanged slices alone where it can, and always ends in a state that the next
/// plan leaves alone entirely.
fn balance(quotas: &Quotas, drafts: &mut [Draft]) {
    for endpoint in drafts
        .iter_mut()
        .flat_map(|draft| &mut draft.endpoints)
        .filter(|it| !it.is_ready())
    {
        endpoint.hints = None;
    }
    let ideal = {
        let mut counts = count(ready(&*drafts).filter_map(|endpoint| endpoint.zone.as_ref()));
        moves(quotas, &mut counts, &mut BTreeMap::new(), false);
        counts
    };
    let is_settled = |drafts: &[Draft]| {
        hinted(ready(drafts)).is_some_and(|counts| fits(quotas, &counts) || counts == ideal)
    };
    if drafts.iter().all(|draft| !draft.dirty) && is_settled(drafts) {
        return;
    }
    let mut kept = Counts::new();
    for draft in drafts.iter_mut().filter(|draft| !draft.dirty) {
        let with_this =
            hinted(draft.endpoints.iter().filter(|it| it.is_ready())).map(|mut counts| {
                for (zone, count) in &kept {
                    *counts.entry(zone.clone()).or_default() += count;
                }
                counts
            });
        match with_this.filter(|counts| fits(quotas, counts)) {
            Some(counts) => kept = counts,
            None => draft.dirty = true,
        }
    }
    assign(quotas, kept, drafts.iter_mut().filter(|draft| draft.dirty));
    if !is_settled(drafts) {
        assign(quotas, Counts::new(), drafts.iter_mut());
    }
}

fn count<'a>(zones: impl Iterator<Item = &'a Text>) -> Counts {
    zones.fold(Counts::new(), |mut counts, zone| {
        *counts.entry(zone.clone()).or_default() += 1;
        counts
    })
}

/// How many endpoints serve each zone; none unless each has a hint for exactly one.
fn hinted<'a>(endpoints: impl Iterator<Item = &'a Endpoint>) -> Option<Counts> {
    let zone = |endpoint: &'a Endpoint| {
        endpoint
            .hints
            .as_ref()
            .filter(|it| it.zones.len() == 1 && it.nodes.is_empty())?
            .zones
            .first()
    };
    Some(count(
        endpoints.map(zone).collect::<Option<Vec<_>>>()?.into_iter(),
    ))
}

fn fits(quotas: &Quotas, counts: &Counts) -> bool {
    counts
        .iter()
        .all(|(zone, &count)| quotas.get(zone).is_some_and(|quota| count <= quota.most))
}

/// Gives each ready endpoint of `drafts` its own zone, and then moves some. `counts` are the other slices'.
fn assign<'a, 'b: 'a>(
    quotas: &Quotas,
    mut counts: Counts,
    drafts: impl Iterator<Item = &'a mut Draft<'b>>,
) {
    let mut movable: BTreeMap<Text, Vec<&mut Endpoint>> = BTreeMap::new();
    for endpoint in drafts
        .flat_map(|draft| &mut draft.endpoints)
        .filter(|endpoint| endpoint.is_ready())
    {
        let zone = endpoint.zone.clone().unwrap_or_default();
        set(endpoint, Some(zone.clone()), None);
        *counts.entry(zone.clone()).or_default() += 1;
        movable.entry(zone).or_default().push(endpoint);
    }
    moves(quotas, &mut counts, &mut movable, true);
}

/// Moves one hint at a time from the zone most above its target to the one most below, while both gaps are
/// at least a half and one of them at least 1. Unless `for_real`, only `counts` change.
fn moves(
    quotas: &Quotas,
    counts: &mut Counts,
    movable: &mut BTreeMap<Text, Vec<&mut Endpoint>>,
    for_real: bool,
) {
    loop {
        let excess = quotas.iter().map(|(&zone, quota)| {
            (
                zone,
                counts.get(zone).copied().unwrap_or(0) as f64 - quota.target,
            )
        });
        let givers = excess
            .clone()
            .filter(|(zone, _)| !for_real || movable.get(zone).is_some_and(|it| !it.is_empty()));
        let giver = givers.max_by(|a, b| a.1.total_cmp(&b.1));
        let taker = excess.min_by(|a, b| a.1.total_cmp(&b.1));
        let (Some((giver, above)), Some((taker, below))) = (giver, taker) else {
            return;
        };
        if above.min(-below) < 0.5 || above.max(-below) < 1.0 {
            return;
        }
        counts.entry(giver.clone()).and_modify(|count| *count -= 1);
        *counts.entry(taker.clone()).or_default() += 1;
        if let Some(endpoint) = movable.get_mut(giver).and_then(Vec::pop) {
            set(endpoint, Some(taker.clone()), None);
        }
    }
}
