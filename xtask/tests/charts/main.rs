//! The charts and the monitoring files, with the real Helm and the real Prometheus.

mod accidents;
mod crds;
mod hosted;
mod machines;
mod monitoring;
mod release;
mod rights;
mod scenarios;
mod subcharts;
mod values;

use std::{fs, process::Command};

use trimtab_lab::{kinds::*, network::in_private_network, suite::CONTROLLERS, *};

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
