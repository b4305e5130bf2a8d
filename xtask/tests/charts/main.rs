//! The charts and the monitoring files, with the real Helm and the real Prometheus.

mod crds;
mod monitoring;
mod release;
mod rights;
mod scenarios;
mod values;

use std::{fs, process::Command};

use trimtab_lab::{kinds::*, network::in_private_network, suite::CONTROLLERS, *};

/// Runs Helm in the workspace's root, with `values` as a file unless they are null.
fn helm(cluster: Option<&Cluster>, args: &[&str], values: &Value) -> Output {
    let mut command = Command::new(tools::find("helm"));
    let home = scratch_dir();
    command
        .current_dir(tools::workspace())
        .env_clear()
        .env("HOME", &home)
        .args(args);
    command.envs(cluster.map(|cluster| ("KUBECONFIG", cluster.kubeconfig("admin"))));
    if !values.is_null() {
        // ASCII only, since YAML is stricter than JSON about what may stand unescaped.
        let escape = |c: char| {
            if c.is_ascii() {
                c.to_string()
            } else {
                format!("\\u{:04x}", c as u32)
            }
        };
        fs::write(
            home.join("values.json"),
            values.to_string().chars().map(escape).collect::<String>(),
        )
        .unwrap();
        command.arg("--values").arg(home.join("values.json"));
    }
    run(&mut command)
}

fn template(chart: &str, values: &Value) -> Output {
    helm(
        None,
        &[
            "template",
            "r",
            &format!("charts/{chart}"),
            "--namespace=ns",
        ],
        values,
    )
}

fn parse(manifests: &str) -> Vec<Value> {
    let documents = manifests
        .split("\n---\n")
        .map(|it| serde_yaml::from_str::<Value>(it).unwrap());
    documents.filter(|document| !document.is_null()).collect()
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects
        .iter()
        .find(|object| object["kind"] == kind)
        .unwrap_or(&Value::Null)
}

fn read(path: &str) -> String {
    fs::read_to_string(tools::workspace().join(path)).unwrap()
}
