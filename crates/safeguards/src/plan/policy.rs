//! A RolloutPolicy once it has been checked, and what it selects.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use trimtab_cluster_api::values::Map;
use trimtab_common::names::is_label_value;

use super::{checks::Check, freezes::Freeze, subject::Kind, windows::Window};
use crate::model::policy::{AGE_TOO_SHORT, ONE_SELECTOR, PolicySpec, RolloutPolicy};

pub const DEFAULT_PROGRESS_DEADLINE: Duration = Duration::from_hours(1);

pub struct Policy {
    pub stored: RolloutPolicy,
    /// None if a selector is invalid.
    selection: Option<Selection>,
    pub rules: Result<Rules, String>,
}

struct Selection {
    subjects: Selector,
    namespaces: Selector,
}

pub struct Rules {
    pub windows: Vec<Window>,
    pub freezes: Vec<Freeze>,
    pub checks: Vec<Check>,
    pub pace: Pace,
    pub soak: Duration,
    pub max_machine_age: Option<Duration>,
    /// Why `maxMachineAge` is not followed. The other rules stay in force.
    pub refused_age: Option<String>,
    pub progress_deadline: Duration,
}

/// How a policy gives out turns.
#[derive(Clone, Copy, Default)]
pub struct Pace {
    /// How many may have their turn at once.
    pub places: Option<usize>,
    /// No turn begins while one with a lower `rollout-order` has yet to end.
    pub has_stages: bool,
}

impl Policy {
    pub fn new(mut stored: RolloutPolicy) -> Self {
        stored.metadata.managed_fields = None;
        let selection = Selection::parse(&stored.spec);
        Self {
            rules: selection
                .as_ref()
                .map_err(String::clone)
                .and_then(|_| Rules::parse(&stored.spec)),
            selection: selection.ok(),
            stored,
        }
    }

    pub fn name(&self) -> &str {
        self.stored.metadata.name.as_deref().unwrap_or_default()
    }

    /// The kind of its subjects.
    pub fn kind(&self) -> Kind {
        match self.stored.spec.cluster_selector {
            Some(_) => Kind::Cluster,
            None => Kind::Deployment,
        }
    }

    /// Whether it selects an object of this kind with these labels, in a namespace with those.
    pub fn selects(&self, kind: Kind, labels: &Map, namespace: Option<&Map>) -> bool {
        self.selection.as_ref().is_some_and(|it| {
            self.kind() == kind
                && it.subjects.matches(labels)
                && (it.namespaces.selects_all()
                    || namespace.is_some_and(|labels| it.namespaces.matches(labels)))
        })
    }

    /// Such a policy selects nothing new, and keeps holding what it held.
    pub fn has_invalid_selector(&self) -> bool {
        self.selection.is_none()
    }
}

impl Selection {
    fn parse(spec: &PolicySpec) -> Result<Self, String> {
        let parse = |field: &str, selector: Option<&LabelSelector>| {
            parse_selector(selector.cloned().unwrap_or_default())
                .map_err(|why| format!("spec.{field}: {why}"))
        };
        Ok(Self {
            subjects: match (&spec.selector, &spec.cluster_selector) {
                (Some(selector), None) => parse("selector", Some(selector))?,
                (None, Some(selector)) => parse("clusterSelector", Some(selector))?,
                _ => return Err(ONE_SELECTOR.into()),
            },
            namespaces: parse("namespaceSelector", spec.namespace_selector.as_ref())?,
        })
    }
}

/// The CRD refuses the same, but a policy may have been stored before it did.
fn parse_selector(selector: LabelSelector) -> Result<Selector, String> {
    let labels = selector.match_labels.iter().flatten();
    let expressions = selector.match_expressions.iter().flatten();
    let keys = labels.clone().map(|(key, _)| key);
    let is_key = |key: &str| {
        let (prefix, name) = key.rsplit_once('/').unwrap_or(("a", key));
        trimtab_common::names::is_object_name(prefix) && !name.is_empty() && is_label_value(name)
    };
    if let Some(key) = keys
        .chain(expressions.clone().map(|it| &it.key))
        .find(|key| !is_key(key))
    {
        return Err(format!("{key:?} is not a label's name"));
    }
    if let Some(value) = labels
        .map(|(_, value)| value)
        .chain(expressions.flat_map(|it| it.values.iter().flatten()))
        .find(|value| !is_label_value(value))
    {
        return Err(format!("{value:?} is not a label's value"));
    }
    Selector::try_from(selector).map_err(|error| error.to_string())
}

fn parse_each<S, T>(
    field: &str,
    specs: &[S],
    parse: impl Fn(&S) -> Result<T, String>,
) -> Result<Vec<T>, String> {
    let parse =
        |(position, spec)| parse(spec).map_err(|why| format!("spec.{field}[{position}].{why}"));
    specs.iter().enumerate().map(parse).collect()
}

/// The least `maxMachineAge` among `policies`, and the name of the one that has it.
pub fn max_machine_age<'a>(policies: &[&'a Policy]) -> Option<(Duration, &'a str)> {
    let limit = |it: &&'a Policy| Some((it.rules.as_ref().ok()?.max_machine_age?, it.name()));
    policies.iter().filter_map(limit).min()
}

impl Rules {
    fn parse(spec: &PolicySpec) -> Result<Self, String> {
        let duration = |field: &str, text: Option<&String>| {
            text.map(|text| {
                trimtab_common::cli::duration(text)
                    .map_err(|why| format!("spec.{field} is {text:?}: {why}"))
            })
            .transpose()
        };
        let soak = duration("soak", spec.soak.as_ref())?.unwrap_or_default();
        let age = duration("maxMachineAge", spec.max_machine_age.as_ref())?;
        let max_machine_age = age.filter(|age| *age >= Duration::from_hours(1));
        let refused_age = match &spec.max_machine_age {
            Some(text) if max_machine_age.is_none() => {
                Some(format!("spec.maxMachineAge is {text:?}: {AGE_TOO_SHORT}"))
            }
            _ => None,
        };
        let progress_deadline = duration("progressDeadline", spec.progress_deadline.as_ref())?
            .unwrap_or(DEFAULT_PROGRESS_DEADLINE);
        if progress_deadline.is_zero() {
            return Err("spec.progressDeadline is zero, so every rollout would stall".into());
        }
        let places = match spec.max_concurrent.map(usize::try_from) {
            Some(Ok(0) | Err(_)) => return Err("spec.maxConcurrent is below 1".into()),
            Some(Ok(places)) => Some(places),
            None if soak.is_zero() => None,
            // With no limit all would start together, and nobody would wait for a soak.
            None => Some(1),
        };
        Ok(Self {
            windows: parse_each("windows", &spec.windows, Window::parse)?,
            freezes: parse_each("freezes", &spec.freezes, Freeze::parse)?,
            checks: parse_each("checks", &spec.checks, Check::parse)?,
            pace: Pace {
                places,
                has_stages: spec.cluster_selector.is_some(),
            },
            soak,
            max_machine_age,
            refused_age,
            progress_deadline,
        })
    }
}
