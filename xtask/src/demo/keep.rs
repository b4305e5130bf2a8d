//! Leaves the demo's cluster up, as a managed one would be: kube-controller-manager keeps the ordinary Services.

use std::fs;

use trimtab_lab::{fixtures::*, kinds::*, *};

use crate::cargo;

pub fn run(cluster: &Cluster, endpoints: &Controller) -> anyhow::Result<()> {
    endpoints.terminate();
    let _upstream = cluster.controller_manager(ENDPOINT_CONTROLLERS, &[]);
    let binary = cargo::binary("trimtab-endpoints");
    let _trimtab = Controller::start(
        &binary,
        &cluster.kubeconfig("trimtab-endpoints"),
        &["--services=annotated"],
    );
    // Only kube-controller-manager can publish this, so it then has started.
    let shop = cluster.within("shop");
    shop.delete(POD, "web-2");
    shop.create(POD, pod("web-2", "web", "node-1", "10.1.0.2"));
    eventually(
        || [shop.published("web"), shop.listed("web")],
        [["10.1.0.1", "10.1.0.2", "10.1.0.3"]; 2],
    );

    let quoted =
        |path: &std::path::Path| format!("'{}'", path.display().to_string().replace('\'', r"'\''"));
    let folders = [binary, tools::find("kubectl")]
        .map(|program| quoted(program.parent().unwrap_or(&program)));
    let script = tools::target_dir().join("demo.env");
    let kubeconfig = quoted(&cluster.kubeconfig("you"));
    fs::write(
        &script,
        format!(
            "export KUBECONFIG={kubeconfig}\nexport PATH={}:\"$PATH\"\n",
            folders.join(":")
        ),
    )?;
    println!(
        "\nThe cluster stays up until Ctrl-C. In another terminal, run this and follow docs/tutorial.md:\n"
    );
    println!("  source {}", quoted(&script));
    loop {
        std::thread::park();
    }
}
