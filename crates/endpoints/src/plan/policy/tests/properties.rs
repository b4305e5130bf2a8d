//! What holds through any order of changes, restarts and losses.

use proptest::prelude::*;
use serde_json::json;

use super::model::*;

proptest! {
    #![proptest_config(trimtab_lab::seeded(256))]

    #[test]
    fn no_revision_has_two_ready_pods_and_neither_a_switch_nor_a_loss_has_a_gap(
        by_lease: bool,
        fail_open: bool,
        steps in prop::collection::vec((0..11_u8, prop::sample::select(&["a1", "a2", "a3", "b1", "b2"][..])), 1..40),
    ) {
        let first = if by_lease { json!({ "leaderLease": "l" }) } else { json!({ "maxActive": 1 }) };
        let backends = [pods("a", first), pods("b", json!({ "maxActive": 1 }))];
        let spec = json!({ "backends": backends, "failOpen": fail_open });
        let mut model = Model::new(spec.clone());
        model.set(&["a1"], true).hold_lease("a1").settle();
        model.adopt();
        for (action, name) in steps {
            let before = model.ready();
            match action {
                0 | 1 => _ = model.set(&[name], true),
                2 => _ = model.set(&[name], false),
                3 => model.set_pod(name, true, |pod, _| pod.terminating = true),
                4 => _ = model.hold_lease(name),
                5 => _ = model.wait(12),
                6 => _ = model.delete_policy(),
                7 => _ = model.delete_policy().apply(spec.clone()),
                8 => _ = model.apply(json!({ "backends": [pods("x", json!({}))] })),
                9 => _ = model.delete_slices(),
                _ => _ = model.restart(),
            }
            model.revisions.clear();
            let after = model.settle();
            prop_assert!(after.len() <= 1 && model.revisions.iter().all(|it| *it == after), "{:?}", model.revisions);

            let is_ready = |name: &str| model.cluster.pod(&key().sibling(name)).is_some_and(|it| it.ready && !it.terminating);
            if !by_lease {
                let has_any = ["a1", "a2", "a3", "b1", "b2"].into_iter().any(is_ready);
                prop_assert!(!has_any || after.iter().any(|it| is_ready(it)));
                let stays = before.iter().all(|it| !(it.starts_with('a') && is_ready(it)) || after.contains(it));
                prop_assert!(stays, "{before:?} gave way to {after:?}");
            }
            model.revisions.clear();
            model.settle();
            prop_assert!(model.revisions.is_empty());
        }
    }
}
