//! The policy that was last in force for a Service. It stays so when its resource is deleted, or edited in vain.
//!
//! Like the last good selector it is stored on the slices and the Endpoints, where no manifest reaches it.

use std::sync::Arc;

use super::{Endpoints, Meta, Service, Slice, names, policy::Rules};

#[derive(Clone, Debug, PartialEq)]
pub struct LastPolicy {
    /// None where only the backend is recorded, as in format 2.
    pub rules: Option<Arc<Rules>>,
}

impl LastPolicy {
    /// `slices` are those with Trimtab's managed-by value. What is `known` so far serves where they have been deleted.
    pub fn of(
        service: &Service,
        slices: &[&Arc<Slice>],
        endpoints: Option<&Endpoints>,
        known: Option<&Self>,
    ) -> Option<Self> {
        let owner = service.as_owner();
        let metas = slices.iter().map(|slice| &slice.meta);
        let own: Vec<_> = metas.filter(|it| it.is_owned_by(&owner)).collect();
        let read = |meta| Self::read(meta, known);
        if !own.is_empty() {
            return own.into_iter().find_map(read);
        }
        let stored = || read(&endpoints.filter(|it| it.is_trimtabs())?.meta);
        known.cloned().or_else(stored)
    }

    fn read(meta: &Meta, known: Option<&Self>) -> Option<Self> {
        meta.backend()?;
        let known = known.and_then(|it| it.rules.clone());
        let rules = match meta.annotations.get(names::LAST_POLICY) {
            Some(text) if known.as_ref().is_none_or(|it| it.text != *text) => {
                Rules::parse(text).ok().map(Arc::new).or(known)
            }
            _ => known,
        };
        Some(Self { rules })
    }
}
