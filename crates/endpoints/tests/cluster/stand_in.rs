//! A standby publishes what a dead leader leaves undone, long before it may take the Lease.

use trimtab_lab::{
    network::in_private_network,
    traffic::{Deployment, Requests},
};

use super::{policies::follow_lease, traffic::Site, *};

/// Longer than any deadline of a test, so that only standing in can publish a change.
pub const LONG_LEASE: [&str; 2] = [
    "--leader-elect-lease-duration=10m",
    "--leader-elect-renew-deadline=9m",
];

#[test]
fn a_frozen_leader_costs_no_request_and_undoes_nothing_when_it_thaws() {
    in_private_network(|| {
        let site = Site::start();
        site.cluster.install_crds(POLICY_CRD);
        let shop = &site.shop;
        let leader = site.trimtab(&LONG_LEASE);
        leader.wait_idle();
        let standby = site.trimtab(&LONG_LEASE);
        shop.create(SERVICE, service("web"));
        let mut web = Deployment::start(shop, &site.proxy);
        web.grace = DEADLINE;
        for number in 1..=2 {
            shop.create(
                POD,
                pod(
                    &format!("db-{number}"),
                    "db",
                    "n1",
                    &format!("10.1.0.{number}"),
                ),
            );
        }
        shop.create(SERVICE, bare_service("db"));
        follow_lease(shop, "db-1");
        eventually(|| verdict(shop), ["primary", "Serving"]);
        let requests = Requests::start(web.address());

        leader.signal(Signal::STOP);
        web.roll();
        for holder in ["db-2", "db-1", "db-2"] {
            shop.patch(LEASE, "db", lease("db", holder));
            eventually(|| shop.listed("db"), [holder.replace("db-", "10.1.0.")]);
        }
        wait_until("the rollout to be routed", || web.is_routed());
        assert_eq!(
            (standby.leads(), standby.count("trimtab_standing_in", &[])),
            (false, 1)
        );

        let revisions = || {
            let kept = [shop.list(SLICE), shop.list(ENDPOINTS)]
                .concat()
                .into_iter();
            let kept = kept.filter(|it| !name(it).starts_with("barrier"));
            kept.map(|it| it["metadata"]["resourceVersion"].clone())
                .collect::<Vec<_>>()
        };
        standby.wait_until("finish", || site.command(&["diff"]).code == 0);
        let before = revisions();
        leader.signal(Signal::CONT);
        standby.wait_for_log("no longer standing in");
        standby.kill();
        pass_barrier(shop, "barrier");
        leader.wait_idle();
        assert_eq!(revisions(), before);
        requests.assert_none_lost();
    });
}

#[test]
fn a_dry_run_counts_the_services_that_nobody_keeps() {
    let cluster = cluster_with_node();
    let ns = cluster.new_namespace("shop");
    create_web(&ns, &["10.1.0.1"]);
    select(&ns, Some("app=web"));
    let start = |flag| Controller::start(BINARY, &cluster.kubeconfig("trimtab"), &[flag]);
    let dry_run = start("--dry-run");
    let unkept = || dry_run.count("trimtab_endpoints_services_unkept", &[]);
    eventually(unkept, 1);
    dry_run.wait_for_log("nobody keeps the endpoints of 1 Services, such as shop/web");
    let _keeper = start("--services=annotated");
    eventually(unkept, 0);
}
