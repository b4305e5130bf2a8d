//! Each chart is installed, upgraded and uninstalled, and its controller put through everything that needs a right.

use trimtab_lab::{
    fixtures::*,
    network::host,
    proxy::{Balancer, Link},
};

use super::{release::Release, rights::Audit, *};

/// Makes an Event happen twice, so that it is created and then patched.
pub fn repeat_event(
    client: &Client,
    reason: &str,
    cause: impl Fn(bool),
    has_effect: impl Fn() -> bool,
) {
    for _ in 0..2 {
        for on in [true, false] {
            cause(on);
            eventually(&has_effect, on);
        }
    }
    wait_until(reason, || {
        client
            .list(EVENT)
            .iter()
            .any(|it| it["reason"] == reason && it["count"] == 2)
    });
}

#[test]
fn endpoints_goes_from_a_dry_run_to_annotated_services_to_all() {
    in_private_network(|| {
        let cluster = Cluster::start();
        cluster.create(NODE, node("n1", "a"));
        let shop = cluster.new_namespace("shop");
        shop.create(SERVICE, service("plain"));
        let with_crd = json!({ "crds": { "install": true } });
        let release = Release::install(&cluster, "endpoints", &with_crd);
        cluster.wait_for_crds();
        shop.create(SERVICE, bare_service("led"));
        shop.create(
            ENDPOINT_POLICY,
            pod_policy("led", json!({ "leaderLease": "led" })),
        );
        let audit = Audit::begin(&release);
        let trimtab = release.run_pod();
        trimtab.wait_for_log("would create EndpointSlice shop/plain");
        audit.expect_read_only();
        audit.expect(&[]);
        drop(trimtab);

        for (values, unseen) in [
            (
                json!({ "mode": "annotated" }),
                &["update services/finalizers"][..],
            ),
            (
                json!({ "mode": "all" }),
                &["update endpoints/finalizers", "update services/finalizers"],
            ),
        ] {
            release.upgrade(&values);
            cluster
                .within(super::release::NAMESPACE)
                .delete(LEASE, "trimtab-endpoints");
            keep_endpoints(&release, text(&values["mode"]), unseen);
            assert_eq!(
                shop.slices("plain").len(),
                usize::from(values["mode"] == "all")
            );
        }
        assert!(release.try_uninstall().stderr.contains("would freeze"));
        release.upgrade(&json!({ "mode": "dry-run" }));
        for namespace in ["annotated", "all"] {
            let ns = cluster.within(namespace);
            ns.list(SERVICE)
                .iter()
                .for_each(|it| ns.delete(SERVICE, name(it)));
        }
        release.command(&["release", "--all", "-A"]).succeeded();
        release.uninstall();
    });
}

#[test]
fn the_node_check_has_the_rights_that_it_needs() {
    in_private_network(|| {
        let cluster = Cluster::start();
        let shop = cluster.new_namespace("shop");
        let nodes = [1, 2, 3].map(|it| traffic::Node::start(&shop, it));
        let values = json!({ "mode": "all", "controllers": ["endpoints"], "nodeCheck": { "enabled": true } });
        let release = Release::install(&cluster, "endpoints", &values);
        let trimtab = release.run_pod();
        let count = |state| trimtab.count("trimtab_endpoints_checked_nodes", &[state]);
        eventually(|| count("answering"), 3);
        nodes[0].cut_off();
        let events = cluster.within("default");
        events.wait_for_event("node-1", "NodeSilent");
        wait_until("a renewal to count", || {
            nodes[0].renew();
            count("unjudged") == 1
        });
        events.wait_for_event("node-1", "NodeAnswers");
    });
}

#[test]
fn editors_can_write_policies_only_if_a_value_says_so() {
    let cluster = Cluster::start();
    let _aggregation = cluster.controller_manager("clusterrole-aggregation-controller", &[]);
    let verbs = || {
        let role = cluster.get(CLUSTER_ROLE, "edit");
        let rules = items(&role["rules"]).filter(|rule| rule["resources"][0] == "endpointpolicies");
        let verbs: Vec<_> = rules
            .flat_map(|rule| items(&rule["verbs"]))
            .map(text)
            .collect();
        ["list", "create"].map(|verb| verbs.contains(&verb))
    };
    let release = Release::install(&cluster, "endpoints", &Value::Null);
    eventually(verbs, [true, false]);
    release.upgrade(&json!({ "rbac": { "editorsWritePolicies": true } }));
    eventually(verbs, [true, true]);
}

