//! Fits endpoints into slices with as few writes as possible.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use foldhash::HashMap;
use md5::{Digest, Md5};
use trimtab_common::{Key, Text};

use super::{Plan, Step};
use crate::{
    cluster::Cluster,
    model::{Endpoint, Family, Labels, Meta, Owner, Ports, Slice},
};

/// What makes an endpoint the same one as before: its address, its hostname and its Pod's name.
pub type Identity = (Option<Text>, Option<Text>, Option<Text>);

/// The endpoints that there should be in one family, by their ports.
pub type Wanted = BTreeMap<Ports, HashMap<Identity, Endpoint>>;

pub fn identity(endpoint: &Endpoint) -> Identity {
    let name = endpoint
        .target
        .as_ref()
        .and_then(|target| target.name.clone());
    (
        endpoint.addresses.first().cloned(),
        endpoint.hostname.clone(),
        name,
    )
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
        drafts.extend((!draft.endpoints.is_empty()).then_some(draft));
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
            &mut drafts,
            size,
        );
    }
    drafts
}

fn place(
    mut new: impl ExactSizeIterator<Item = Endpoint>,
    ports: &Ports,
    drafts: &mut Vec<Draft>,
    size: usize,
) {
    let mut open: Vec<_> = drafts
        .iter_mut()
        .filter(|draft| draft.ports == *ports)
        .collect();
    open.sort_by_key(|draft| Reverse(draft.endpoints.len()));
    for draft in open.iter_mut().filter(|draft| draft.dirty) {
        draft.endpoints.extend(
            new.by_ref()
                .take(size.saturating_sub(draft.endpoints.len())),
        );
    }
    let mut fresh = Vec::new();
    while new.len() > 0 {
        let tightest = open
            .iter_mut()
            .find(|draft| draft.endpoints.len() + new.len() <= size);
        if let Some(draft) = tightest {
            draft.dirty = true;
            draft.endpoints.extend(new.by_ref());
        } else {
            fresh.push(Draft {
                base: None,
                ports: ports.clone(),
                endpoints: new.by_ref().take(size).collect(),
                dirty: true,
            });
        }
    }
    drafts.append(&mut fresh);
}

impl Template<'_> {
    /// Turns the drafts of one family into changes. A new draft takes over a slice that would otherwise
    /// be deleted, which saves a write and keeps the name.
    pub fn realise(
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
                None if self.may_create => {
                    let name_prefix = Some(format!("{}-", self.service.name).into());
                    let meta = self.meta(Meta {
                        key: self.free_name(family, plan),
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
        let annotations = self
            .annotations
            .clone()
            .unwrap_or_else(|| base.annotations.clone());
        Meta {
            labels: self.labels.clone(),
            annotations,
            owners,
            ..base
        }
    }

    /// A name like those that `generateName` gives, but the same for any process that sees the same
    /// slices. So a create that is repeated, or late from a deposed leader, fails.
    fn free_name(&self, family: Family, plan: &Plan) -> Key {
        let prefix = format!("{}-", self.service.name);
        let manager = self
            .labels
            .get(crate::model::names::SLICE_MANAGED_BY)
            .cloned()
            .unwrap_or_default();
        let planned = |key: &Key| {
            plan.changes.iter().any(
                |change| matches!(&change.edit, super::Edit::Slice(Step::Create(it)) if it.meta.key == *key),
            )
        };
        let mut ordinal = 0_u64;
        loop {
            let digest = Md5::digest(format!("{} {manager} {family} {ordinal}", self.owner.uid));
            let suffix = trimtab_common::names::suffix(&digest[..5]);
            let key = self.service.sibling(&format!(
                "{}{suffix}",
                &prefix[..prefix.floor_char_boundary(58)]
            ));
            if self.cluster.slice(&key).is_none() && !planned(&key) {
                return key;
            }
            ordinal += 1;
        }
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
