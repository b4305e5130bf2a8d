//! `explain -f`.

use super::{policies::site, policy_traffic::example, *};

fn explain(site: &Vacant, content: impl AsRef<[u8]>, flags: &[&str]) -> Output {
    let file = scratch_dir().join("policy.yaml");
    std::fs::write(&file, content).unwrap();
    site.command(
        &[
            &[
                "explain",
                "-n",
                site.ns.namespace(),
                "-f",
                file.to_str().unwrap(),
            ],
            flags,
        ]
        .concat(),
    )
}

fn without_namespace(distinguished_by: &str) -> String {
    example(distinguished_by).replace(", namespace: shop", "")
}

#[test]
fn it_shows_what_a_policy_would_publish_and_writes_nothing() {
    let site = site("preview");
    let ns = &site.ns;
    let policy = without_namespace("leaderLease");
    let unready = explain(&site, &policy, &[]);
    assert!(
        unready.code == 1 && unready.stdout.contains("there is no Lease db-leader"),
        "{unready:?}"
    );

    ns.create(LEASE, lease("db-leader", "db-2"));
    let chosen = |content: &[u8]| {
        let report: Value =
            serde_json::from_str(&explain(&site, content, &["-o=json"]).succeeded()).unwrap();
        let ready = items(&report[0]["pods"]).filter(|it| it["ready"] == true);
        ready
            .map(|it| text(&it["name"]).to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(chosen(policy.as_bytes()), ["db-2"]);
    let from_windows = format!("\u{feff}{policy}").replace('\n', "\r\n");
    let utf16: Vec<_> = from_windows
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_eq!(chosen(&utf16), ["db-2"]);

    ns.delete(SERVICE, "db");
    assert_eq!(explain(&site, &policy, &[]).code, 1);
    let with_service = format!("{}\n---\n{policy}", without_namespace("kind: Service"));
    assert_eq!(chosen(with_service.as_bytes()), ["db-2"]);

    let outside = with_service.replace(
        &policy,
        &without_namespace("external").replace("db.example.net, ", ""),
    );
    let refused = explain(&site, &outside, &["--leader-elect-namespace=preview"]);
    assert!(
        refused.code == 1 && refused.stdout.contains("in no --external-cidr"),
        "{refused:?}"
    );
    let allowed = explain(&site, &outside, &["--external-cidr=203.0.113.0/24"]).succeeded();
    assert!(
        allowed.contains("203.0.113.7: ready") && allowed.contains("no check was sent"),
        "{allowed}"
    );
    assert!(
        [ENDPOINT_POLICY, SERVICE, SLICE]
            .iter()
            .all(|&kind| ns.list(kind).is_empty())
    );
}

#[test]
fn a_mistake_in_the_file_is_named() {
    let site = site("preview-mistakes");
    let policy = without_namespace("maxActive");
    for (content, cause) in [
        (
            policy.replace("maxActive", "maxactive"),
            "backends.0.pods.maxactive",
        ),
        (policy.replace("maxActive: 1", "maxActive: 0"), "maxActive"),
        (
            policy.replace("maxActive: 1", "maxActive: one"),
            "maxActive",
        ),
        (
            policy.replace("EndpointPolicy", "Endpointpolicy"),
            "expected EndpointPolicy",
        ),
        (policy.replace("v1alpha1", "v1"), "trimtab.dev/v1alpha1"),
        (
            policy.replace("maxActive: 1", "maxActive:"),
            "maxActive has no value",
        ),
        (
            policy.replace("EndpointPolicy", "EndpointsPolicy"),
            "expected EndpointPolicy",
        ),
        (example("maxActive"), "but -n says"),
        (format!("{policy}\n---\n{policy}"), "given twice"),
        (String::new(), "it has no EndpointPolicy"),
    ] {
        explain(&site, &content, &[]).refused_with(2, cause);
    }
}