fn keep_endpoints(release: &Release, mode: &str, unseen: &[&str]) {
    let ns = release.cluster.new_namespace(mode);
    let audit = Audit::begin(release);
    let trimtab = release.run_pod();
    let selecting = |selector: Option<&str>| json!({ "metadata": { "annotations": { "trimtab.dev/selector": selector } }, "spec": { "selector": null } });
    ns.create(POD, pod("web-1", "web", "n1", "10.1.0.1"));
    let begin = |name: &str| {
        ns.create(SERVICE, merged(service(name), selecting(Some("app=web"))));
        let name = format!("{name}-db");
        let subsets = json!([{ "addresses": [{ "ip": "10.9.0.1" }] }]);
        ns.create(SERVICE, merged(service(&name), selecting(None)));
        ns.create(
            ENDPOINTS,
            json!({ "metadata": { "name": name }, "subsets": subsets }),
        );
    };
    let finish = |name: &str| {
        let counts = || {
            [
                ns.listed(name).len(),
                ns.published(name).len(),
                ns.published(&format!("{name}-db")).len(),
            ]
        };
        eventually(counts, [1, 1, usize::from(mode == "all")]);
    };
    ns.create(SERVICE, bare_service("led"));
    ns.create(POD, pod("led-1", "led", "n1", "10.1.0.2"));
    ns.create(LEASE, lease("led", "led-1"));
    ns.create(
        ENDPOINT_POLICY,
        pod_policy("led", json!({ "leaderLease": "led" })),
    );
    begin("web");
    finish("web");
    assert!(trimtab.terminate().success());
    ns.set_ready("web-1", false);
    let trimtab = release.run_pod();
    eventually(
        || [ns.published("web"), ns.listed("web")],
        [["10.1.0.1 unready"]; 2],
    );
    let forget = json!({ "metadata": { "labels": { "trimtab.dev/forget-selector": "true" } } });
    ns.patch(SERVICE, "web", forget);
    for count in 1..=2 {
        ns.patch(SERVICE, "web", selecting(Some("app=web")));
        eventually(|| ns.published("web").len(), 1);
        ns.patch(SERVICE, "web", selecting(Some("app in")));
        wait_until("the Event", || {
            ns.list(EVENT).iter().any(|event| event["count"] == count)
        });
        ns.patch(SERVICE, "web", selecting(None));
        eventually(
            || (ns.slices("web").len(), ns.get(ENDPOINTS, "web").is_null()),
            (0, true),
        );
    }
    audit.expect(unseen);
    audit.expect_needed(unseen, begin, finish);
    assert!(trimtab.terminate().success());
}

/// A main slice that cannot be replaced while its finalizer stays, and a bridge slice without a port.
fn leave_wrong_slices(default: &Client) {
    let held = json!({ "name": "kubernetes", "finalizers": ["example.com/hold"] });
    default.create(
        SLICE,
        json!({ "metadata": held, "addressType": "IPv6", "endpoints": [] }),
    );
    let endpoints = json!([{ "addresses": [host(2)] }]);
    default.create(
        SLICE,
        json!({ "metadata": { "name": "kubernetes-trimtab" }, "addressType": "IPv4", "endpoints": endpoints }),
    );
}

