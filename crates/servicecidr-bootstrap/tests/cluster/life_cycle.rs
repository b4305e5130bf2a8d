//! The finalizer and `Ready`, against the real kube-controller-manager.

use super::*;

const UPSTREAM: &str = "service-cidr-controller";

/// Each range's name, finalizers, deletion mark and `Ready`, but for the message.
fn states(cluster: &Cluster) -> Vec<String> {
    let describe = |range: &Value| {
        let meta = &range["metadata"];
        let ready = condition(range, "Ready");
        let deleting = if meta["deletionTimestamp"].is_null() {
            ""
        } else {
            " deleting"
        };
        format!(
            "{}{deleting} {} {}{}",
            name(range),
            meta["finalizers"],
            text(&ready["status"]),
            // Upstream gives `True` no reason, which the API's conventions forbid.
            text(&ready["reason"]).trim_start_matches("Ready")
        )
    };
    cluster
        .list(SERVICE_CIDR)
        .iter()
        .map(describe)
        .map(|line| {
            line.replace("networking.k8s.io/service-cidr-finalizer", "F")
                .replace('"', "")
        })
        .collect()
}

#[test]
fn the_life_cycle_is_kube_controller_managers_alone_or_beside_it() {
    let clusters = [(); 3].map(|()| cluster("10.96.0.0/24"));
    let [upstream, ours, both] = &clusters;
    let _upstreams = [upstream, both].map(|cluster| cluster.controller_manager(UPSTREAM, &[]));
    let trimtabs = [ours, both].map(|cluster| trimtab(cluster, &[]));
    let step = |act: &dyn Fn(&Cluster), expected: &[&str]| {
        clusters.iter().for_each(act);
        let expected = [expected, &["kubernetes [F] True"]].concat();
        clusters
            .iter()
            .for_each(|cluster| eventually(|| states(cluster), expected.clone()));
    };
    step(
        &|cluster| {
            for (name, cidr) in [
                ("a-used", "10.1.0.0/28"),
                ("b-empty", "10.2.0.0/28"),
                ("c-edge", "10.3.0.0/27"),
                ("d-half", "10.3.0.0/28"),
            ] {
                cluster.create(SERVICE_CIDR, range(name, cidr));
            }
            cluster.create(
                SERVICE_CIDR,
                merged(
                    range("e-held", "fd00::/120"),
                    json!({ "metadata": { "finalizers": ["example.com/x"] } }),
                ),
            );
            service_at(cluster, "a", "10.1.0.5");
            // The last address of the smaller range, which that range cannot hand out.
            service_at(cluster, "edge", "10.3.0.15");
            let foreign = json!({ "parentRef": { "resource": "gateways", "group": "example.com", "name": "g" } });
            cluster.create(
                IP_ADDRESS,
                json!({ "metadata": { "name": "10.2.0.5" }, "spec": foreign }),
            );
        },
        &[
            "a-used [F] True",
            "b-empty [F] True",
            "c-edge [F] True",
            "d-half [F] True",
            "e-held [F,example.com/x] True",
        ],
    );
    let deleted = std::time::Instant::now();
    step(
        &|cluster| {
            ["a-used", "b-empty", "c-edge", "e-held"]
                .into_iter()
                .for_each(|name| cluster.delete(SERVICE_CIDR, name));
        },
        &[
            "a-used deleting [F] FalseTerminating",
            "c-edge deleting [F] FalseTerminating",
            "d-half [F] True",
            "e-held deleting [example.com/x] True",
        ],
    );
    assert!(
        deleted.elapsed().as_secs() >= 9,
        "every allocator must have time to hear of a deletion"
    );
    eventually(
        || gauge(&trimtabs[0], "range_orphaned", &[r#"range="a-used""#]),
        1,
    );
    eventually(|| gauge(&trimtabs[0], "family_orphaned", &[]), 2);
    step(
        &|cluster| {
            cluster.create(SERVICE_CIDR, range("f-cover", "10.1.0.0/24"));
            cluster.within("default").delete(SERVICE, "edge");
        },
        &[
            "d-half [F] True",
            "e-held deleting [example.com/x] True",
            "f-cover [F] True",
        ],
    );
    // Beside upstream nothing is written twice, whatever its messages say.
    let written = |user| {
        both.writes(user)
            .iter()
            .filter(|write| write.code < 300 && write.name == "d-half")
            .count()
    };
    assert!(
        written("trimtab") <= 2 && written("kcm") <= 3,
        "{:?}",
        both.writes("kcm")
    );
}

#[test]
fn two_equal_ranges_deleted_together_strand_no_service() {
    let cluster = cluster("10.96.0.0/24");
    let _trimtab = trimtab(&cluster, &[]);
    for (name, cidr) in [
        ("a", "10.1.0.0/28"),
        ("b", "10.1.0.0/28"),
        ("c", "10.2.0.0/28"),
    ] {
        cluster.create(SERVICE_CIDR, range(name, cidr));
    }
    eventually(
        || {
            states(&cluster)
                .iter()
                .all(|state| state.ends_with("[F] True"))
        },
        true,
    );
    service_at(&cluster, "web", "10.1.0.5");
    ["a", "b", "c"]
        .into_iter()
        .for_each(|name| cluster.delete(SERVICE_CIDR, name));
    // By the time that the unused one has gone, the other two have had their grace period.
    eventually(
        || states(&cluster),
        [
            "a deleting [F] FalseTerminating",
            "b deleting [F] FalseTerminating",
            "kubernetes [F] True",
        ],
    );
    cluster.within("default").delete(SERVICE, "web");
    eventually(|| states(&cluster), ["kubernetes [F] True"]);
}

#[test]
fn a_lagging_cache_releases_no_range_in_use() {
    use trimtab_lab::proxy::{Fault, Gate, Meddler};
    let cluster = cluster("10.96.0.0/24");
    let gate = Gate::default();
    let held = gate.clone();
    let meddler = Meddler::start(&cluster, move |_, url| {
        if url.contains("ipaddresses?watch") {
            Fault::Hold(held.clone())
        } else {
            Fault::None
        }
    });
    let trimtab = trimtab(&cluster, &["--api-server", &meddler.url]);
    cluster.create(SERVICE_CIDR, range("a", "10.1.0.0/28"));
    eventually(|| states(&cluster).remove(0), "a [F] True");
    gate.shut(true);
    service_at(&cluster, "web", "10.1.0.5");
    cluster.delete(SERVICE_CIDR, "a");
    wait_until("the lag to be noticed", || {
        trimtab.count("trimtab_reconciles_total", &[r#"result="conflict""#]) >= 5
    });
    gate.shut(false);
    eventually(
        || states(&cluster).remove(0),
        "a deleting [F] FalseTerminating",
    );
}
