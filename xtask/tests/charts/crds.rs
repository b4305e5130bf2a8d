//! Helm neither changes nor deletes an installed CRD, and stops at one that is too old.

use super::{release::Release, *};

#[test]
fn cluster_apis_own_crds_are_never_touched_even_when_they_replace_ours() {
    let cluster = Cluster::start();
    let with_crds = json!({ "crds": { "install": true } });
    let release = Release::install(&cluster, "machinedeployment", &with_crds);
    assert_eq!(cluster.list(CRD).len(), 9);
    cluster
        .list(CRD)
        .iter()
        .for_each(|crd| cluster.delete(CRD, name(crd)));
    eventually(|| cluster.list(CRD).len(), 0);
    // One is enough to show that the group is somebody else's.
    cluster.create(CRD, provider::crd(MACHINE));
    cluster.wait_for_crds();
    let of_cluster_api = || {
        cluster
            .list(CRD)
            .into_iter()
            .filter(|it| it["spec"]["group"] != "trimtab.dev")
            .collect::<Vec<_>>()
    };
    let theirs = of_cluster_api();

    cluster.kubectl(&["apply", "-f", "crds/"]).succeeded();
    release.upgrade(&with_crds);
    release.upgrade(&json!({ "crds": { "install": false } }));
    release.helm("rollback", &["1"], &Value::Null);
    release.uninstall();
    Release::install(&cluster, "machinedeployment", &with_crds).uninstall();
    assert_eq!(of_cluster_api(), theirs);

    // The CRD that kubectl has applied is no obstacle to a chart.
    Release::install(&cluster, "servicecidr-bootstrap", &with_crds).uninstall();
    assert_eq!(cluster.list(CRD).len(), 4);
}

#[test]
fn a_renderer_that_cannot_look_up_is_believed_about_what_is_served() {
    let count = |args: &[&str]| {
        let args = [
            &[
                "template",
                "charts/machinedeployment",
                "--set=crds.install=true",
            ],
            args,
        ]
        .concat();
        parse(&helm(None, &args, &Value::Null).succeeded())
            .iter()
            .filter(|it| it["kind"] == CRD.name)
            .count()
    };
    assert_eq!(
        [
            count(&[]),
            count(&["--api-versions=cluster.x-k8s.io/v1beta1/Machine"])
        ],
        [9, 0]
    );
}

#[test]
fn a_rendered_crd_is_no_hook_and_is_never_pruned() {
    let args = [
        "template",
        "charts/servicecidr-bootstrap",
        "--set=crds.install=true",
    ];
    let objects = parse(&helm(None, &args, &Value::Null).succeeded());
    let crd = objects.iter().find(|it| it["kind"] == CRD.name).unwrap();
    let marks = &crd["metadata"]["annotations"];
    assert!(marks["helm.sh/hook"].is_null() && marks["helm.sh/hook-delete-policy"].is_null());
    assert_eq!(
        marks["argocd.argoproj.io/sync-options"],
        "Prune=false,Delete=false"
    );
}

#[test]
fn an_upgrade_stops_at_a_crd_that_would_drop_a_field() {
    let cluster = Cluster::start();
    let release = Release::install(
        &cluster,
        "endpoints",
        &json!({ "crds": { "install": true } }),
    );
    let pods = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/backends/items/properties/pods";
    let older = json!([{ "op": "remove", "path": format!("{pods}/properties/check") }]).to_string();
    let patch = [
        "patch",
        "crd/endpointpolicies.trimtab.dev",
        "--type=json",
        "-p",
        &older,
    ];
    cluster.kubectl(&patch).succeeded();
    for flag in ["--reuse-values", "--set=crds.install=false"] {
        let Output { code, stderr, .. } = release.try_upgrade(&[flag]);
        let advice = [
            "the field .spec.backends.pods.check.",
            "`kubectl apply -f crds/`",
        ];
        assert!(
            code != 0 && advice.iter().all(|it| stderr.contains(it)),
            "{stderr}"
        );
    }
    cluster.kubectl(&["apply", "-f", "crds/"]).succeeded();
    release.try_upgrade(&["--reuse-values"]).succeeded();
}

#[test]
fn a_renderer_always_brings_trimtabs_own_crds() {
    let served = "--api-versions=trimtab.dev/v1alpha1/EndpointPolicy";
    let args = [
        "template",
        "charts/endpoints",
        "--set=crds.install=true",
        served,
    ];
    let objects = parse(&helm(None, &args, &Value::Null).succeeded());
    assert_eq!(
        name(of_kind(&objects, CRD.name)),
        "endpointpolicies.trimtab.dev"
    );
}