#[test]
fn apiserver_endpoints_starts_while_the_service_is_empty_in_every_mode() {
    in_private_network(|| {
        let cluster = Cluster::start_with(Options {
            addresses: vec![host(1)],
            ..Options::default()
        });
        let own_server = Balancer::start_at((host(2), 6443).into(), &[cluster.servers[0].address]);
        let default = cluster.within("default");
        let release = Release::install(&cluster, "apiserver-endpoints", &Value::Null);
        let trimtab = release.run_pod();
        eventually(|| default.published("kubernetes"), ["198.18.0.2"]);
        assert!(trimtab.terminate().success());

        let ca = scratch_dir().join("ca.crt");
        fs::write(&ca, pki::Authority::new("added").pem()).unwrap();
        for mode in [
            json!({ "reconciler": "master-count", "apiServerCount": 1, "authentication": { "clientCAFile": ca } }),
            json!({ "reconciler": "static", "addresses": [host(2)], "authentication": { "clientCAFile": "" } }),
        ] {
            release.upgrade(&merged(
                json!({ "apiServers": [cluster.servers[0].url()] }),
                mode.clone(),
            ));
            default.delete(SLICE, "kubernetes");
            default.delete(ENDPOINTS, "kubernetes");
            leave_wrong_slices(&default);
            let audit = Audit::begin(&release);
            let trimtab = release.run_pod();
            wait_until("the bridge to be mended", || {
                default.get(SLICE, "kubernetes-trimtab")["ports"][0]["port"] == 6443
            });
            default.patch(
                SLICE,
                "kubernetes",
                json!({ "metadata": { "finalizers": null } }),
            );
            // Until then the bridge alone gives the right list.
            wait_until("the slice to be made again", || {
                !default.get(SLICE, "kubernetes").is_null()
            });
            let await_list = || {
                eventually(
                    || {
                        [
                            default.published("kubernetes"),
                            default.listed("kubernetes"),
                        ]
                    },
                    [["198.18.0.2"]; 2],
                );
            };
            await_list();
            default.patch(ENDPOINTS, "kubernetes", json!({ "subsets": null }));
            default.patch(SLICE, "kubernetes", json!({ "endpoints": [] }));
            await_list();
            let mut kept = vec![(default.clone(), SERVICE, "kubernetes")];
            if mode["reconciler"] == "master-count" {
                kept.push((
                    cluster.within("kube-system"),
                    CONFIG_MAP,
                    "extension-apiserver-authentication",
                ));
            }
            for (client, kind, name) in kept {
                // The API server restores these too, and may be first.
                let created = || {
                    cluster
                        .writes(&release.user())
                        .iter()
                        .filter(|it| it.verb == "create" && it.resource == kind.plural)
                        .count()
                };
                let before = created();
                wait_until("Trimtab to restore it", || {
                    client.delete(kind, name);
                    wait_until("it to be back", || !client.get(kind, name).is_null());
                    created() > before
                });
            }
            default
                .list(EVENT)
                .iter()
                .for_each(|event| default.delete(EVENT, name(event)));
            let cut = |cut| own_server.set(if cut { Link::Cut } else { Link::Open });
            let is_failing =
                || trimtab.count("trimtab_apiserver_endpoints_all_checks_failing", &[]) == 1;
            repeat_event(&default, "AllChecksFailing", cut, is_failing);
            assert!(trimtab.terminate().success());
            audit.expect(&[]);
        }

        release.upgrade(&json!({ "dryRun": true, "reconciler": "lease" }));
        let audit = Audit::begin(&release);
        let _trimtab = release.run_pod();
        audit.expect_read_only();
        release.uninstall();
    });
}

#[test]
fn servicecidr_bootstrap_grows_a_range_that_outlives_it() {
    in_private_network(|| {
        let range = "10.96.0.0/28";
        let cluster = Cluster::start_with(Options {
            service_range: range.into(),
            ..Options::default()
        });
        let release = Release::install(&cluster, "servicecidr-bootstrap", &Value::Null);
        assert!(release.run_pod().terminate().success());
        release.upgrade(&json!({ "crds": { "install": true }, "serviceClusterIPRange": [range] }));
        cluster.wait_for_crds();
        cluster.patch(
            SERVICE_CIDR,
            "kubernetes",
            json!({ "metadata": { "finalizers": null } }),
        );
        cluster.delete(kinds::NAMESPACE, "kube-node-lease");
        // A deleted Lease must be made again.
        cluster
            .within(release::NAMESPACE)
            .delete(LEASE, "trimtab-servicecidr-bootstrap");
        let audit = Audit::begin(&release);
        let trimtab = release.run_pod();
        let emptied = merged(
            cluster.get(kinds::NAMESPACE, "kube-node-lease"),
            json!({ "spec": { "finalizers": [] } }),
        );
        cluster
            .call(
                "PUT",
                &cluster.path(kinds::NAMESPACE, "kube-node-lease/finalize"),
                &emptied,
            )
            .unwrap();
        eventually(
            || cluster.get(kinds::NAMESPACE, "kube-node-lease")["status"]["phase"].take(),
            "Active",
        );

        let spec = json!({ "cidr": "10.100.0.0/27", "blockPrefixLength": 28, "growAtPercent": 5 });
        cluster.create(
            POOL,
            json!({ "metadata": { "name": "more" }, "spec": spec }),
        );
        eventually(|| cluster.list(SERVICE_CIDR).len(), 2);
        let occupy = |on| {
            cluster.delete(NODE, "n1");
            let range = if on {
                "10.100.0.16/28"
            } else {
                "10.200.0.0/24"
            };
            cluster.create(
                NODE,
                merged(node("n1", "a"), json!({ "spec": { "podCIDR": range } })),
            );
        };
        let is_exhausted =
            || condition(&cluster.get(POOL, "more"), "Ready")["reason"] == "Exhausted";
        repeat_event(&cluster, "Exhausted", occupy, is_exhausted);
        assert!(trimtab.terminate().success());
        audit.expect(&[]);

        release.upgrade(&json!({ "dryRun": true, "serviceClusterIPRange": [] }));
        let audit = Audit::begin(&release);
        let _trimtab = release.run_pod();
        audit.expect_read_only();
        release.uninstall();
        let all = [
            cluster.list(SERVICE_CIDR),
            cluster.list(POOL),
            cluster.list(CRD),
        ]
        .concat();
        assert_eq!(
            all.iter()
                .filter(|it| it["metadata"]["deletionTimestamp"].is_null())
                .count(),
            4
        );
    });
}
