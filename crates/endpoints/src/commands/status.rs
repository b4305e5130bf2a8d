//! `status`: who leads, which Services are adopted or differ, and what each policy has chosen.

use std::fmt;

use serde::Serialize;
use trimtab_common::{
    Api, Key, cli::SharedArgs, command::Leaders, table::table, text::one_line, watch::Event,
};

use super::{adopted, adopted::Adopted, diff, in_use, policy_summary::PolicySummary, snapshot};
use crate::{
    NAME,
    model::{
        in_use::{ALL, LEASE},
        policy::Policy,
        silent_nodes::SilentNodes,
    },
    plan::{Controller, Settings, outage::GuardSettings},
};

const NAMES_SHOWN: usize = 20;

#[derive(Serialize)]
pub struct Report {
    leaders: Leaders,
    /// None while a Trimtab leads, or nothing needs one.
    pub unkept: Option<Unkept>,
    #[serde(flatten)]
    silent_nodes: SilentNodes,
    adopted: Vec<Adopted>,
    policies: Vec<PolicySummary>,
    differing: diff::Report,
}

/// What nobody keeps.
#[derive(Serialize)]
pub struct Unkept {
    /// Those that are adopted, or follow a policy.
    services: Vec<Key>,
    /// The last leader kept every other Service too.
    all: bool,
}

pub async fn run(
    api: &Api,
    shared: &SharedArgs,
    namespace: &str,
    controllers: &[Controller],
    settings: Settings,
    guard: Option<GuardSettings>,
) -> anyhow::Result<Report> {
    let lease_namespace = shared.leader_elect_namespace.as_deref();
    let leaders = Leaders::read(api, NAME, lease_namespace).await?;
    let mut cluster = adopted::read(api, namespace).await?;
    let keep = |event| {
        if let Event::InitApply(policy) = event {
            cluster.apply_policy(Event::Apply(policy));
        }
    };
    Policy::source(namespace).list(api, keep).await?;
    let mut keys: Vec<_> = cluster.policies.keys().collect();
    keys.sort();
    let mut policies: Vec<_> = keys
        .into_iter()
        .filter_map(|key| PolicySummary::find(&cluster, key))
        .collect();
    let mut unkept = None;
    if leaders.is_empty() && shared.leader_elect {
        let mut services: Vec<_> = cluster.dependents().map(|it| it.key.clone()).collect();
        services.sort();
        let all = in_use::kept_all(api, lease_namespace).await?;
        unkept = Some(Unkept { services, all }).filter(|it| it.all || !it.services.is_empty());
        policies.iter_mut().for_each(PolicySummary::disown);
    }
    Ok(Report {
        leaders,
        unkept,
        silent_nodes: snapshot::read_silent_nodes(api).await?,
        adopted: adopted::list(&cluster),
        policies,
        differing: diff::run(api, namespace, controllers, settings, guard).await?,
    })
}

impl fmt::Display for Unkept {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.all {
            writeln!(
                f,
                "Unkept:    Trimtab kept every Service, so nobody keeps any: start Trimtab. If kube-controller-manager has taken over, remove the annotation {ALL} from the Lease {LEASE}"
            )?;
        }
        if !self.services.is_empty() {
            writeln!(
                f,
                "Unkept:    nobody keeps these Services, so their endpoints are frozen: start Trimtab, or run `release`"
            )?;
        }
        write_some(f, &self.services)
    }
}

fn write_some(
    f: &mut fmt::Formatter<'_>,
    names: impl IntoIterator<Item = impl fmt::Display>,
) -> fmt::Result {
    let mut names = names.into_iter();
    for name in names.by_ref().take(NAMES_SHOWN) {
        writeln!(f, "           {name}")?;
    }
    match names.count() {
        0 => Ok(()),
        more => writeln!(f, "           and {more} more, which -o json lists"),
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.leaders)?;
        if let Some(unkept) = &self.unkept {
            write!(f, "{unkept}")?;
        }
        let SilentNodes { withdrawn, spared } = &self.silent_nodes;
        for (heading, nodes) in [
            (
                "Silent:    the Node check withdraws the Pods of these Nodes",
                withdrawn,
            ),
            (
                "Unjudged:  the Node check cannot reach these Nodes, and leaves their Pods alone",
                spared,
            ),
        ] {
            if !nodes.is_empty() {
                writeln!(f, "{heading}")?;
                write_some(f, nodes.iter().map(|it| one_line(it)))?;
            }
        }
        writeln!(f, "Adopted:   {}", self.adopted.len())?;
        writeln!(f, "Policies:  {}", self.policies.len())?;
        writeln!(f, "Differing: {}", self.differing.summary())?;
        write_some(f, self.differing.services.iter().map(|it| &it.service))?;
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
