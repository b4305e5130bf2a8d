//! A real registry, with a release pushed to it as the workflow pushes one. The Node has it as a mirror of `trimtab.dev`.

use std::{fs, process::Command};

use trimtab_lab::{network::http_get, suite::CONTROLLERS, *};

const ADDRESS: &str = "198.18.0.1:5000";
const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn start() -> Child {
    let folder = scratch_dir();
    let storage = json!({ "filesystem": { "rootdirectory": folder } });
    let config = json!({ "version": "0.1", "storage": storage, "http": { "addr": ADDRESS } });
    fs::write(folder.join("config.yaml"), config.to_string()).unwrap();
    let mut serve = Command::new("docker-registry");
    let registry = Child::spawn(serve.arg("serve").arg(folder.join("config.yaml")));
    registry.wait_until("listen", || {
        http_get(&format!("http://{ADDRESS}/v2/")).is_some()
    });
    for controller in CONTROLLERS {
        let image = tools::dist(&format!("trimtab-{controller}.tar"));
        let mut skopeo = Command::new("skopeo");
        skopeo.env("NO_PROXY", "*").args([
            "--insecure-policy",
            "copy",
            "--all",
            "--dest-tls-verify=false",
        ]);
        skopeo.arg(format!("oci-archive:{}", image.display()));
        run(skopeo.arg(format!("docker://{ADDRESS}/{controller}:{VERSION}"))).succeeded();
        let chart = tools::dist(&format!("trimtab-{controller}-{VERSION}.tgz"));
        let push = [
            "push",
            chart.to_str().unwrap(),
            &format!("oci://{ADDRESS}/charts"),
            "--plain-http",
        ];
        helm(None, &push, &Value::Null).succeeded();
    }
    registry
}

/// Where Helm finds a chart.
pub fn chart(name: &str) -> String {
    format!("oci://{ADDRESS}/charts/trimtab-{name}:{VERSION}")
}
