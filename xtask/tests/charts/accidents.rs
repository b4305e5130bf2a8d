//! Helm commands that would leave a cluster worse off are refused.

use trimtab_lab::fixtures::*;

use super::{release::Release, *};

#[track_caller]
fn assert_refused(output: &Output, cause: &str) {
    assert!(
        output.code != 0 && output.stderr.contains(cause),
        "{output:?}"
    );
}

#[test]
fn an_upgrade_that_forgets_a_value_is_refused_unless_the_default_is_given() {
    let cluster = Cluster::start();
    for (chart, values, forgotten, defaults) in [
        (
            "endpoints",
            json!({ "mode": "annotated", "externalCIDRs": ["203.0.113.0/24"], "extraArgs": ["--workers=2"] }),
            "externalCIDRs (now --external-cidr=203.0.113.0/24), extraArgs (now --workers), mode (now --services=annotated)",
            r#"mode="dry-run",externalCIDRs=[],extraArgs=[]"#,
        ),
        (
            "servicecidr-bootstrap",
            json!({ "image": { "repository": "registry.example.com/ranges" } }),
            "image.repository (now registry.example.com/ranges:",
            r#"image.pullPolicy="Never""#,
        ),
        (
            "endpoints",
            json!({ "mode": "all", "rbac": { "user": "trimtab" } }),
            "mode (now one that writes), rbac.user (now trimtab)",
            r#"mode="all",rbac.user="""#,
        ),
        (
            "apiserver-endpoints",
            json!({ "securePort": 443 }),
            "securePort",
            "securePort=6443",
        ),
        (
            "servicecidr-bootstrap",
            json!({ "dryRun": true }),
            "dryRun",
            "dryRun=false",
        ),
        (
            "machinedeployment",
            json!({ "watchNamespace": "default", "kubeconfig": { "secretName": "tenant" } }),
            "kubeconfig.secretName (now --kubeconfig=/etc/trimtab/config), watchNamespace",
            r#"watchNamespace="",kubeconfig.secretName="""#,
        ),
    ] {
        let path = format!("charts/{chart}");
        let run = |verb, flags: &[&str], values| {
            helm(
                Some(&cluster),
                &[&[verb, "r", &path], flags].concat(),
                values,
            )
        };
        run("install", &[], &values).succeeded();
        let new_tag = "--set=image.tag=new";
        assert_refused(&run("upgrade", &[new_tag], &Value::Null), forgotten);
        run("upgrade", &[new_tag, "--reuse-values"], &Value::Null).succeeded();
        run("upgrade", &["--set-json", defaults], &Value::Null).succeeded();
        helm(Some(&cluster), &["uninstall", "r"], &Value::Null).succeeded();
    }
}

#[test]
fn neither_a_selector_nor_an_uninstall_gets_past_a_service_that_follows_a_policy() {
    in_private_network(|| {
        let cluster = Cluster::start();
        let _kcm = cluster.controller_manager(ENDPOINT_CONTROLLERS, &[]);
        cluster.create(NODE, node("n1", "a"));
        let shop = cluster.new_namespace("shop");
        let values = json!({ "mode": "annotated", "crds": { "install": true } });
        let release = Release::install(&cluster, "endpoints", &values);
        cluster.wait_for_crds();
        let trimtab = release.run_pod();

        let application = scratch_dir();
        fs::create_dir(application.join("templates")).unwrap();
        fs::write(
            application.join("Chart.yaml"),
            "{apiVersion: v2, name: db, version: 1.0.0}",
        )
        .unwrap();
        let manifest = merged(
            service("db"),
            json!({ "apiVersion": "v1", "kind": "Service" }),
        );
        fs::write(
            application.join("templates/db.yaml"),
            serde_yaml::to_string(&manifest).unwrap(),
        )
        .unwrap();
        let deploy = || {
            let args = [
                "upgrade",
                "--install",
                "db",
                application.to_str().unwrap(),
                "-n=shop",
            ];
            helm(Some(&cluster), &args, &Value::Null)
        };
        deploy().succeeded();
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
        release.command(&["adopt", "shop/db"]).succeeded();
        shop.create(ENDPOINT_POLICY, pod_policy("db", json!({ "maxActive": 1 })));
        eventually(
            || condition(&shop.get(ENDPOINT_POLICY, "db"), "Ready")["status"].clone(),
            "True",
        );
        assert_refused(&deploy(), "kubectl trimtab endpoints release shop/db");

        let own = cluster.within(release::NAMESPACE);
        wait_until("the count", || {
            !own.get(LEASE, "trimtab-endpoints-in-use").is_null()
        });
        assert!(trimtab.terminate().success());
        assert_refused(
            &release.try_uninstall(),
            "kubectl trimtab endpoints release --all -A",
        );
        let notes = release
            .try_upgrade(&["--reuse-values", "--set=mode=dry-run"])
            .succeeded();
        assert!(notes.contains("their endpoints are now frozen"), "{notes}");
        assert_refused(
            &release.try_uninstall(),
            "kubectl trimtab endpoints release --all -A",
        );
        assert_refused(&deploy(), "kubectl trimtab endpoints release shop/db");
        assert_eq!(shop.published("db"), ["10.1.0.1"]);

        release.command(&["release", "shop/db"]).succeeded();
        release.command(&["release", "--all", "-A"]).succeeded();
        release.uninstall();
        deploy().succeeded();
        assert_eq!(own.get(LEASE, "trimtab-endpoints-in-use"), Value::Null);
    });
}
