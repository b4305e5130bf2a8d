//! A control plane replaces each Machine that was cloned from a template of another name, and a topology gives a
//! reverted template a new one. Machines whose template had that very content are told that they have the new name.

use super::{
    control_plane::{self, State},
    view::View,
};
use crate::model::TemplateKey;

/// How many of a control plane's templates are remembered.
const REMEMBERED: usize = 8;

/// The control plane's machine template, if its content has yet to be recorded.
pub fn unread_template(view: &View) -> Option<TemplateKey> {
    view.cluster.topology.as_ref()?;
    let template = view.control_plane()?.machine_template.as_ref()?;
    let mut known = view.stored().into_iter().flat_map(|it| &it.templates);
    if known.any(|(name, _)| *name == template.name) {
        return None;
    }
    Some(TemplateKey::new(&view.cluster.meta.key, template))
}

/// The templates to record, given the fingerprint of the unread one.
pub(super) fn remember(view: &View, fingerprint: Option<&str>) -> Vec<(String, String)> {
    let mut known = view
        .stored()
        .map(|it| it.templates.clone())
        .unwrap_or_default();
    if let Some((template, fingerprint)) = unread_template(view).zip(fingerprint) {
        known.push((template.key.name.to_string(), fingerprint.to_owned()));
    }
    known.split_off(known.len().saturating_sub(REMEMBERED))
}

/// Providers' machines that may only seem outdated.
pub struct Renaming {
    pub machines: Vec<TemplateKey>,
    /// Those that were cloned from one of these are.
    pub equal: Vec<String>,
    pub present: String,
}

pub fn renaming(view: &View) -> Option<Renaming> {
    if control_plane::state(view) != State::Outdated || view.is_paused() {
        return None;
    }
    let present = &view.control_plane()?.machine_template.as_ref()?.name;
    let known = &view.stored()?.templates;
    let (_, content) = known.iter().find(|(name, _)| name == present)?;
    let equal = known
        .iter()
        .filter(|it| it.0 != *present && it.1 == *content);
    let equal: Vec<_> = equal.map(|(name, _)| name.clone()).collect();
    let members = view.control_plane_machines.iter();
    let members = members.filter_map(|it| it.control_plane.as_deref());
    let outdated = members.filter(|it| it.is_up_to_date == Some(false));
    let key = &view.cluster.meta.key;
    let renaming = Renaming {
        machines: outdated
            .map(|it| TemplateKey::new(key, &it.infrastructure))
            .collect(),
        equal,
        present: present.clone(),
    };
    Some(renaming).filter(|it| !it.equal.is_empty())
}
