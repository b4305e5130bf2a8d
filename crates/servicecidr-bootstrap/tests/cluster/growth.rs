//! `ServiceCIDRPool`.

use std::time::{Duration, Instant};

use super::*;

fn pool(name: &str, cidr: &str, block: u8, percent: u8) -> Value {
    json!({ "metadata": { "name": name }, "spec": { "cidr": cidr, "blockPrefixLength": block, "growAtPercent": percent } })
}

fn blocks(cluster: &Cluster) -> Vec<String> {
    cluster
        .select(SERVICE_CIDR, "trimtab.dev/pool")
        .iter()
        .map(|range| text(&range["spec"]["cidrs"][0]).to_owned())
        .collect()
}

fn reason(cluster: &Cluster, pool: &str) -> Value {
    condition(&cluster.get(POOL, pool), "Ready")["reason"].clone()
}

/// kubernetes#104088 and AKS#1843.
#[test]
fn five_hundred_services_on_a_slash_28_meet_no_refusal() {
    let cluster = cluster("10.96.0.0/28");
    // The CRD comes after the controller, as it may in a real installation.
    let replicas = [(); 2].map(|()| trimtab(&cluster, &["--leader-elect=false"]));
    cluster.install_crds("crds");
    cluster.create(POOL, pool("more", "10.100.0.0/16", 28, 70));
    eventually(|| reason(&cluster, "more"), "BlockAvailable");
    let default = cluster.within("default");
    let started = Instant::now();
    for number in 0..500 {
        // The pace of the load. After a hiccup it catches up at twice that, and no faster.
        let due = (Duration::from_millis(50) * number).saturating_sub(started.elapsed());
        std::thread::sleep(due.max(Duration::from_millis(25)));
        default.create(SERVICE, fixtures::service(&format!("s{number}")));
    }
    // 501 addresses are under 70% of 52 ranges of 14, and not of 51.
    eventually(|| cluster.get(POOL, "more")["status"]["blocks"].take(), 51);
    eventually(
        || ["family_used", "family_size"].map(|name| gauge(&replicas[0], name, &["IPv4"])),
        [501, 728],
    );
    assert!(
        replicas
            .iter()
            .all(|replica| !replica.log().contains("WARN")),
        "{}",
        replicas[0].log()
    );

    let has_series = || replicas[0].metrics().contains(r#"pool="more""#);
    assert!(has_series());
    cluster.delete(POOL, "more");
    eventually(has_series, false);
    let is_free_standing = |range: &Value| {
        range["metadata"]["ownerReferences"].is_null()
            && range["metadata"]["deletionTimestamp"].is_null()
    };
    assert_eq!(
        cluster
            .list(SERVICE_CIDR)
            .into_iter()
            .filter(is_free_standing)
            .count(),
        52
    );
}

#[test]
fn blocks_avoid_what_is_taken_and_an_exhausted_pool_says_so() {
    let cluster = cluster("10.96.0.0/29,fd00::/125");
    cluster.install_crds("crds");
    let node = json!({
        "metadata": { "name": "n1" },
        "spec": { "podCIDRs": ["10.96.0.16/29", "fd00::8/125"] },
        "status": { "addresses": [{ "type": "Hostname", "address": "n1" }, { "type": "InternalIP", "address": "10.96.0.9" }] },
    });
    cluster.create(NODE, node);
    cluster.create(
        SERVICE_CIDR,
        merged(
            range("leaving", "10.96.0.24/30"),
            json!({ "metadata": { "finalizers": ["example.com/x"] } }),
        ),
    );
    cluster.delete(SERVICE_CIDR, "leaving");
    let trimtab = trimtab(&cluster, &[]);
    cluster.create(POOL, pool("four", "10.96.0.0/26", 29, 1));
    eventually(
        || blocks(&cluster),
        [
            "10.96.0.32/29",
            "10.96.0.40/29",
            "10.96.0.48/29",
            "10.96.0.56/29",
        ],
    );
    eventually(
        || condition(&cluster.get(POOL, "four"), "Exhausted")["status"].clone(),
        "True",
    );
    assert!(
        cluster
            .within("default")
            .wait_for_event("four", "Exhausted")
            .contains("no /29 is free in 10.96.0.0/26")
    );
    eventually(|| gauge(&trimtab, "pool_exhausted", &[r#"pool="four""#]), 1);

    cluster.create(POOL, pool("six", "FD00::/48", 65, 50));
    for number in 0..4 {
        cluster.within("default").create(
            SERVICE,
            merged(
                fixtures::service(&format!("s{number}")),
                json!({ "spec": { "ipFamilies": ["IPv6"] } }),
            ),
        );
    }
    eventually(|| blocks(&cluster).split_off(4), ["fd00::8000:0:0:0/65"]);
    service_at(&cluster, "far", "fd00::ffff:0:0:1");
    // From a /64, about every other allocation fails.
    for number in 0..30 {
        let service = merged(
            fixtures::service(&format!("drawn-{number}")),
            json!({ "spec": { "ipFamilies": ["IPv6"] } }),
        );
        cluster.within("default").create(SERVICE, service);
    }

    for form in ["json", "yaml"] {
        let document = command(&cluster, &["status", "-o", form]).succeeded();
        assert!(
            document.contains("ranges") && document.contains("leaving"),
            "{document}"
        );
    }
    let status = command(&cluster, &["status"]).succeeded();
    let words = |start: &str| {
        status
            .lines()
            .find(|line| line.starts_with(start))
            .unwrap()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        words("kubernetes"),
        "kubernetes 10.96.0.0/29 Live 1 6 0 [###.................] 16%"
    );
    assert_eq!(
        words("(all live IPv4)"),
        "(all live IPv4) 1 30 0 [....................] 3%"
    );
    assert!(
        words("leaving").contains("Terminating")
            && words("four").contains("4 of /29 no /29 is free"),
        "{status}"
    );

    cluster.patch(POOL, "four", json!({ "spec": { "cidr": "10.96.0.0/24" } }));
    eventually(
        || {
            (
                reason(&cluster, "four"),
                condition(&cluster.get(POOL, "four"), "Exhausted").clone(),
            )
        },
        (json!("BlockAvailable"), Value::Null),
    );
}

#[test]
fn a_bad_pool_is_refused_with_the_value_and_the_rule() {
    let cluster = cluster("10.96.0.0/29");
    cluster.install_crds("crds");
    for (bad, message) in [
        (
            pool("p", "10.100.0.0", 24, 80),
            "10.100.0.0 is not a range such as",
        ),
        (
            pool("p", "10.100.0.1/16", 24, 80),
            "10.100.0.1/16 has host bits set",
        ),
        (
            pool("p", "10.100.0.0/16,fd00::/48", 24, 80),
            "is not a range such as",
        ),
        (
            pool("p", "10.100.0.0/16", 12, 80),
            "a /12 block is larger than the pool 10.100.0.0/16",
        ),
        (
            pool("p", "10.100.0.0/16", 31, 80),
            "blockPrefixLength is 31, but must be at most 30",
        ),
        (pool("p", "fd00::/48", 56, 80), "at least 65 for IPv6"),
        (pool("p", "10.100.0.0/16", 24, 0), "growAtPercent"),
        (pool("p", "10.100.0.0/16", 24, 101), "growAtPercent"),
        (
            pool(&"p".repeat(64), "10.100.0.0/16", 24, 80),
            "at most 63 characters",
        ),
    ] {
        let refusal = cluster.try_create(POOL, bad).unwrap_err();
        assert!(refusal.message.contains(message), "{refusal:?}");
    }
}

#[test]
fn a_bad_pool_that_is_stored_stops_no_other() {
    let cluster = cluster("10.96.0.0/29");
    cluster.install_crds("crds");
    // A CRD without the rules, as somebody might have edited it.
    let open = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
    let mut versions = cluster.get(CRD, "servicecidrpools.trimtab.dev")["spec"]["versions"].take();
    versions[0]["schema"]["openAPIV3Schema"] = open;
    cluster.patch(
        CRD,
        "servicecidrpools.trimtab.dev",
        json!({ "spec": { "versions": versions } }),
    );
    wait_until("the rules to go", || {
        cluster
            .try_create(POOL, pool("a-invalid", "10.100.0.0/16", 12, 1))
            .is_ok()
    });
    cluster.create(
        POOL,
        json!({ "metadata": { "name": "b-unreadable" }, "spec": { "cidr": 7 } }),
    );
    cluster.create(POOL, pool("c-other-family", "fd00::/48", 112, 1));
    cluster.create(POOL, pool("d-good", "10.101.0.0/16", 24, 1));
    let trimtab = trimtab(&cluster, &[]);
    eventually(
        || ["a-invalid", "c-other-family"].map(|pool| reason(&cluster, pool)),
        ["InvalidSpec", "FamilyNotServed"],
    );
    eventually(|| blocks(&cluster), ["10.101.0.0/24"]);
    trimtab.wait_for_log("skipping ServiceCIDRPool b-unreadable");
}
