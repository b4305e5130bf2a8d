//! `status`: who leads, how each rollout stands, whose turn it is, and what is stalled.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use trimtab_common::{
    Api, Key, cli::SharedArgs, command::Leaders, connection, table::table, text::one_line,
    watch::Source,
};
use trimtab_safeguards::{PolicyStatus, policy_statuses};

use super::list::list;
use crate::{
    NAME,
    model::{
        CLUSTERS, DEPLOYMENTS, HEALTH_CHECKS, MACHINES, MachineDeployment, RESOURCE_SETS, SETS,
        conditions, conditions::ConditionType, names,
    },
    plan::{deployment::rollout_status::progress, settings::Settings},
};

#[derive(Serialize)]
pub struct Report {
    leaders: Leaders,
    deployments: Vec<Deployment>,
    policies: Vec<Policy>,
    stalled: Vec<Stalled>,
}

#[derive(Serialize)]
struct Policy {
    name: String,
    #[serde(flatten)]
    status: PolicyStatus,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Deployment {
    #[serde(flatten)]
    key: Key,
    /// It has the mark that keeps Cluster API's manager off it.
    handed_over: bool,
    rollout: String,
}

#[derive(Serialize)]
struct Stalled {
    kind: String,
    #[serde(flatten)]
    key: Key,
    reason: String,
    message: String,
}

/// What every kind has in common.
#[derive(Deserialize)]
struct AnyObject {
    metadata: ObjectMeta,
    #[serde(default)]
    status: AnyStatus,
}

#[derive(Default, Deserialize)]
struct AnyStatus {
    #[serde(default)]
    conditions: Vec<Condition>,
}

pub async fn run(shared: &SharedArgs, settings: &Settings) -> anyhow::Result<Report> {
    let api = connection::connect(shared, NAME).await?;
    let source = Source::objects(DEPLOYMENTS.within(&settings.namespace));
    let deployments: Vec<MachineDeployment> = list(&api, source).await?;
    let describe = |it: &MachineDeployment| Deployment {
        key: Key::of(it),
        handed_over: it.annotations().get(names::PAUSED).is_some_and(|mark| {
            [names::PAUSED_FOR_MANAGER, names::PAUSED_FOR_BOTH].contains(&&**mark)
        }),
        rollout: progress(it).0,
    };
    let policies = policy_statuses(&api).await?.into_iter();
    let policies = policies.map(|(name, status)| Policy { name, status });
    Ok(Report {
        policies: policies.collect(),
        leaders: Leaders::read(&api, NAME, shared.leader_elect_namespace.as_deref()).await?,
        deployments: deployments.iter().map(describe).collect(),
        stalled: stalled(&api, &settings.namespace).await?,
    })
}

async fn stalled(api: &Api, namespace: &str) -> anyhow::Result<Vec<Stalled>> {
    let mut stalled = Vec::new();
    for kind in [
        &CLUSTERS,
        &DEPLOYMENTS,
        &SETS,
        &MACHINES,
        &HEALTH_CHECKS,
        &RESOURCE_SETS,
    ] {
        let source = Source::json(kind.within(namespace), |object: AnyObject| object);
        for AnyObject { metadata, status } in list(api, source).await? {
            let condition = conditions::find(&status.conditions, ConditionType::Stalled);
            let Some(condition) = condition.filter(|it| it.status == "True") else {
                continue;
            };
            stalled.push(Stalled {
                kind: kind.resource().kind.clone(),
                key: Key::new(
                    &metadata.namespace.unwrap_or_default(),
                    &metadata.name.unwrap_or_default(),
                ),
                reason: condition.reason.clone(),
                message: condition.message.clone(),
            });
        }
    }
    Ok(stalled)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.leaders)?;
        writeln!(f, "Stalled:   {}", self.stalled.len())?;
        if !self.deployments.is_empty() {
            let rows = self.deployments.iter().map(|it| {
                let handed_over = if it.handed_over { "yes" } else { "no" };
                [
                    it.key.to_string(),
                    handed_over.into(),
                    one_line(&it.rollout),
                ]
            });
            writeln!(
                f,
                "\n{}",
                table(["DEPLOYMENT", "HANDED OVER", "ROLLOUT"], rows)
            )?;
        }
        self.policies
            .iter()
            .try_for_each(|it| write!(f, "\n{it}"))?;
        if !self.stalled.is_empty() {
            let rows = self.stalled.iter().map(|it| {
                [
                    format!("{} {}", it.kind, it.key),
                    it.reason.clone(),
                    one_line(&it.message),
                ]
            });
            writeln!(f, "\n{}", table(["STALLED", "REASON", "MESSAGE"], rows))?;
        }
        Ok(())
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let PolicyStatus {
            deployments,
            rolling,
            waiting,
            conditions,
            queue,
            ..
        } = &self.status;
        let clusters = self
            .status
            .clusters
            .map(|it| format!("{it} Clusters with "));
        writeln!(
            f,
            "RolloutPolicy {}: {}{deployments} deployments, {rolling} rolling, {waiting} waiting",
            self.name,
            clusters.unwrap_or_default()
        )?;
        if conditions.is_empty() {
            writeln!(
                f,
                "  no controller has seen it: does one run the safeguards?"
            )?;
        }
        for (kind, status) in [
            (ConditionType::Ready, "False"),
            (ConditionType::Stalled, "True"),
            (ConditionType::RepairHeld, "True"),
            (ConditionType::HealingBlocked, "True"),
            (ConditionType::Uncovered, "True"),
        ] {
            if let Some(trouble) =
                conditions::find(conditions, kind).filter(|it| it.status == status)
            {
                writeln!(f, "  {}: {}", trouble.reason, one_line(&trouble.message))?;
            }
        }
        if queue.is_empty() {
            return Ok(());
        }
        let rows = queue
            .iter()
            .map(|it| [one_line(&it.deployment), one_line(&it.state)]);
        writeln!(f, "{}", table(["QUEUE", "STATE"], rows))
    }
}
