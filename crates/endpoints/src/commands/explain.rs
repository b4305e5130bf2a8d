//! `explain`: what is published for a Service, and why each Pod is or is not behind it.

use std::fmt;

use serde::Serialize;
use trimtab_common::{Api, Key, cli::SharedArgs, command::Leaders, text::one_line};

use super::{
    lookup,
    policy_summary::PolicySummary,
    published,
    published::{Listed, Publisher},
    snapshot::Snapshot,
    verdict::{self, Verdict},
};
use crate::{
    NAME,
    model::{Cluster, Distribution, Manager, PodSource, Service, names},
    plan,
    plan::{
        Controller, Scope, Settings, needs::NeededKinds, outage::GuardSettings, policy::Decision,
        reason::Reason,
    },
};

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    service: Key,
    published: Vec<Publisher>,
    selector: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    policy: Option<PolicySummary>,
    pods: Vec<Verdict>,
    hints: Vec<String>,
    notes: Vec<String>,
}

pub async fn run(
    api: &Api,
    shared: &SharedArgs,
    key: &Key,
    settings: Settings,
    guard: Option<GuardSettings>,
) -> anyhow::Result<Report> {
    let needs = NeededKinds(&Controller::ALL);
    let Snapshot { cluster, policies } =
        Snapshot::take(api, &[&key.namespace], &needs, guard, |_| {}).await?;
    let Some(service) = cluster.service(key) else {
        return Err(lookup::unknown_service(api, key).await);
    };
    let mut report = explain(
        &cluster,
        service,
        policies
            .decide(&cluster, key)
            .filter(|_| cluster.follows_policy(service))
            .as_ref(),
        Settings {
            scope: Scope::All,
            ..settings
        },
    );
    if shared.leader_elect && cluster.dependents().any(|it| it.key == *key) {
        // Only a look at every namespace can show that nobody leads, and not every user has the right to that.
        let namespace = shared.leader_elect_namespace.as_deref().unwrap_or("");
        if Leaders::read(api, NAME, Some(namespace))
            .await
            .is_ok_and(|it| it.is_empty())
        {
            let note = "no Trimtab holds a Lease. Unless one runs with --leader-elect=false, nobody keeps this Service, and what its policy says may be old";
            report.notes.push(note.into());
        }
    }
    Ok(report)
}

fn explain(
    cluster: &Cluster,
    service: &Service,
    decision: Option<&Decision>,
    settings: Settings,
) -> Report {
    let plans =
        Controller::ALL.map(|controller| plan::plan(controller, cluster, &service.key, settings));
    let notices = plans.iter().flat_map(|plan| &plan.notices);
    let (about_hints, others): (Vec<_>, Vec<_>) = notices.partition(|it| {
        [
            Reason::TopologyAwareHintsEnabled,
            Reason::TopologyAwareHintsDisabled,
        ]
        .contains(&it.reason)
    });
    let mut hints: Vec<_> = about_hints
        .into_iter()
        .map(|notice| notice.message.clone())
        .collect();
    match service.distribution {
        Distribution::Auto => {}
        Distribution::Anywhere => hints.push(format!(
            "off: the Service sets neither trafficDistribution nor {}: Auto",
            names::TOPOLOGY_MODE
        )),
        other => {
            hints.push(format!(
                "on, for ready endpoints, by trafficDistribution: {}",
                other.field_value()
            ));
        }
    }

    let selector = cluster.selector_of(service).filter(|_| decision.is_none());
    let listed = Listed::of(cluster, service);
    let pods = match (decision, selector) {
        (Some(it), _) => verdict::by_the_policy(it.routing.as_ref(), &it.pods, Some(&listed)),
        (None, Some(selector)) => verdict::by_the_selector(cluster, service, selector, &listed),
        (None, None) => Vec::new(),
    };
    let mut notes = Vec::from_iter(overview(cluster, service, &pods));
    let untold = others
        .into_iter()
        .filter(|it| it.reason != Reason::PolicyMissing);
    notes.extend(untold.map(|notice| notice.message.clone()));
    if plans.iter().any(|plan| !plan.changes.is_empty()) {
        notes.push(
            "the cluster's objects differ from this: `kubectl trimtab endpoints diff` shows how"
                .into(),
        );
    }
    notes.dedup();
    Report {
        service: service.key.clone(),
        published: published::publishers(cluster, &service.key),
        selector: selector.map(ToString::to_string),
        policy: PolicySummary::find(cluster, &service.key),
        pods,
        hints,
        notes,
    }
}

fn overview(cluster: &Cluster, service: &Service, pods: &[Verdict]) -> Option<String> {
    match &service.source {
        _ if service.external_name => {
            Some("the Service is an ExternalName: a DNS alias, with no Pods behind it".into())
        }
        _ if cluster.selector_fault(&service.key).is_some() || cluster.follows_policy(service) => {
            None
        }
        PodSource::None => {
            let mirrored: usize = cluster
                .slices(&service.key, Manager::Mirror)
                .iter()
                .map(|slice| slice.endpoints.len())
                .sum();
            Some(format!(
                "the Service has no selector; {mirrored} addresses are mirrored from its Endpoints"
            ))
        }
        _ if !pods.iter().any(|pod| pod.selected) => Some(format!(
            "no Pod in namespace {} matches the selector",
            service.key.namespace
        )),
        PodSource::Annotation(_) => Some(format!(
            "the selector is the annotation {}, which only Trimtab reads",
            names::SELECTOR
        )),
        PodSource::Spec(_) | PodSource::Broken(_) => None,
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Service:  {}", self.service)?;
        if self.published.is_empty() {
            writeln!(f, "Slices:   none, so nothing takes traffic")?;
        }
        for publisher in &self.published {
            writeln!(f, "Slices:   {publisher}")?;
        }
        if let Some(policy) = &self.policy {
            write!(f, "{policy}")?;
        }
        if self.policy.is_none() || self.selector.is_some() {
            writeln!(
                f,
                "Selector: {}",
                self.selector.as_deref().unwrap_or("none")
            )?;
        }
        self.hints
            .iter()
            .try_for_each(|line| writeln!(f, "Hints:    {line}"))?;
        self.notes
            .iter()
            .try_for_each(|line| writeln!(f, "Note:     {}", one_line(line)))?;
        verdict::write_table(f, &self.pods)
    }
}
