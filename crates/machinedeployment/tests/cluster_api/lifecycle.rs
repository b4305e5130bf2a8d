//! A cluster's whole life, with the manager and with Trimtab.

use std::{collections::BTreeMap, env, fs, path::PathBuf};

use super::{
    observation::{self, Facts},
    *,
};

/// What was seen at each rest.
type Record = BTreeMap<String, Facts>;

/// Names the file for the record of one life. The file's name says who the core is.
const RECORD: &str = "TRIMTAB_TEST_RECORD";
const CORES: [Core; 3] = [Core::Manager, Core::Trimtab, Core::WebhooksOnly];

#[test]
fn a_clusters_life_leaves_what_it_does_with_the_manager() {
    if let Some(path) = env::var_os(RECORD).map(PathBuf::from) {
        let core = CORES
            .into_iter()
            .find(|core| path.ends_with(format!("{core:?}")))
            .unwrap();
        return fs::write(path, format!("{:#}", json!(live(core)))).unwrap();
    }
    // Each life needs a network of its own, and mostly waits, so the three are lived side by side.
    let folder = scratch_dir();
    let test = std::thread::current().name().unwrap().to_owned();
    let lives = CORES.map(|core| {
        let path = folder.join(format!("{core:?}"));
        (
            Child::spawn(
                network::private_self()
                    .args(["--exact", &test, "--nocapture"])
                    .env(RECORD, &path),
            ),
            path,
        )
    });
    let [oracle, others @ ..] = lives.map(|(child, path)| {
        child.finish();
        let record = fs::read_to_string(path).unwrap_or_else(|_| panic!("{}", child.log()));
        serde_json::from_str::<Record>(&record).unwrap()
    });
    let mut differences = Vec::new();
    for (record, core) in others.iter().zip(&CORES[1..]) {
        assert!(record.keys().eq(oracle.keys()));
        for (rest, expected) in &oracle {
            for fact in expected.symmetric_difference(&record[rest]) {
                let who = if expected.contains(fact) {
                    Core::Manager
                } else {
                    *core
                };
                differences.push(format!("{rest}, {core:?}: only with {who:?}: {fact}"));
            }
        }
    }
    assert!(differences.is_empty(), "{differences:#?}");
}

fn live(core: Core) -> Record {
    let mut record = Record::new();
    let mut rest = |step: &str, cluster: &Workload| {
        cluster.await_settled();
        // The manager runs a health check at most every 15 s.
        eventually(
            || cluster.get(HEALTH_CHECK)["status"]["currentHealthy"].take(),
            cluster.workers().len(),
        );
        let nodes = cluster.client();
        let facts = observation::at_rest(|| {
            &observation::of_namespace(&cluster.ns)
                | &observation::of_objects(NODE, &nodes.list(NODE))
        });
        eprintln!("{core:?}: {step}");
        record.insert(step.into(), facts);
    };
    let mut source = Site::start(core);
    let ns = source.management.new_namespace("fleet");
    ns.create(
        CONFIG_MAP,
        provider::manifests("network", "kube-system", "first"),
    );
    ns.create(RESOURCE_SET, provider::resource_set("network", "Reconcile"));
    let labelled = json!({ "spec": { "template": { "metadata": { "labels": { "node-role.kubernetes.io/worker": "", "team": "a" } } } } });
    let cluster = Workload::create(&ns, "c", 3, merged(replicas(2), labelled));
    ns.create(HEALTH_CHECK, provider::health_check("c", "c", "c"));
    rest("1 created", &cluster);
    let settings = || {
        cluster
            .client()
            .within("kube-system")
            .get(CONFIG_MAP, "network-settings")["data"]["value"]
            .take()
    };
    eventually(settings, "first");

    ns.patch(
        CONFIG_MAP,
        "network",
        provider::manifests("network", "kube-system", "second"),
    );
    eventually(settings, "second");
    cluster.patch(
        KUBEADM_CONTROL_PLANE,
        json!({ "spec": { "version": NEXT_VERSION } }),
    );
    cluster.patch(
        DEPLOYMENT,
        machine_spec(&json!({ "version": NEXT_VERSION })),
    );
    rest("2 upgraded", &cluster);

    cluster.patch(DEPLOYMENT, replicas(3));
    rest("3 scaled", &cluster);

    let sick = cluster.workers().remove(0);
    cluster.sicken(&sick);
    await_gone(&ns, MACHINE, name(&sick));
    rest("4 healed", &cluster);

    let machines = sorted_names(&ns.list(MACHINE));
    let mut target = Site::without_infrastructure(core);
    let cluster = move_cluster(&cluster, &mut source, &mut target);
    drop(source);
    rest("5 moved", &cluster);
    assert_eq!(sorted_names(&cluster.ns.list(MACHINE)), machines);

    cluster.ns.delete(CLUSTER, "c");
    await_gone(&cluster.ns, CLUSTER, "c");
    // The garbage collector learns of new kinds only every 30 s.
    await_gone(&cluster.ns, HEALTH_CHECK, "c");
    record.insert(
        "6 deleted".into(),
        observation::at_rest(|| observation::of_namespace(&cluster.ns)),
    );
    record
}

/// The development provider's machines live in its memory, so the target's provider takes over the source's port and
/// makes the Nodes anew. Until it has, a health check would find them deleted.
fn move_cluster(cluster: &Workload, source: &mut Site, target: &mut Site) -> Workload {
    let pause = |value: Value| json!({ "metadata": { "annotations": { "cluster.x-k8s.io/paused": value } } });
    cluster.patch(HEALTH_CHECK, pause("".into()));

    let mut clusterctl = Command::new(find("clusterctl"));
    clusterctl
        .env("HOME", scratch_dir())
        .env("CLUSTERCTL_DISABLE_VERSIONCHECK", "true");
    let [from, to] = [&*source, &*target].map(|site| site.management.kubeconfig("clusterctl"));
    run(clusterctl
        .args(["move", "--namespace=fleet", "--kubeconfig"])
        .arg(from)
        .arg("--to-kubeconfig")
        .arg(&to))
    .succeeded();
    assert_eq!(cluster.ns.list(MACHINE), Vec::<Value>::new());
    source.management.stop(Program::Development);
    target.management.run(Program::Development, &[]);

    let moved = Workload {
        ns: target.management.within("fleet"),
        name: cluster.name.clone(),
    };
    moved.await_settled();
    moved.patch(HEALTH_CHECK, pause(Value::Null));
    let mut describe = Command::new(find("clusterctl"));
    describe.envs(
        clusterctl
            .get_envs()
            .filter_map(|(key, value)| Some((key, value?))),
    );
    let tree = run(describe
        .args([
            "describe",
            "cluster",
            "c",
            "--namespace=fleet",
            "--kubeconfig",
        ])
        .arg(to))
    .succeeded();
    // clusterctl v1.13 writes the first, and v1.14 the second.
    let has_deployment = ["MachineDeployment/c", "MachineDeployment fleet/c"]
        .iter()
        .any(|line| tree.contains(line));
    assert!(has_deployment && tree.contains("3 Machines"), "{tree}");
    moved
}
