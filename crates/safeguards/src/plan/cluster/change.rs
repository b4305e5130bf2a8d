//! Names a Cluster's change, so that one approval covers all of an upgrade and nothing else.
//!
//! An upgrade reaches the parts one by one, and each then asks for something new. So a fingerprint of the parts would
//! not last. The record keeps what each part asked for, and the name stays for as long as that explains them all.

use std::collections::BTreeMap;

use serde_json::json;
use trimtab_cluster_api::template::Replacing;
use trimtab_common::Text;

use super::{
    control_plane::{self, State},
    view::{View, has_rollout},
};
use crate::{
    model::{
        cluster::{Change, Part},
        fingerprint,
    },
    plan::deployment,
};

/// No deployment can have this name.
const CONTROL_PLANE: &str = "control plane";

/// A part as it is now.
struct Present {
    version: Option<Text>,
    rest: Text,
    has_rollout: bool,
    /// Compares with [`Part::origin`]. Empty while a topology's deployment has no set for its template.
    place: Text,
}

pub(super) struct Followed {
    pub change: Change,
    /// It has a part to roll, or a version to get.
    pub has_work: bool,
    /// A part has just gone back to what it had before.
    pub has_gone_back: bool,
}

pub(super) fn follow(view: &View) -> Followed {
    let empty = Change::default();
    let stored = view.stored().map_or(&empty, |it| &it.change);
    let has_turn = view.stored().is_some_and(|it| it.record.turn.is_some());
    let present = present_parts(view, stored);
    let target = view.target();
    let is_upgrade = target.is_some() || view.is_upgrading();
    let has_work = is_upgrade || present.values().any(|it| it.has_rollout);
    let is_at_rest = !has_work && !has_turn && view.control_plane().is_none_or(|it| it.is_observed);
    let version = target.or_else(|| view.cluster.version().map(String::from));
    let topology = view.cluster.topology.as_ref();
    let inputs = fingerprint(&json!([topology.map(|it| &it.fingerprint), view.class]));

    let follows_version = |old: &Part, new: &Present| {
        let has_same_inputs = |upgrade: &String| old.rest == new.rest || *upgrade == inputs;
        old.version != new.version && stored.upgrade_inputs.as_ref().is_some_and(has_same_inputs)
    };
    let is_explained = |(name, new): (&Text, &Present)| match stored.parts.get(name) {
        Some(old) if follows_version(old, new) => true,
        Some(old) if old.rolls => old.version == new.version && old.rest == new.rest,
        _ => !new.has_rollout,
    };
    let stays = !is_at_rest
        && !stored.id.is_empty()
        && stored.version == version
        && (stored.upgrade_inputs.is_some() || !is_upgrade)
        // A patch may apply only to the new version. Better to ask again now than in the middle of the upgrade.
        && (view.target().is_none() || stored.upgrade_inputs.as_ref() == Some(&inputs))
        && present.iter().all(is_explained);

    let mut has_gone_back = false;
    let mut parts = BTreeMap::new();
    for (name, new) in &present {
        let old = stored.parts.get(name).filter(|_| !is_at_rest);
        let origin = match old {
            Some(old) if !old.origin.is_empty() || new.has_rollout => old.origin.clone(),
            _ if new.has_rollout => Text::default(),
            _ => new.place.clone(),
        };
        let was_away = old.is_some_and(|it| it.has_left);
        let has_left =
            !origin.is_empty() && origin != new.place && (was_away || view.is_under_way());
        has_gone_back |= was_away && !has_left;
        let is_covered = stays && old.is_some_and(|old| old.rolls || follows_version(old, new));
        let part = Part {
            version: new.version.clone(),
            rest: new.rest.clone(),
            rolls: new.has_rollout || is_covered,
            origin,
            has_left,
        };
        parts.insert(name.clone(), part);
    }
    let (id, upgrade_inputs) = if stays {
        (stored.id.clone(), stored.upgrade_inputs.clone())
    } else {
        let inputs = is_upgrade.then_some(inputs);
        (
            name_of(version.as_deref(), inputs.as_deref(), &present),
            inputs,
        )
    };
    Followed {
        change: Change {
            id,
            version,
            upgrade_inputs,
            parts,
        },
        has_work,
        has_gone_back,
    }
}

fn name_of(version: Option<&str>, inputs: Option<&str>, parts: &BTreeMap<Text, Present>) -> String {
    let rolling = parts.iter().filter(|(_, part)| part.has_rollout);
    let asked: Vec<_> = rolling
        .map(|(name, part)| (name, &part.version, &part.rest))
        .collect();
    fingerprint(&json!([version, inputs, asked]))
}

fn present_parts(view: &View, stored: &Change) -> BTreeMap<Text, Present> {
    let of_deployment =
        |it: &deployment::View| (it.deployment.meta.key.name.clone(), deployment_part(it));
    let mut parts: BTreeMap<_, _> = view.parts().map(of_deployment).collect();
    let name = Text::from(CONTROL_PLANE);
    let asks = match &view.control_plane {
        Ok(found) => found.map(|it| (it.version.clone(), it.fingerprint.clone())),
        Err(_) => (stored.parts.get(&name)).map(|it| (it.version.clone(), it.rest.clone())),
    };
    // A hosted one cannot be held, so its edits are no change of the Cluster's.
    let state = control_plane::state(view);
    if let Some((version, rest)) = asks.filter(|_| state != State::NothingToHold) {
        let part = Present {
            place: fingerprint(&json!([version, rest])).into(),
            version,
            rest,
            has_rollout: state == State::Outdated,
        };
        parts.insert(name, part);
    }
    parts
}

fn deployment_part(view: &deployment::View) -> Present {
    let deployment = view.deployment;
    let rest = Replacing {
        version: None,
        ..deployment.template.clone()
    };
    // A topology's revert has new names, and only its set shows it for what it is.
    let place = if deployment.is_topology_owned() {
        let current = view.current().map(|it| it.set.meta.key.name.clone());
        current.unwrap_or_default()
    } else {
        deployment.template.fingerprint().into()
    };
    Present {
        version: deployment.template.version.as_deref().map(Text::from),
        rest: fingerprint(&json!([rest, deployment.due_rollout(view.now)])).into(),
        has_rollout: has_rollout(view),
        place,
    }
}
