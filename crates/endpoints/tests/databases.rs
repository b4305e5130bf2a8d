//! The manual's recipes on real databases, through the real kube-proxy. It runs by `cargo xtask test --only databases`.

use std::{collections::BTreeSet, net::SocketAddr};

use trimtab_lab::{
    databases::{Database, Patroni, Redis, Request},
    kinds::*,
    network::{host, in_private_network},
    traffic::{KubeProxy, SERVICE_RANGE},
    *,
};

/// Waits until ten requests in a row reach `member`.
#[track_caller]
fn reaches(db: &impl Database, address: SocketAddr, request: Request, member: u8) {
    let answers = || {
        (0..10)
            .map(|_| db.ask(address, request))
            .collect::<BTreeSet<_>>()
    };
    eventually(answers, BTreeSet::from([Some(member)]));
}

/// The Pods stay Ready throughout, so only the checks can move traffic. `on_return` runs as the killed member starts.
fn follow<D: Database>(drains: bool, on_return: impl FnOnce(&Client)) {
    let cluster = Cluster::start_with(Options {
        addresses: vec![host(1)],
        service_range: SERVICE_RANGE.into(),
        ..Options::default()
    });
    cluster.install_crds("crds/endpointpolicies.trimtab.dev.yaml");
    let _proxy = KubeProxy::start(&cluster, &cluster.kubeconfig("kube-proxy"));
    let shop = cluster.new_namespace("shop");
    let db = D::start(&cluster);
    let _trimtab = Controller::start(
        env!("CARGO_BIN_EXE_trimtab-endpoints"),
        &cluster.kubeconfig("trimtab"),
        &["--services=annotated"],
    );
    let [writes, reads] = db.publish(&cluster, &shop);
    let settles = |primary: u8, reader| {
        reaches(&db, writes, Request::Write, primary);
        reaches(&db, reads, Request::Read, reader);
        let active = || shop.get(ENDPOINT_POLICY, D::APP)["status"]["activePod"].take();
        eventually(active, format!("{}-{primary}", D::APP));
    };
    let drain_first = |value: Value| {
        let annotations = json!({ "annotations": { "trimtab.dev/drain": value } });
        shop.patch(
            POD,
            &format!("{}-1", D::APP),
            json!({ "metadata": annotations }),
        );
    };
    settles(1, 2);

    if drains {
        drain_first("true".into());
    }
    db.switch_over(1);
    reaches(&db, writes, Request::Write, 2);
    db.wait_for_replica(1);
    drain_first(Value::Null);
    settles(2, 1);

    db.kill(2);
    settles(1, 1);

    let slices = shop.watch(SLICE);
    slices.drain().for_each(drop);
    db.revive(2);
    on_return(&shop);
    db.wait_for_replica(2);
    settles(1, 2);
    let is_for_writes =
        |it: &Seen| it.object["metadata"]["labels"]["kubernetes.io/service-name"] == D::APP;
    assert_eq!(slices.drain().filter(is_for_writes).count(), 0);
}

#[test]
fn traffic_follows_patronis_primary() {
    in_private_network(|| follow::<Patroni>(false, |_| ()));
}

#[test]
fn traffic_follows_sentinels_primary_and_not_the_old_one_that_returns() {
    in_private_network(|| {
        follow::<Redis>(true, |shop| {
            let warning = "the check also passes on redis-2, and the traffic stays with redis-1";
            wait_until("the rival's Event", || {
                shop.events("redis", "RivalPod")
                    .contains(&warning.to_owned())
            });
        });
    });
}
