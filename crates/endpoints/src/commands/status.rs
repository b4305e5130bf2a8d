//! `status`: who leads, which Services are adopted or differ, and what each policy has chosen.

use std::fmt;

use serde::Serialize;
use trimtab_common::{Api, cli::SharedArgs, command::Leaders, table::table, text::one_line};

use super::{adopted, adopted::Adopted, diff, policy_summary::PolicySummary};
use crate::{
    NAME,
    plan::{Controller, Settings, outage::GuardSettings},
};

const DIFFERING_SHOWN: usize = 20;

#[derive(Serialize)]
pub struct Report {
    leaders: Leaders,
    adopted: Vec<Adopted>,
    policies: Vec<PolicySummary>,
    differing: diff::Report,
}

pub async fn run(
    api: &Api,
    shared: &SharedArgs,
    namespace: &str,
    controllers: &[Controller],
    settings: Settings,
    guard: Option<GuardSettings>,
) -> anyhow::Result<Report> {
    Ok(Report {
        leaders: Leaders::read(api, NAME, shared.leader_elect_namespace.as_deref()).await?,
        adopted: adopted::list(api, namespace).await?,
        policies: PolicySummary::list(api, namespace).await?,
        differing: diff::run(api, namespace, controllers, settings, guard).await?,
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.leaders)?;
        writeln!(f, "Adopted:   {}", self.adopted.len())?;
        writeln!(f, "Policies:  {}", self.policies.len())?;
        writeln!(f, "Differing: {}", self.differing.summary())?;
        let differing = &self.differing.services;
        for it in differing.iter().take(DIFFERING_SHOWN) {
            writeln!(f, "           {}", it.service)?;
        }
        if differing.len() > DIFFERING_SHOWN {
            writeln!(f, "           and more, which `diff` lists")?;
        }
        if !self.policies.is_empty() {
            let rows = self.policies.iter().map(PolicySummary::row);
            writeln!(
                f,
                "\n{}",
                table(["POLICY", "ACTIVE", "READY", "REASON", "BACKENDS"], rows)
            )?;
        }
        if self.adopted.is_empty() {
            return Ok(());
        }
        let rows = self.adopted.iter().map(|it| {
            [
                it.service.to_string(),
                it.selector.clone().unwrap_or("none".into()),
                one_line(it.problem.as_deref().unwrap_or("none")),
            ]
        });
        writeln!(f, "\n{}", table(["ADOPTED", "SELECTOR", "PROBLEM"], rows))
    }
}
