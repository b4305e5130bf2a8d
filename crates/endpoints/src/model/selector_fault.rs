//! A Service whose selector annotation is misspelt or has gone, and the selector that stays in force for it.
//!
//! That selector is stored on the slices and the Endpoints, because whatever dropped the annotation from the
//! Service would drop a copy there too.

use std::{fmt, sync::Arc};

use super::{Endpoints, Meta, PodSource, Selector, SelectorError, Service, Slice, names};

#[derive(Clone, Debug, PartialEq)]
pub struct SelectorFault {
    pub cause: Cause,
    /// None if Trimtab has recorded none, and then the endpoints stay as they are.
    pub last_good: Option<Selector>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    Invalid(SelectorError),
    Missing,
}

impl SelectorFault {
    /// `slices` are those with Trimtab's managed-by value.
    pub fn of(
        service: &Service,
        slices: &[&Arc<Slice>],
        endpoints: Option<&Endpoints>,
    ) -> Option<Self> {
        let owner = service.as_owner();
        let written: Vec<&Meta> = slices
            .iter()
            .map(|slice| &slice.meta)
            .filter(|meta| meta.is_owned_by(&owner))
            .chain(endpoints.filter(|it| it.is_trimtabs()).map(|it| &it.meta))
            .filter(|meta| {
                meta.backend().is_none() || meta.annotations.get(names::LAST_SELECTOR).is_some()
            })
            .collect();
        let is_deliberate = service.labels.has(names::FORGET_SELECTOR, "true")
            || endpoints.is_some_and(|it| is_hand_made(&it.meta));
        let cause = match &service.source {
            _ if service.external_name => return None,
            PodSource::Broken(error) => Cause::Invalid(error.clone()),
            PodSource::None if !written.is_empty() && !is_deliberate => Cause::Missing,
            _ => return None,
        };
        let last_good = written
            .iter()
            .find_map(|meta| Selector::parse(meta.annotations.get(names::LAST_SELECTOR)?).ok());
        Some(Self { cause, last_good })
    }
}

/// Before 1.33 upstream's Endpoints has no managed-by label either, but `adopt` labels it skip-mirror.
fn is_hand_made(endpoints: &Meta) -> bool {
    endpoints.labels.get(names::ENDPOINTS_MANAGED_BY).is_none()
        && !endpoints.labels.has(names::SKIP_MIRROR, "true")
}

impl fmt::Display for SelectorFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.cause {
            Cause::Invalid(error) => write!(f, "annotation {}: {error}", names::SELECTOR)?,
            Cause::Missing => write!(f, "annotation {} is gone", names::SELECTOR)?,
        }
        match &self.last_good {
            Some(selector) => write!(f, "; the last good selector stays in force: {selector}"),
            None => f.write_str("; the endpoints stay as they are"),
        }
    }
}
