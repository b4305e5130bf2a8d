//! Runs a kubeconfig's credential plugin. What it prints may be a credential, so none of that is ever logged.

use std::{io::IsTerminal, process::Stdio, time::Duration};

use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;

/// For a plugin that nobody is typing to.
const DEADLINE: Duration = Duration::from_secs(20);

/// The `status` of an `ExecCredential`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Issued {
    pub token: Option<String>,
    pub client_certificate_data: Option<String>,
    pub client_key_data: Option<String>,
    pub expiration_timestamp: Option<jiff::Timestamp>,
}

pub(super) async fn run(plugin: &ExecConfig) -> Result<Issued, String> {
    #[derive(Deserialize)]
    struct ExecCredential {
        status: Issued,
    }
    let program = plugin
        .command
        .as_deref()
        .ok_or("the kubeconfig's exec has no command")?;
    let failed = |why: &str| format!("the credential plugin {program} {why}");
    let interactive = plugin.interactive_mode != Some(ExecInteractiveMode::Never)
        && std::io::stdin().is_terminal();
    let terminal = || {
        if interactive {
            Stdio::inherit()
        } else {
            Stdio::null()
        }
    };
    let mut request = json!({ "apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": { "interactive": interactive } });
    if plugin.provide_cluster_info {
        request["spec"]["cluster"] = json!(plugin.cluster);
    }
    let mut command = tokio::process::Command::new(program);
    command
        .args(plugin.args.iter().flatten())
        .envs(
            plugin
                .env
                .iter()
                .flatten()
                .filter_map(|it| it.get("name").zip(it.get("value"))),
        )
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(terminal())
        .stdout(Stdio::piped())
        .stderr(terminal())
        .kill_on_drop(true);
    for name in plugin.drop_env.iter().flatten() {
        command.env_remove(name);
    }
    let hint = plugin
        .install_hint
        .as_deref()
        .map(|hint| format!(". {hint}"))
        .unwrap_or_default();
    let child = command
        .spawn()
        .map_err(|error| failed(&format!("cannot be started: {error}{hint}")))?;
    let output = tokio::time::timeout(
        if interactive { Duration::MAX } else { DEADLINE },
        child.wait_with_output(),
    )
    .await
    .map_err(|_| failed(&format!("has not finished in {}s", DEADLINE.as_secs())))?
    .map_err(|error| failed(&format!("cannot be read: {error}")))?;
    if !output.status.success() {
        return Err(failed(&format!(
            "has failed ({}): run it by hand to see why",
            output.status
        )));
    }
    match serde_json::from_slice(&output.stdout) {
        Ok(ExecCredential { status })
            if status.token.is_some() || status.client_key_data.is_some() =>
        {
            Ok(status)
        }
        _ => Err(failed(
            "has printed no ExecCredential with a token or a key",
        )),
    }
}
