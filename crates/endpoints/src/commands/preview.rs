//! `explain -f`: what a policy would publish, before it is applied. It writes nothing, and sends no check.

use std::{collections::BTreeSet, fmt, path::Path};

use anyhow::Context;
use serde::Serialize;
use trimtab_common::{Api, Key, cli::SharedArgs, command::Leaders, hosts::Host, text::one_line};

use super::{
    drafts::Drafts,
    lookup, policies,
    policy_summary::PolicySummary,
    snapshot::Snapshot,
    verdict::{self, Verdict},
};
use crate::{
    NAME,
    model::{
        Cluster, Family, PodSource, Service,
        collections::{POLICIES, SERVICES},
        policy::Rules,
        policy_status::EndpointPolicyStatus,
    },
    plan::{
        Controller,
        needs::NeededKinds,
        outage::GuardSettings,
        policy::{
            self, AllowedRanges, LastResort, Now, Versions, View,
            checks::CheckResults,
            observed::{LookupFailure, Observed},
            published::Published,
            status::Readiness,
        },
    },
};

#[derive(Serialize)]
pub struct Previews(Vec<Preview>);

#[derive(Serialize)]
struct Preview {
    #[serde(flatten)]
    service: Key,
    policy: PolicySummary,
    pods: Vec<Verdict>,
    notes: Vec<String>,
}

impl Previews {
    pub fn are_ready(&self) -> bool {
        self.0.iter().all(|it| it.policy.is_ready())
    }
}

/// With no `allowed` ranges, the leader's count.
pub async fn run(
    api: &Api,
    shared: &SharedArgs,
    file: &Path,
    namespace: Option<&str>,
    guard: Option<GuardSettings>,
    mut allowed: AllowedRanges,
) -> anyhow::Result<Previews> {
    let drafts = Drafts::read(api, file, namespace).await;
    let drafts = drafts.with_context(|| format!("cannot use {}", file.display()))?;
    let all_rules = || {
        drafts
            .policies
            .iter()
            .filter_map(|it| Some((&it.key, it.valid_rules()?)))
    };
    if allowed.0.is_empty() && all_rules().any(|(_, it)| it.hosts().next().is_some()) {
        let leaders = Leaders::read(api, NAME, shared.leader_elect_namespace.as_deref()).await;
        let leaders =
            leaders.context("cannot learn the controller's ranges, so give --external-cidr")?;
        allowed.0.extend(
            leaders
                .values_of("--external-cidr")
                .filter_map(|it| it.parse::<ipnet::IpNet>().ok()),
        );
    }
    let namespaces: BTreeSet<_> = all_rules().map(|(key, _)| &*key.namespace).collect();
    for namespace in &namespaces {
        lookup::check_namespace(api, namespace).await?;
    }
    let needs = NeededKinds(&Controller::ALL);
    let Snapshot { cluster, .. } =
        Snapshot::take(api, &Vec::from_iter(namespaces), &needs, guard, |_| {}).await?;
    let served = api.discover(&POLICIES.resource().api_version).await?;
    if !served.is_some_and(|it| it.resources.iter().any(|it| it.kind == "EndpointPolicy")) {
        eprintln!("warning: the cluster does not have the CRD of EndpointPolicy yet");
    }
    let mut previews = Vec::new();
    for (key, rules) in all_rules() {
        let drafted = drafts.services.iter().rfind(|it| it.key == *key);
        let preview = match service_after_apply(api, &cluster, key, drafted).await {
            Some(service) => preview(api, &cluster, service, rules, &allowed).await?,
            None => Preview::of_obstacle(key, &Readiness::ServiceNotFound),
        };
        previews.push(preview);
    }
    Ok(Previews(previews))
}

