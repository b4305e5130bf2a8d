//! Fits endpoints into slices with as few writes as possible.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use foldhash::HashMap;
use md5::{Digest, Md5};
use trimtab_common::{Key, Text};

use super::{
    changes::{Edit, Plan, Step},
    members::Origin,
};
use crate::model::{Cluster, Endpoint, Family, Labels, Meta, Owner, Ports, Slice, names};

/// What makes an endpoint the same one as before: its address, its hostname and its Pod's name.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Identity {
    address: Option<Text>,
    hostname: Option<Text>,
    pod: Option<Text>,
}

/// The endpoints that there should be in one family, by their ports.
pub type Wanted = BTreeMap<Ports, HashMap<Identity, Endpoint>>;

pub fn identity(endpoint: &Endpoint) -> Identity {
    let name = endpoint
        .target
        .as_ref()
        .and_then(|target| target.name.clone());
    Identity {
        address: endpoint.addresses.first().cloned(),
        hostname: endpoint.hostname.clone(),
        pod: name,
    }
}

/// A slice as it will be.
pub struct Draft<'a> {
    /// The slice that it will be written over.
    pub base: Option<&'a Arc<Slice>>,
    pub ports: Ports,
    pub endpoints: Vec<Endpoint>,
    /// It has to be written anyway, so more changes to it are free.
    pub dirty: bool,
}

/// What all the slices of one owner and manager share.
pub struct Template<'a> {
    pub cluster: &'a Cluster,
    pub service: &'a Key,
    pub owner: Owner,
    pub labels: Labels,
    /// None to leave a slice's annotations as they are.
    pub annotations: Option<Labels>,
    /// None to record none.
    pub origin: Option<Origin<'a>>,
    /// The owner is being deleted, so the garbage collector would remove a new slice at once.
    pub may_create: bool,
}

/// Distributes `wanted` over the `existing` slices of one family and new ones, of at most `size`:
///
/// 1. In each slice, drop the endpoints that are no longer wanted and refresh the rest.
/// 2. Put new endpoints into the slices that have changed anyway, fullest first.
/// 3. Make full slices of the rest. The remainder goes where it fits most tightly, or into one more.
///
/// A slice that is left empty has no draft. An endpoint that stays keeps its hints.
pub fn pack<'a>(
    mut wanted: Wanted,
    existing: &[&'a Arc<Slice>],
    labels: &Labels,
    size: usize,
    plan: &mut Plan,
) -> Vec<Draft<'a>> {
    let mut drafts = Vec::new();
    let mut former_slice = HashMap::default();
    for (position, &slice) in existing.iter().enumerate() {
        let mut group = wanted.get_mut(&slice.ports);
        let mut draft = Draft {
            base: Some(slice),
            ports: slice.ports.clone(),
            endpoints: Vec::new(),
            dirty: slice.meta.labels != *labels,
        };
        for old in &slice.endpoints {
            let id = identity(old);
            let Some(new) = group.as_mut().and_then(|group| group.remove(&id)) else {
                former_slice.insert(id, position);
                plan.tally.removed += 1;
                draft.dirty = true;
                continue;
            };
            let new = Endpoint {
                hints: old.hints.clone(),
                unknown: old.unknown.clone(),
                ..new
            };
            if new != *old {
                plan.tally.updated += 1;
                draft.dirty = true;
            }
            draft.endpoints.push(new);
        }
        if !draft.endpoints.is_empty() {
            drafts.push(draft);
        }
    }
    let mut by_ports = HashMap::<Ports, Vec<usize>>::default();
    for (position, draft) in drafts.iter().enumerate() {
        by_ports
            .entry(draft.ports.clone())
            .or_default()
            .push(position);
    }
    for (ports, group) in wanted {
        plan.tally.added += group.len();
        // Endpoints that only change ports stay in step with the slices that are reused for them, and so
        // are in some slice after every write.
        let mut new: Vec<_> = group
            .into_iter()
            .map(|(id, it)| (former_slice.get(&id).copied().unwrap_or(usize::MAX), id, it))
            .collect();
        new.sort_by(|a, b| (a.0, &a.1).cmp(&(b.0, &b.1)));
        place(
            new.into_iter().map(|(_, _, endpoint)| endpoint),
            &ports,
            by_ports.remove(&ports).unwrap_or_default(),
            &mut drafts,
            size,
        );
    }
    drafts
}

/// `open` has the positions of the drafts that are for `ports`.
fn place(
    mut new: impl ExactSizeIterator<Item = Endpoint>,
    ports: &Ports,
    mut open: Vec<usize>,
    drafts: &mut Vec<Draft>,
    size: usize,
) {
    open.sort_by_key(|&position| Reverse(drafts[position].endpoints.len()));
    for &position in &open {
        let draft = &mut drafts[position];
        if draft.dirty {
            let room = size.saturating_sub(draft.endpoints.len());
            draft.endpoints.extend(new.by_ref().take(room));
        }
    }
    while new.len() > 0 {
        // No draft is empty, so none has room for a full slice's worth.
        let candidates = if new.len() < size { &open[..] } else { &[] };
        let tightest = candidates
            .iter()
            .find(|&&position| drafts[position].endpoints.len() + new.len() <= size);
        if let Some(&position) = tightest {
            drafts[position].dirty = true;
            drafts[position].endpoints.extend(new.by_ref());
        } else {
            drafts.push(Draft {
                base: None,
                ports: ports.clone(),
                endpoints: new.by_ref().take(size).collect(),
                dirty: true,
            });
        }
    }
}

