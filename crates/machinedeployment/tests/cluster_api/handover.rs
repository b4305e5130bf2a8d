//! Taking over from the manager, handing back, and running beside it.

use super::*;

const HOOK: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/backup";

/// Gives the template a label, a deletion hook and a timeout, or takes them away, and waits for all below it to follow.
#[track_caller]
fn set_extras(cluster: &Workload, value: Option<&str>) {
    edit_extras(cluster, value);
    cluster.await_settled();
    await_extras(cluster, value);
    observation::at_rest(|| observation::of_namespace(&cluster.ns));
}

fn edit_extras(cluster: &Workload, value: Option<&str>) {
    let spec = json!({ "deletion": value.map(|_| json!({ "nodeDrainTimeoutSeconds": 77 })) });
    let metadata = json!({ "labels": { "team": value }, "annotations": { HOOK: value } });
    cluster.patch(
        DEPLOYMENT,
        json!({ "spec": { "template": { "metadata": metadata, "spec": spec } } }),
    );
}

#[track_caller]
fn await_extras(cluster: &Workload, value: Option<&str>) {
    let workers = format!("cluster.x-k8s.io/deployment-name={}", cluster.name);
    let lagging = || {
        let mut all: Vec<_> = [MACHINE, DEV_MACHINE, KUBEADM_CONFIG]
            .into_iter()
            .flat_map(|kind| cluster.ns.select(kind, &workers))
            .collect();
        assert!(all.len() >= 6);
        all.retain(|it| {
            let has_timeout = it["spec"]["deletion"]["nodeDrainTimeoutSeconds"] == 77;
            it["metadata"]["labels"]["team"] != json!(value)
                || it["metadata"]["annotations"][HOOK] != json!(value)
                || it["kind"] == "Machine" && has_timeout != value.is_some()
        });
        all.iter()
            .map(|it| format!("{} {}", it["kind"], it["metadata"]))
            .collect::<Vec<_>>()
    };
    eventually(lagging, Vec::<String>::new());
}

/// The manual's steps for handing one deployment to Trimtab, or back.
fn hand_deployment(cluster: &Workload, to_trimtab: bool) {
    let mut steps = [
        json!({ "annotations": { "cluster.x-k8s.io/paused": to_trimtab.then_some("trimtab") } }),
        json!({ "labels": { "cluster.x-k8s.io/watch-filter": to_trimtab.then_some("t") } }),
    ];
    if !to_trimtab {
        steps.reverse();
    }
    let own = format!("cluster.x-k8s.io/deployment-name={}", cluster.name);
    for metadata in steps {
        let patch = json!({ "metadata": metadata });
        cluster.patch(DEPLOYMENT, patch.clone());
        for kind in [SET, MACHINE] {
            for object in cluster.ns.select(kind, &own) {
                cluster.ns.patch(kind, name(&object), patch.clone());
            }
        }
    }
}

#[test]
fn the_manager_removes_what_trimtab_added_to_its_deployment_however_soon_it_is_handed_back() {
    network::in_private_network(|| {
        let mut site = Site::start(Core::Manager);
        site.start_trimtab(&["--watch-filter=t"]);
        let ns = site.management.new_namespace("fleet");
        let cluster = Workload::create(&ns, "c", 1, replicas(2));
        cluster.await_settled();
        let machines = sorted_names(&ns.list(MACHINE));

        hand_deployment(&cluster, true);
        edit_extras(&cluster, Some("beside"));
        await_extras(&cluster, Some("beside"));
        hand_deployment(&cluster, false);
        set_extras(&cluster, None);

        site.hand_to(Core::WebhooksOnly);
        edit_extras(&cluster, Some("in-place"));
        await_extras(&cluster, Some("in-place"));
        site.hand_to(Core::Manager);
        set_extras(&cluster, None);
        assert_eq!(sorted_names(&ns.list(MACHINE)), machines);

        cluster.patch(DEPLOYMENT, replicas(1));
        cluster.await_settled();
    });
}

#[test]
fn at_rest_no_machine_is_replaced_and_each_removes_what_the_other_wrote() {
    network::in_private_network(|| {
        let mut site = Site::start(Core::Manager);
        let cluster =
            Workload::create(&site.management.new_namespace("fleet"), "c", 1, replicas(2));
        set_extras(&cluster, Some("managers"));
        let first = sorted_names(&cluster.ns.list(MACHINE));
        let refused = site.check(&[]);
        assert!(
            refused.code == 1 && refused.stdout.contains("ConversionUnserved"),
            "{refused:?}"
        );
        site.check(&[WEBHOOKS_ONLY]).succeeded();

        site.hand_to(Core::WebhooksOnly);
        set_extras(&cluster, None);
        assert_eq!(sorted_names(&cluster.ns.list(MACHINE)), first);
        cluster.patch(DEPLOYMENT, replicas(3));
        set_extras(&cluster, Some("trimtabs"));
        let second = sorted_names(&cluster.ns.list(MACHINE));
        assert!(first.iter().all(|name| second.contains(name)));

        site.hand_to(Core::Manager);
        set_extras(&cluster, None);
        assert_eq!(sorted_names(&cluster.ns.list(MACHINE)), second);
    });
}

