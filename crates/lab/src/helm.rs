//! The real Helm.

use std::{fs, process::Command};

use serde_json::Value;

use crate::{Cluster, Output, run, scratch_dir, tools};

/// Runs Helm in the workspace's root, with `values` as a file unless they are null.
pub fn helm(cluster: Option<&Cluster>, args: &[&str], values: &Value) -> Output {
    let mut command = Command::new(tools::find("helm"));
    let home = scratch_dir();
    command
        .current_dir(tools::workspace())
        .env_clear()
        .envs(tools::FRUGAL)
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
