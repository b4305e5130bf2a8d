//! One control plane runs the controllers of another.

use super::{release::Release, *};

#[test]
fn a_management_cluster_runs_the_controllers_of_a_hosted_one() {
    in_private_network(|| {
        let tenant = suite::cluster();
        let management = Cluster::start();
        let kubeconfig = tenant.write_kubeconfig(
            &tenant.servers[0].url(),
            &tenant.credentials("trimtab", None),
        );
        let data = json!({ "config": fs::read_to_string(kubeconfig).unwrap() });
        management.new_namespace(release::NAMESPACE).create(
            SECRET,
            json!({ "metadata": { "name": "tenant" }, "stringData": data }),
        );
        for (chart, own) in [
            ("endpoints", json!({ "mode": "all" })),
            (
                "apiserver-endpoints",
                json!({ "reconciler": "static", "addresses": [network::host(1)] }),
            ),
            ("servicecidr-bootstrap", json!({})),
            ("machinedeployment", json!({})),
        ] {
            let secret = json!({ "kubeconfig": { "secretName": "tenant", "key": "config" } });
            let values = merged(own, secret);
            let path = format!("charts/{chart}");
            let rights = [
                "install",
                chart,
                &path,
                "--namespace=default",
                "--set=rbac.user=trimtab",
            ];
            helm(Some(&tenant), &rights, &values).succeeded();

            let release = Release::install(&management, chart, &values);
            assert_eq!(release.pod()["spec"]["hostNetwork"], Value::Null);
            assert_eq!(release.objects(CLUSTER_ROLE), [Value::Null; 0]);
            let _trimtab = release.run_pod();
            suite::see_it_work(&tenant, chart);
            assert_eq!(management.requests(&release.user()), []);
        }
        let deployments = Kind::new("apps/v1", "Deployment", "deployments");
        assert_eq!(tenant.list(deployments), [Value::Null; 0]);
    });
}
