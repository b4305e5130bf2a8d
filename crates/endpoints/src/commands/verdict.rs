//! Why each Pod is or is not behind a Service.

use std::fmt;

use foldhash::HashSet;
use serde::Serialize;
use trimtab_common::{Text, table::table};

use super::published::{Entry, Listed};
use crate::{
    model::{Cluster, Pod, Requirement, Selector, Service, TargetPort, routing::Routing},
    plan::{
        members::{Member, Members},
        membership,
        policy::pods::PodBackend,
    },
};

const NEAR_MISSES_SHOWN: usize = 20;

#[derive(Serialize)]
pub struct Verdict {
    name: Text,
    pub selected: bool,
    /// A slice lists it, ready or not.
    published: bool,
    /// A slice lists it as ready.
    ready: bool,
    addresses: Vec<Text>,
    reasons: Vec<String>,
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

/// A verdict for each Pod that a backend selects. The active backend has the first word. With `listed`, it says what is
/// and not only what should be.
pub fn by_the_policy(
    routing: Option<&Routing>,
    backends: &[(Text, PodBackend)],
    listed: Option<&Listed>,
) -> Vec<Verdict> {
    let is_active = |backend: &Text| routing.is_some_and(|it| it.backend == *backend);
    let mut backends: Vec<_> = backends.iter().collect();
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
            if let Some(listed) = listed {
                verdict.compare_with(&listed.for_pod(pod));
            }
            verdicts.push(verdict);
        }
    }
    verdicts.sort_by_key(|pod| (!pod.ready, pod.name.clone()));
    verdicts
}

/// A verdict for each Pod that `selector` matches or nearly matches, or that is listed.
pub fn by_the_selector(
    cluster: &Cluster,
    service: &Service,
    selector: &Selector,
    listed: &Listed,
) -> Vec<Verdict> {
    let members = Members::selected(cluster, service, selector).pods;
    let ready: HashSet<_> = members
        .iter()
        .filter(|it| it.ready)
        .map(|it| &it.pod.key)
        .collect();
    let mut verdicts = Vec::new();
    for pod in cluster.pods_in(&service.key.namespace) {
        let ready = ready.contains(&pod.key);
        let mut verdict = by_the_rules(cluster, service, selector, Member { pod, ready });
        verdict.compare_with(&listed.for_pod(pod));
        if verdict.selected || verdict.published || is_near(selector, pod) {
            verdicts.push(verdict);
        }
    }
    verdicts.sort_by_key(|pod| (!pod.selected, !pod.published, pod.name.clone()));
    verdicts
}

/// What the slices should say of a Pod.
fn by_the_rules(
    cluster: &Cluster,
    service: &Service,
    selector: &Selector,
    member: Member,
) -> Verdict {
    let pod = member.pod;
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
            member,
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
    if verdict.published && pod.ready && cluster.is_on_silent_node(pod) {
        let anyway = if member.ready {
            ", but the Service needs it"
        } else {
            ""
        };
        verdict
            .reasons
            .push(format!("its Node does not answer the Node check{anyway}"));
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

pub fn write_table(f: &mut fmt::Formatter<'_>, pods: &[Verdict]) -> fmt::Result {
    if pods.is_empty() {
        return Ok(());
    }
    let shown = pods
        .iter()
        .filter(|pod| pod.selected || pod.published)
        .count()
        + NEAR_MISSES_SHOWN;
    let rows = pods.iter().take(shown).map(|pod| {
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
    match pods.len().saturating_sub(shown) {
        0 => Ok(()),
        more => writeln!(
            f,
            "and {more} more that miss by one label; -o json lists them"
        ),
    }
}