async fn service_after_apply(
    api: &Api,
    cluster: &Cluster,
    key: &Key,
    drafted: Option<&Service>,
) -> Option<Service> {
    let live = cluster.service(key).map(|it| &**it);
    let mut service = drafted.or(live)?.clone();
    if let Some(live) = live {
        service.uid = live.uid.clone();
        service.takes_over |= live.takes_over;
        if service.families.is_empty() {
            service.families.clone_from(&live.families);
        }
    } else if service.families.is_empty() {
        // The cluster's first family is that of the API servers' Service.
        let own = api
            .get_protobuf(&SERVICES.within("default"), "kubernetes", Service::decode)
            .await;
        service.families = vec![
            own.ok()
                .flatten()
                .map_or(Family::V4, |it| it.primary_family()),
        ];
    }
    Some(service)
}

async fn preview(
    api: &Api,
    cluster: &Cluster,
    mut service: Service,
    rules: &Rules,
    allowed: &AllowedRanges,
) -> anyhow::Result<Preview> {
    let mut notes = Vec::new();
    if matches!(service.source, PodSource::Spec(_)) {
        service.source = PodSource::None;
        notes.push(
            "the Service has spec.selector, so this holds only once it is adopted".to_owned(),
        );
    }
    let key = &service.key;
    if let Some(obstacle) = policy::obstacle_in(&service) {
        return Ok(Preview::of_obstacle(key, &obstacle));
    }
    let mut observed = Observed::default();
    policies::read_leases(api, &key.namespace, rules, &mut observed).await?;
    look_up_names(rules, &mut observed).await;
    let published = Published::of(cluster, &service);
    let in_force = Versions::of(cluster, &service).in_force;
    let evaluate = |observed: &Observed| {
        let view = View {
            cluster,
            service: &service.under_policy(),
            publishes_unready: service.publish_not_ready,
            published: &published,
            observed,
            now: Now::read(),
            is_trial: true,
            last_good: in_force.as_deref(),
            last_resort: LastResort::None,
        };
        policy::evaluate(view, rules, &EndpointPolicyStatus::default(), allowed)
    };
    for job in evaluate(&observed).checks {
        observed
            .checks
            .insert(job.key, CheckResults::assumed(Some(true), ""));
    }
    if !observed.checks.is_empty() {
        notes.push("no check was sent: this takes each to pass".into());
    }
    if !observed.names.is_empty() {
        notes.push("the names were resolved here, and the controller may get other answers".into());
    }
    let evaluation = evaluate(&observed);
    let routing = evaluation.routing.as_ref();
    if !evaluation.readiness.holds() && routing.is_some_and(|it| it.count_ready() > 0) {
        notes.push("what follows is only what it would choose if it were in force".into());
    }
    let active = routing.map(|it| it.backend.to_string());
    Ok(Preview {
        service: key.clone(),
        pods: verdict::by_the_policy(routing, &evaluation.pods, None),
        policy: PolicySummary::foreseen(key, &evaluation.readiness, active, evaluation.backends),
        notes,
    })
}

async fn look_up_names(rules: &Rules, observed: &mut Observed) {
    let names = rules.hosts().filter(|it| matches!(it, Host::Name(_)));
    let lookups = names.map(async |host| (host, host.resolve().await));
    for (host, outcome) in futures::future::join_all(lookups).await {
        match outcome {
            Ok(addresses) => observed.set_addresses(host, &Vec::from_iter(addresses)),
            Err(error) => {
                for family in [Family::V4, Family::V6] {
                    let failure = LookupFailure {
                        message: error.to_string(),
                        has_no_record: false,
                    };
                    observed.see_addresses(host, family, Err(failure));
                }
            }
        }
    }
}

impl Preview {
    fn of_obstacle(service: &Key, obstacle: &Readiness) -> Self {
        Self {
            service: service.clone(),
            policy: PolicySummary::foreseen(service, obstacle, None, Vec::new()),
            pods: Vec::new(),
            notes: Vec::new(),
        }
    }
}

impl fmt::Display for Previews {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for preview in &self.0 {
            writeln!(f, "Service:  {}", preview.service)?;
            write!(f, "{}", preview.policy)?;
            for note in &preview.notes {
                writeln!(f, "Note:     {}", one_line(note))?;
            }
            verdict::write_table(f, &preview.pods)?;
            writeln!(f)?;
        }
        Ok(())
    }
}
