//! The ways in which a Service may lose its policy, or its controller. Each round begins with one.

use std::process::Command;

use anyhow::ensure;
use clap::ValueEnum;
use trimtab_lab::{kinds::*, *};

use super::churn;
use crate::cargo;

const POLICY_CRD: &str = "endpointpolicies.trimtab.dev";

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Loss {
    /// They stay deleted for the round.
    PrunePolicies,
    ReplacePolicies,
    DeletePolicyCrd,
    SelectorReturns,
    ReleaseAll,
    UpgradeForgetsValues,
    Uninstall,
}

/// Installs the chart, whose Pods never run, and gives each policy's Service a selector annotation to fall back on.
pub fn prepare(cluster: &Cluster) {
    let install = ["install", "endpoints", "charts/endpoints", "--set=mode=all"];
    helm(Some(cluster), &install, &Value::Null).succeeded();
    let shop = cluster.within("shop");
    for (service, app, _) in churn::policies() {
        wait_until("the policy to be in force", || {
            !condition(&shop.get(SERVICE, service), "trimtab.dev/FollowsPolicy").is_null()
        });
        let annotations = json!({ "trimtab.dev/selector": format!("app={app}") });
        shop.patch(
            SERVICE,
            service,
            json!({ "metadata": { "annotations": annotations } }),
        );
    }
    let deletion = format!(
        "{}/trimtab-endpoints-in-use?dryRun=All",
        LEASE.path("default")
    );
    wait_until("admission to begin", || {
        cluster
            .call("DELETE", &deletion, &Value::Null)
            .is_err_and(|it| it.code == 403)
    });
}

impl Loss {
    pub fn inject(self, cluster: &Cluster) -> anyhow::Result<()> {
        let shop = cluster.within("shop");
        let services = churn::policies().map(|(service, ..)| service);
        let refusal = |output: Output, cause| {
            ensure!(
                output.code == 1 && output.stderr.contains(cause),
                "{self:?} was not refused: {output:?}"
            );
            Ok(())
        };
        let helm = |args: &[&str]| helm(Some(cluster), args, &Value::Null);
        match self {
            Self::PrunePolicies => services
                .iter()
                .for_each(|it| shop.delete(ENDPOINT_POLICY, it)),
            Self::ReplacePolicies => {
                Self::PrunePolicies.inject(cluster)?;
                churn::create_policies(&shop);
            }
            Self::DeletePolicyCrd => cluster.delete(CRD, POLICY_CRD),
            Self::SelectorReturns => {
                let patch = r#"--patch={"spec": {"selector": {"app": "app-0"}}}"#;
                refusal(
                    cluster.kubectl(&["patch", "-n=shop", "service/led", patch]),
                    "follows an EndpointPolicy",
                )?;
            }
            Self::ReleaseAll => {
                let mut release = Command::new(cargo::binary("trimtab-endpoints"));
                release.args(["release", "--all", "-A", "--kubeconfig"]);
                refusal(
                    run(release.arg(cluster.kubeconfig("person"))),
                    "left shop/led",
                )?;
            }
            Self::UpgradeForgetsValues => {
                let upgrade = [
                    "upgrade",
                    "endpoints",
                    "charts/endpoints",
                    "--set=image.tag=new",
                ];
                refusal(helm(&upgrade), "forgets mode")?;
            }
            Self::Uninstall => refusal(helm(&["uninstall", "endpoints"]), "would freeze")?,
        }
        Ok(())
    }

    pub fn heal(self, cluster: &Cluster) {
        if matches!(self, Self::DeletePolicyCrd) {
            wait_until("the CRD to go", || cluster.get(CRD, POLICY_CRD).is_null());
            cluster.install_crds(&format!("crds/{POLICY_CRD}.yaml"));
        }
        if matches!(self, Self::PrunePolicies | Self::DeletePolicyCrd) {
            churn::create_policies(&cluster.within("shop"));
        }
    }
}
