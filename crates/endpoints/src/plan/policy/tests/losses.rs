//! Losing a policy, or its record, never widens or empties its Service.

use serde_json::json;
use trimtab_common::watch::Event;

use super::model::*;
use crate::model::{Manager, PodSource, Slice, names};

fn one_of_two() -> Model {
    let mut model = Model::new(json!({ "backends": [pods("a", json!({ "maxActive": 1 }))] }));
    assert_eq!(model.set(&["a1", "a2"], true).settle(), ["a1"]);
    model
}

#[test]
fn a_deleted_policy_stays_in_force_until_its_service_is_labelled() {
    for (is_adopted, at_last) in [(true, &["a2", "a3"][..]), (false, &[])] {
        let mut model = one_of_two();
        if is_adopted {
            model.adopt();
        }
        assert_eq!(model.delete_policy().settle(), ["a1"]);
        assert_eq!(model.delete_slices().settle(), ["a1"]);
        assert_eq!(model.set(&["a1"], false).restart().settle(), ["a2"]);
        assert_eq!(model.set(&["a3"], true).settle(), ["a2"]);
        model.edit_service(|it| it.labels = [(names::FORGET_POLICY, "true")].into_iter().collect());
        assert_eq!(model.settle(), at_last);
    }
}

#[test]
fn slices_of_format_2_have_no_spec_and_still_bind() {
    let without_spec = |model: &mut Model| {
        let mut slice = Slice::clone(model.cluster.slices(&key(), Manager::Trimtab)[0]);
        slice.meta.annotations = slice.meta.annotations.with(&[(names::LAST_POLICY, None)]);
        model.cluster.apply_slice(Event::Apply(slice));
    };
    let mut model = one_of_two();
    without_spec(model.adopt());
    assert_eq!(model.restart().settle(), ["a1"]);
    assert_eq!(
        model.delete_policy().restart().set(&["a1"], false).settle(),
        ["a2"]
    );

    // Deleted before any controller has stored the spec.
    without_spec(&mut model);
    assert_eq!(model.restart().set(&["a1"], true).settle(), ["a2"]);
    assert_eq!(model.set(&["a2"], false).settle(), NOTHING);
}

#[test]
fn the_last_good_selector_outlasts_a_policy() {
    let mut model = one_of_two();
    model.adopt().settle();
    model
        .edit_service(|it| it.source = PodSource::None)
        .settle();
    model.restart().delete_policy();
    model.edit_service(|it| it.labels = [(names::FORGET_POLICY, "true")].into_iter().collect());
    assert_eq!(model.settle(), ["a1", "a2"]);
}
