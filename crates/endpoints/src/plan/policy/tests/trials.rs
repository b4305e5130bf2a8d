//! A spec changes nothing until it is Ready, and is Ready only while its Service gets traffic as it says.

use serde_json::{Value, json};

use super::model::*;
use crate::model::{Family, PodSource, Selector, Service};

fn spec(backend: &Value) -> Value {
    json!({ "backends": [backend] })
}

#[test]
fn a_mistaken_spec_leaves_the_selector_or_the_last_good_spec_at_work() {
    for (mistake, reason) in [
        (pods("a", json!({ "leaderLease": "l" })), "NoReadyEndpoints"),
        (pods("x", json!({})), "NoReadyEndpoints"),
        (
            pods("a", json!({ "readyContainers": ["bd"] })),
            "NoReadyEndpoints",
        ),
        (
            pods(
                "a",
                json!({ "selector": { "matchLabels": { "not a key": "a" } } }),
            ),
            "InvalidSpec",
        ),
        (outside(&["198.51.100.1"]), "AddressNotAllowed"),
        (outside(&["203.0.113.7"]), "Waiting"),
    ] {
        let mut model = Model::new(spec(&mistake));
        model.adopt().set(&["a1", "a2", "a3"], true).read_lease();
        assert_eq!(model.settle(), ["a1", "a2", "a3"], "{mistake}");
        assert_eq!(model.reason, reason, "{mistake}");

        assert_eq!(
            model
                .apply(spec(&pods("a", json!({ "maxActive": 1 }))))
                .settle(),
            ["a1"]
        );
        assert_eq!(
            model.apply(spec(&mistake)).read_lease().settle(),
            ["a1"],
            "{mistake}"
        );
        assert_eq!(model.reason, reason, "{mistake}");
        assert_eq!(
            model.restart().set(&["a1"], false).settle(),
            ["a2"],
            "{mistake}"
        );
    }
}

#[test]
fn a_field_of_the_service_that_defeats_the_policy_is_named() {
    type Edit = fn(&mut Service);
    let one = pods("a", json!({ "maxActive": 1 }));
    let all = pods("a", json!({}));
    let host = json!({ "name": "outside", "external": { "hosts": ["203.0.113.7"] } });
    let cases: [(&Value, Edit, Option<&str>); 9] = [
        (
            &host,
            |it| it.is_internally_local = true,
            Some("internalTrafficPolicy"),
        ),
        (
            &host,
            |it| it.is_externally_local = true,
            Some("externalTrafficPolicy"),
        ),
        (
            &one,
            |it| it.is_internally_local = true,
            Some("internalTrafficPolicy"),
        ),
        (&one, |it| it.is_externally_local = true, None),
        (&all, |it| it.is_internally_local = true, None),
        (&one, |it| it.headless = true, Some("DNS names")),
        (&all, |it| it.headless = true, None),
        (
            &one,
            |it| it.publish_not_ready = true,
            Some("publishNotReadyAddresses"),
        ),
        (
            &all,
            |it| it.families = vec![Family::V6, Family::V4],
            Some("first IP family"),
        ),
    ];
    for (backend, edit, cause) in cases {
        let mut model = Model::new(spec(backend));
        model.set_pod("a1", true, |pod, _| {
            pod.hostname = Some("a1".into());
            pod.subdomain = Some("db".into());
        });
        let published = model.edit_service(edit).settle();
        let expected = if cause.is_some() {
            ("ServiceConflict", 0)
        } else {
            ("Serving", 1)
        };
        assert_eq!(
            (model.reason, published.len()),
            expected,
            "{backend} {cause:?}"
        );
        assert!(
            model.message.contains(cause.unwrap_or_default()),
            "{}",
            model.message
        );
    }
}

#[test]
fn an_idle_backend_that_the_service_has_broken_keeps_no_unready_pod_published() {
    let ports = json!({ "ports": [{ "name": "sql", "port": 1 }], "hosts": ["203.0.113.7"] });
    let mut model = Model::new(
        json!({ "backends": [pods("a", json!({})), { "name": "outside", "external": ports }] }),
    );
    model.set(&["a1", "a2"], true).settle();
    model.edit_service(|it| it.ports[0].name = "renamed".into());
    assert_eq!(model.set(&["a1"], false).settle(), ["a2"]);
    assert_eq!(model.reason, "InvalidSpec");
}

#[test]
fn a_fallback_is_put_in_force_only_where_no_mistake_can_be_the_cause() {
    let mut model = Model::new(spec(&pods("a", json!({}))));
    assert_eq!(model.set(&["a1", "b1"], true).settle(), ["a1"]);
    model.apply(
        json!({ "backends": [pods("a", json!({ "leaderLease": "l" })), pods("b", json!({}))] }),
    );
    assert_eq!(model.read_lease().settle(), ["a1"]);
    assert_eq!(model.reason, "WouldFailOver");
    assert!(
        model.message.contains("there is no Lease l"),
        "{}",
        model.message
    );
    assert_eq!(model.set(&["a1"], false).settle(), NOTHING);
    assert_eq!(model.reason, "WouldFailOver");

    let with_fallback = json!({ "backends": [pods("a", json!({})), pods("b", json!({}))] });
    assert_eq!(model.apply(with_fallback.clone()).settle(), ["b1"]);
    assert_eq!(model.reason, "FailedOver");

    let mut new = Model::new(with_fallback);
    assert_eq!(new.set(&["c1"], true).adopt().settle(), ["c1"]);
    assert_eq!(new.set(&["b1"], true).settle(), ["b1", "c1"]);
    assert_eq!(new.reason, "WouldFailOver");
}

#[test]
fn a_policy_is_on_trial_again_once_its_service_has_been_released() {
    let mut model = Model::new(spec(&pods("a", json!({}))));
    model.set(&["a1"], true).settle();
    model.edit_service(|it| it.source = PodSource::Spec(Selector::parse("app=a").unwrap()));
    model.delete_slices().settle();
    model.apply(spec(&pods("x", json!({}))));
    assert_eq!(model.adopt().settle(), ["a1"]);
}
