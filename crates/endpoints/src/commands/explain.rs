//! `explain`: what is published for a Service, and why each Pod is or is not behind it.

use std::fmt;

use foldhash::HashSet;
use serde::Serialize;
use trimtab_common::{Api, Key, Text, table::table, text::one_line};

use super::{
    lookup,
    policy_summary::PolicySummary,
    published,
    published::{Entry, Listed, Publisher},
    snapshot::Snapshot,
};
use crate::{
    model::{
        Cluster, Distribution, Manager, Pod, PodSource, Requirement, Selector, Service, TargetPort,
        names,
    },
    plan,
    plan::{
        Controller, Scope, Settings, members::Member, membership, needs::NeededKinds,
        outage::GuardSettings, policy::Decision, reason::Reason,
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

#[derive(Serialize)]
struct Verdict {
    name: Text,
    selected: bool,
    /// A slice lists it, ready or not.
    published: bool,
    /// A slice lists it as ready.
    ready: bool,
    addresses: Vec<Text>,
    reasons: Vec<String>,
}

pub async fn run(
    api: &Api,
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
    Ok(explain(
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
    ))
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

    let mut pods = Vec::new();
    let selector = cluster.selector_of(service).filter(|_| decision.is_none());
    if let Some(decision) = decision {
        pods = by_the_policy(decision, &Listed::of(cluster, service));
    } else if let Some(selector) = selector {
        let listed = Listed::of(cluster, service);
        for pod in cluster.pods_in(&service.key.namespace) {
            let mut verdict = by_the_rules(cluster, service, selector, pod);
            verdict.compare_with(&listed.for_pod(pod));
            if verdict.selected || verdict.published || is_near(selector, pod) {
                pods.push(verdict);
            }
        }
        pods.sort_by_key(|pod| (!pod.selected, !pod.published, pod.name.clone()));
    }
    let mut notes = Vec::from_iter(overview(cluster, service, &pods));
    notes.extend(others.into_iter().map(|notice| notice.message.clone()));
    if plans.iter().any(|plan| !plan.changes.is_empty()) {
        notes.push(
            "the cluster's objects differ from this: `trimtab-endpoints diff` shows how".into(),
        );
    }
    notes.dedup();
    Report {
        service: service.key.clone(),
        published: published::publishers(cluster, &service.key),
        selector: selector.map(ToString::to_string),
        policy: cluster.policy(&service.key).map(|it| PolicySummary::of(it)),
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

impl Verdict {
    /// Replaces what should be with what is, and says where the two differ.
    fn compare_with(&mut self, listed: &[Entry]) {
        let is_ready = listed.iter().any(|entry| entry.takes_traffic);
        if self.published && listed.is_empty() {
            self.reasons
                .push("it belongs in a slice, but none lists it".into());
        } else if self.ready && !is_ready {
            self.reasons
                .push("it should get traffic, but its slice says otherwise".into());
        } else if !self.published && !listed.is_empty() {
            self.reasons.push("a slice lists it all the same".into());
            self.addresses = listed
                .iter()
                .flat_map(|it| it.endpoint.addresses.clone())
                .collect();
        } else if !self.ready && is_ready {
            self.reasons
                .push("its slice gives it traffic all the same".into());
        }
        self.ready = is_ready;
        self.published = !listed.is_empty();
    }
}

fn missed_by<'a>(pod: &Pod, selector: &'a Selector) -> Vec<&'a Requirement> {
    let all = selector.requirements().iter();
    all.filter(|it| !it.matches(&pod.labels)).collect()
}

/// A verdict for each Pod that a backend selects. The active backend has the first word.
fn by_the_policy(decision: &Decision, listed: &Listed) -> Vec<Verdict> {
    let routing = decision.routing.as_ref();
    let is_active = |backend: &Text| routing.is_some_and(|it| it.backend == *backend);
    let mut backends: Vec<_> = decision.pods.iter().collect();
    backends.sort_by_key(|(name, _)| !is_active(name));
    let mut seen = HashSet::default();
    let mut verdicts = Vec::new();
    for (name, backend) in backends {
        for candidate in backend
            .candidates
            .iter()
            .filter(|it| seen.insert(&it.pod.key))
        {
            let pod = candidate.pod;
            let routed =
                routing.and_then(|routing| routing.pods.iter().find(|it| it.pod.key == pod.key));
            let ready = routed.is_some_and(|it| it.ready && !pod.terminating);
            let reason = match &candidate.exclusion {
                Some(why) if ready => format!("{why}, but failOpen keeps it"),
                Some(why) => why.to_string(),
                None if is_active(name) => format!("it is ready, and chosen in backend {name}"),
                None => format!("it is on standby: its backend {name} is not the active one"),
            };
            let mut verdict = Verdict {
                name: pod.key.name.clone(),
                selected: true,
                published: routed.is_some(),
                ready,
                addresses: pod.ips.iter().flatten().cloned().collect(),
                reasons: vec![reason],
            };
            verdict.compare_with(&listed.for_pod(pod));
            verdicts.push(verdict);
        }
    }
    verdicts.sort_by_key(|pod| (!pod.ready, pod.name.clone()));
    verdicts
}

/// What the slices should say of a Pod.
fn by_the_rules(cluster: &Cluster, service: &Service, selector: &Selector, pod: &Pod) -> Verdict {
    let missed = missed_by(pod, selector);
    let name = pod.key.name.clone();
    let selected = missed.is_empty();
    let mut verdict = Verdict {
        name,
        selected,
        published: false,
        ready: false,
        addresses: Vec::new(),
        reasons: Vec::new(),
    };
    if !selected {
        verdict.reasons.extend(missed.iter().map(|requirement| {
            match pod.labels.value_of(&requirement.key) {
                Some(value) => {
                    format!("its label {}={value} misses {requirement}", requirement.key)
                }
                None => format!(
                    "it has no label {}, and so misses {requirement}",
                    requirement.key
                ),
            }
        }));
        return verdict;
    }
    for &family in &service.families {
        match membership::endpoint(
            service,
            Member {
                pod,
                ready: cluster.is_ready(pod),
            },
            pod.node.as_ref().and_then(cluster.nodes()),
            family,
        ) {
            Ok(endpoint) => {
                verdict.published = true;
                verdict.ready = endpoint.is_ready();
                verdict.addresses.extend(endpoint.addresses);
            }
            Err(absence) => verdict.reasons.push(absence.to_string()),
        }
    }
    verdict.reasons.dedup();
    if verdict.published && (pod.terminating || !pod.ready) {
        let anyway = if service.publish_not_ready {
            ", but the Service sets publishNotReadyAddresses"
        } else if verdict.ready {
            ", but the Node outage guard keeps it"
        } else {
            ""
        };
        verdict.reasons.push(format!(
            "it is {}{anyway}",
            if pod.terminating {
                "terminating"
            } else {
                "not ready"
            }
        ));
    }
    let unresolved: Vec<_> = service
        .ports
        .iter()
        .filter(|port| membership::resolve(port, pod).is_none())
        .collect();
    for port in &unresolved {
        if let TargetPort::Name(name) = &port.target {
            verdict
                .reasons
                .push(format!("it has no {} port named {name}", port.protocol));
        }
    }
    verdict.ready &= unresolved.is_empty() || unresolved.len() < service.ports.len();
    verdict
}

/// Whether a Pod misses by one label. With a single requirement that would be every Pod, so there it must
/// at least have that label, or the wanted value under another key.
fn is_near(selector: &Selector, pod: &Pod) -> bool {
    let [missed] = missed_by(pod, selector)[..] else {
        return false;
    };
    let meets_a_positive_one = selector
        .requirements()
        .iter()
        .any(|it| it.matches(&pod.labels) && pod.labels.value_of(&it.key).is_some());
    let has_value = |values: &[Text]| pod.labels.iter().any(|(_, value)| values.contains(value));
    meets_a_positive_one
        || pod.labels.value_of(&missed.key).is_some()
        || missed.values().is_some_and(has_value)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NEAR_MISSES_SHOWN: usize = 20;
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
        if self.pods.is_empty() {
            return Ok(());
        }
        let shown = self
            .pods
            .iter()
            .filter(|pod| pod.selected || pod.published)
            .count()
            + NEAR_MISSES_SHOWN;
        let rows = self.pods.iter().take(shown).map(|pod| {
            let published = match (pod.published, pod.ready) {
                (true, true) => "yes",
                (true, false) => "no traffic",
                (false, _) => "no",
            };
            let addresses: Vec<_> = pod.addresses.iter().map(|address| &**address).collect();
            let why = if pod.reasons.is_empty() {
                "it is ready".into()
            } else {
                pod.reasons.join("; ")
            };
            [
                pod.name.to_string(),
                published.into(),
                addresses.join(","),
                why,
            ]
        });
        writeln!(
            f,
            "\n{}",
            table(["POD", "PUBLISHED", "ADDRESSES", "WHY"], rows)
        )?;
        match self.pods.len().saturating_sub(shown) {
            0 => Ok(()),
            more => writeln!(
                f,
                "and {more} more that miss by one label; -o json lists them"
            ),
        }
    }
}