impl Template<'_> {
    /// Turns the drafts of one family into changes. A new draft takes over a slice that would otherwise
    /// be deleted, which saves a write and keeps the name.
    pub fn add_changes(
        &self,
        family: Family,
        drafts: Vec<Draft>,
        existing: &[&Arc<Slice>],
        plan: &mut Plan,
    ) {
        let in_use: foldhash::HashSet<_> = drafts
            .iter()
            .filter_map(|draft| Some(&draft.base?.meta.key))
            .collect();
        let mut spare = existing
            .iter()
            .copied()
            .filter(|slice| !in_use.contains(&slice.meta.key));
        let mut names = self.free_names(family, plan);
        for Draft {
            base,
            ports,
            endpoints,
            ..
        } in drafts
        {
            let step = match base.or_else(|| spare.next()) {
                Some(old) => {
                    let meta = self.meta(old.meta.clone());
                    Step::Update(
                        old.clone(),
                        Slice {
                            meta,
                            family: Some(family),
                            ports,
                            endpoints,
                            unknown: old.unknown.clone(),
                        },
                    )
                }
                None if self.may_create
                    && let Some(key) = names.next() =>
                {
                    let name_prefix = Some(format!("{}-", self.service.name).into());
                    let meta = self.meta(Meta {
                        key,
                        name_prefix,
                        ..Meta::default()
                    });
                    Step::Create(Slice {
                        meta,
                        family: Some(family),
                        ports,
                        endpoints,
                        ..Slice::default()
                    })
                }
                None => continue,
            };
            plan.tally.slices += 1;
            if let Some(reason) = reason(&step) {
                plan.push_slice(step, reason);
            }
        }
        for slice in spare {
            plan.push_slice(Step::Delete(slice.clone()), "it has no endpoints left");
        }
    }

    fn meta(&self, base: Meta) -> Meta {
        let owners = if base.is_owned_by(&self.owner) {
            base.owners.clone()
        } else {
            vec![self.owner.clone()]
        };
        let mut annotations = self
            .annotations
            .clone()
            .unwrap_or_else(|| base.annotations.clone());
        if let Some(origin) = self.origin {
            annotations = origin.record_in(&annotations);
        }
        Meta {
            labels: self.labels.clone(),
            annotations,
            owners,
            ..base
        }
    }

    /// Names like those that `generateName` gives, but the same for any process that sees the same
    /// slices. So a create that is repeated, or late from a deposed leader, fails.
    fn free_names<'a>(
        &'a self,
        family: Family,
        plan: &Plan,
    ) -> impl Iterator<Item = Key> + use<'a> {
        let prefix = format!("{}-", self.service.name);
        let manager = self
            .labels
            .get(names::SLICE_MANAGED_BY)
            .cloned()
            .unwrap_or_default();
        let mut planned: foldhash::HashSet<_> = plan
            .changes
            .iter()
            .filter_map(|change| match &change.edit {
                Edit::Slice(Step::Create(slice)) => Some(slice.meta.key.clone()),
                _ => None,
            })
            .collect();
        (0..u64::MAX).filter_map(move |ordinal| {
            let digest = Md5::digest(format!("{} {manager} {family} {ordinal}", self.owner.uid));
            let suffix = trimtab_common::names::suffix(&digest[..5]);
            let key = self.service.sibling(&format!(
                "{}{suffix}",
                &prefix[..prefix.floor_char_boundary(58)]
            ));
            let is_free = self.cluster.slice(&key).is_none() && planned.insert(key.clone());
            is_free.then_some(key)
        })
    }
}

/// Why a step is needed; none if it would change nothing.
fn reason(step: &Step<Slice>) -> Option<String> {
    let new = step.after()?;
    let contents = || {
        let ready = new
            .endpoints
            .iter()
            .filter(|endpoint| endpoint.is_ready())
            .count();
        format!("{ready} ready and {} unready", new.endpoints.len() - ready)
    };
    match step.before() {
        None if new.endpoints.is_empty() => {
            Some(format!("the Service has no {} slice", new.address_type()))
        }
        None => Some(format!("{} endpoints need a slice", contents())),
        Some(old) if old == new => None,
        Some(old) if old.ports != new.ports => Some(format!(
            "it should have {} endpoints on {}",
            contents(),
            new.ports
        )),
        Some(old) if old.endpoints != new.endpoints => {
            Some(format!("its endpoints should be {}", contents()))
        }
        Some(_) => Some("its labels, annotations or owner are out of date".to_owned()),
    }
}
