//! The plugin, run by the real kubectl.

use std::{env, path::Path, process::Command};

use trimtab_lab::{network::in_private_network, suite::CONTROLLERS, *};

fn binaries() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_kubectl-trimtab"))
        .parent()
        .unwrap()
}

fn kubectl(kubeconfig: &Path, args: &[&str]) -> Output {
    let folders = [binaries(), Path::new(env!("CARGO_MANIFEST_DIR"))];
    let mut command = Command::new(tools::find("kubectl"));
    command.env("PATH", env::join_paths(folders).unwrap());
    run(command.env("KUBECONFIG", kubeconfig).args(args))
}

#[test]
fn status_reports_on_the_controllers_that_are_there_and_subcommands_are_the_binaries_own() {
    in_private_network(|| {
        let cluster = suite::cluster();
        let kubeconfig = cluster.kubeconfig("person");
        let plugin = |args: &[&str]| kubectl(&kubeconfig, &[&["trimtab"], args].concat());
        assert!(
            plugin(&["status"])
                .succeeded()
                .starts_with("No Trimtab controller")
        );
        let found = |format| {
            let printed = plugin(&["status", "-o", format]).succeeded();
            serde_saphyr::from_str::<Value>(&printed).unwrap()
        };
        assert_eq!(found("json"), json!({}));

        helm(
            Some(&cluster),
            &["install", "r", "charts/endpoints"],
            &Value::Null,
        )
        .succeeded();
        assert_eq!(found("yaml")["endpoints"]["leaders"], json!([]));
        assert_eq!(found("json").as_object().unwrap().len(), 1);

        let _running = suite::exercise(&cluster, binaries());
        let text = plugin(&["status"]).succeeded();
        let reports = found("json");
        for controller in CONTROLLERS {
            assert!(text.contains(&format!("== {controller}\n")), "{text}");
            assert!(!reports[controller].is_null(), "{reports}");
        }
        for (typed, binary, args) in [
            (
                "-n shop endpoints explain web",
                "endpoints",
                "explain shop/web",
            ),
            (
                "rollout history fleet/workers -o json",
                "machinedeployment",
                "rollout history fleet/workers -o json",
            ),
        ] {
            let mut own = Command::new(binaries().join(format!("trimtab-{binary}")));
            let expected = run(own.env("KUBECONFIG", &kubeconfig).args(args.split(' ')));
            let typed: Vec<_> = typed.split(' ').collect();
            assert_eq!(plugin(&typed).succeeded(), expected.succeeded());
        }
    });
}

#[test]
fn it_runs_no_controller_and_completes_through_kubectl() {
    let nowhere = scratch_dir().join("kubeconfig");
    for controller in CONTROLLERS {
        kubectl(&nowhere, &["trimtab", controller]).refused_with(2, "requires a subcommand");
    }
    for (words, expected) in [
        (&["end"][..], "endpoints\n"),
        (&["endpoints", "ex"], "explain\n"),
        (&["rollout", "approve", "--no"], "--now\n"),
        (&["rollout", "status", "--names"], "--namespace\n"),
    ] {
        let offered = kubectl(&nowhere, &[&["__complete", "trimtab"], words].concat()).succeeded();
        assert_eq!(offered, format!("{expected}:4\n"));
    }
    let script = kubectl(&nowhere, &["trimtab", "completion", "bash"]).succeeded();
    assert!(script.contains("--node-outage-guard"));
}
