//! `status`: finds the controllers that a cluster has, and runs the `status` of each.

use std::{
    collections::BTreeMap,
    env, fmt,
    process::{ExitCode, Stdio},
};

use anyhow::Context;
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment},
    coordination::v1::Lease,
};
use serde::{Serialize, de::IgnoredAny};
use serde_json::Value;
use tokio::process::Command;
use trimtab_common::{
    Api, ApiError, Collection,
    cli::{SharedArgs, print},
    command::Output,
    connection,
};

use crate::controllers::Controller;

/// By each controller's word. A status that has failed is null, and its error is on standard error.
#[derive(Default, Serialize)]
struct Reports(BTreeMap<&'static str, Value>);

impl fmt::Display for Reports {
    /// Each controller has printed its own text by now.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            f.write_str("No Trimtab controller has a Lease or a chart's Pods in this cluster.")?;
        }
        Ok(())
    }
}

pub async fn run(shared: &SharedArgs, output: Output) -> anyhow::Result<ExitCode> {
    let api = connection::connect(shared, "kubectl-trimtab").await?;
    let mut reports = Reports::default();
    let mut worst = 0;
    for controller in Controller::ALL {
        let word = controller.word();
        let namespace = shared.leader_elect_namespace.as_deref().unwrap_or("");
        let is_there = is_installed(&api, controller, namespace).await;
        if !is_there.with_context(|| format!("cannot tell whether the cluster has {word}"))? {
            continue;
        }
        // The same arguments, so that it reads every flag and variable as it would by itself.
        let mut status = Command::new(env::current_exe()?);
        status.arg(word).args(env::args_os().skip(1));
        if output.is_text() {
            print(format!(
                "{}== {word}",
                if reports.0.is_empty() { "" } else { "\n" }
            ));
        } else {
            status.stdout(Stdio::piped());
        }
        let finished = status.spawn()?.wait_with_output().await?;
        worst = worst.max(finished.status.code().unwrap_or(2));
        let printed = &finished.stdout;
        let report = serde_json::from_slice(printed).or_else(|_| serde_saphyr::from_slice(printed));
        reports.0.insert(word, report.unwrap_or_default());
    }
    output.print(&reports)?;
    Ok(ExitCode::from(u8::try_from(worst).unwrap_or(2)))
}

/// A Lease shows one that has died too, and a workload one that is a dry run or has never started.
async fn is_installed(
    api: &Api,
    controller: Controller,
    namespace: &str,
) -> Result<bool, ApiError> {
    let name = controller.full_name();
    let leases = Collection::of::<Lease>();
    let mut signs = vec![leases.named(&name)];
    let of_chart = format!("app.kubernetes.io/name={name}");
    signs.push(Collection::of::<Deployment>().labelled(&of_chart));
    if matches!(controller, Controller::ApiserverEndpoints) {
        signs.push(leases.labelled(trimtab_apiserver_endpoints::MEMBER_LABEL));
        signs.push(Collection::of::<DaemonSet>().labelled(&of_chart));
    }
    for (position, sign) in signs.iter().enumerate() {
        match api.list::<IgnoredAny>(&sign.within(namespace)).await {
            Ok(found) if !found.is_empty() => return Ok(true),
            // Each controller's `status` needs the Leases, and no workload.
            Err(error) if position == 0 || error.code() != Some(403) => return Err(error),
            _ => {}
        }
    }
    Ok(false)
}