#[test]
fn in_mid_rollout_each_machine_is_replaced_once() {
    network::in_private_network(|| {
        let mut site = Site::start(Core::Manager);
        let slow = machine_spec(&json!({ "minReadySeconds": 3 }));
        let cluster = Workload::create(
            &site.management.new_namespace("fleet"),
            "c",
            1,
            merged(replicas(4), slow),
        );
        for (version, successor) in [("v1.33.1", Core::WebhooksOnly), ("v1.33.2", Core::Manager)] {
            cluster.await_settled();
            let watch = cluster.ns.watch(MACHINE);
            cluster.patch(DEPLOYMENT, machine_spec(&json!({ "version": version })));
            let count_new = || {
                cluster
                    .workers()
                    .iter()
                    .filter(|it| it["spec"]["version"] == version)
                    .count()
            };
            wait_until("the second new Machine", || count_new() >= 2);
            site.hand_to(successor);
            assert!(
                cluster
                    .workers()
                    .iter()
                    .any(|it| it["spec"]["version"] != version),
                "the rollout ended too soon"
            );
            cluster.await_settled();
            let made = watch
                .drain()
                .filter(|seen| seen.change == "ADDED" && seen.object["spec"]["version"] == version);
            assert_eq!((made.count(), count_new()), (4, 4), "{version}");
        }
    });
}

#[test]
fn webhooks_only_serves_v1beta1_and_stops_when_the_manager_writes() {
    network::in_private_network(|| {
        let mut site = Site::start(Core::WebhooksOnly);
        let ns = site.management.new_namespace("fleet");
        let cluster = Workload::create(&ns, "c", 1, replicas(1));
        cluster.await_settled();
        let older = Kind {
            api_version: "cluster.x-k8s.io/v1beta1",
            ..CLUSTER
        };
        assert_eq!(cluster.get(older)["status"]["infrastructureReady"], true);
        assert_eq!(
            condition(&cluster.get(older), "ControlPlaneInitialized")["status"],
            "True"
        );
        assert_eq!(
            site.management
                .writes("manager")
                .iter()
                .find(|it| it.namespace == "fleet"),
            None
        );

        site.management.run(Program::Manager, &[]);
        let trimtab = site.trimtab.as_ref().unwrap();
        // Either may be the first to see a change, so changes are made until the manager has been.
        let mut seconds = 0;
        wait_until("Trimtab to stop", || {
            seconds += 1;
            cluster.patch(
                DEPLOYMENT,
                machine_spec(&json!({ "deletion": { "nodeDrainTimeoutSeconds": seconds } })),
            );
            trimtab.get("/readyz").1.contains("it has written to")
        });
        trimtab.wait_idle();
        let written = trimtab.count("trimtab_writes_total", &[]);
        cluster.patch(DEPLOYMENT, replicas(2));
        cluster.await_settled();
        assert_eq!(trimtab.count("trimtab_writes_total", &[]), written);
    });
}

#[test]
fn beside_the_manager_a_sick_machine_of_trimtabs_is_replaced() {
    network::in_private_network(|| {
        let mut site = Site::start(Core::Manager);
        site.start_trimtab(&["--watch-filter=t"]);
        let ns = site.management.new_namespace("fleet");
        let marks = json!({ "labels": { "cluster.x-k8s.io/watch-filter": "t" }, "annotations": { "cluster.x-k8s.io/paused": "trimtab" } });
        let cluster = Workload::create(
            &ns,
            "c",
            1,
            merged(replicas(2), json!({ "metadata": marks })),
        );
        ns.create(HEALTH_CHECK, provider::health_check("c", "c", "c"));
        cluster.await_settled();
        let sick = cluster.workers().remove(0);
        cluster.sicken(&sick);
        await_gone(&ns, MACHINE, name(&sick));
        cluster.await_settled();
        assert_eq!(cluster.workers().len(), 2);
        assert!(
            site.management
                .writes("trimtab")
                .iter()
                .all(|it| !it.resource.starts_with("machinehealthchecks"))
        );
    });
}
