//! A RolloutPolicy once it has been checked, and which deployments it selects.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};

use super::windows::Window;
use crate::model::{
    MachineDeployment, Map,
    policy::{AGE_TOO_SHORT, Approval, PolicySpec, RolloutPolicy},
};

pub struct Policy {
    pub stored: RolloutPolicy,
    /// None if a selector is invalid.
    selection: Option<Selection>,
    pub rules: Result<Rules, String>,
}

struct Selection {
    deployments: Selector,
    namespaces: Selector,
}

pub struct Rules {
    pub needs_approval: bool,
    pub windows: Vec<Window>,
    /// How many may have their turn at once.
    pub places: Option<usize>,
    pub soak: Duration,
    pub max_machine_age: Option<Duration>,
    /// Why `maxMachineAge` is not followed. The other rules stay in force.
    pub refused_age: Option<String>,
}

/// A policy that applies to a deployment. One without rules allows nothing, and says why.
#[derive(Clone, Copy)]
pub struct Binding<'a> {
    pub name: &'a str,
    pub rules: Result<&'a Rules, &'a str>,
}

pub const NAMESPACE_UNKNOWN: &str = "the labels of a deployment's namespace cannot be read";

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

    pub fn needs_namespaces(&self) -> bool {
        self.selection
            .as_ref()
            .is_some_and(|it| !it.namespaces.selects_all())
    }

    /// None if that cannot be told. `namespace` has the labels of the deployment's, where they are known.
    pub fn selects(&self, deployment: &MachineDeployment, namespace: Option<&Map>) -> Option<bool> {
        let selection = self.selection.as_ref()?;
        let matches = selection.deployments.matches(deployment.labels());
        if matches && self.needs_namespaces() {
            Some(selection.namespaces.matches(namespace?))
        } else {
            Some(matches)
        }
    }
}

/// By name. A policy that cannot tell whom it selects keeps holding those that it held.
pub fn bindings<'a>(
    policies: impl Iterator<Item = &'a Policy>,
    deployment: &MachineDeployment,
    namespace: Option<&Map>,
) -> Vec<Binding<'a>> {
    let bind = |policy: &'a Policy| {
        let name = policy.name();
        let rules = policy.rules.as_ref().map_err(String::as_str);
        match policy.selects(deployment, namespace) {
            Some(true) => Some(Binding { name, rules }),
            None if deployment.policies().any(|it| it == name) => Some(Binding {
                name,
                rules: rules.and(Err(NAMESPACE_UNKNOWN)),
            }),
            _ => None,
        }
    };
    let mut bindings: Vec<_> = policies.filter_map(bind).collect();
    bindings.sort_by_key(|it| it.name);
    bindings
}

impl Selection {
    fn parse(spec: &PolicySpec) -> Result<Self, String> {
        let parse = |field: &str, selector: Option<&LabelSelector>| {
            Selector::try_from(selector.cloned().unwrap_or_default())
                .map_err(|error| format!("spec.{field}: {error}"))
        };
        Ok(Self {
            deployments: parse("selector", Some(&spec.selector))?,
            namespaces: parse("namespaceSelector", spec.namespace_selector.as_ref())?,
        })
    }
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
        let places = match spec.max_concurrent.map(usize::try_from) {
            Some(Ok(0) | Err(_)) => return Err("spec.maxConcurrent is below 1".into()),
            Some(Ok(places)) => Some(places),
            None if soak.is_zero() => None,
            // With no limit all would start together, and nobody would wait for a soak.
            None => Some(1),
        };
        let windows = spec.windows.iter().enumerate().map(|(position, window)| {
            Window::parse(window).map_err(|why| format!("spec.windows[{position}].{why}"))
        });
        Ok(Self {
            needs_approval: spec.approval == Approval::Manual,
            windows: windows.collect::<Result<_, _>>()?,
            places,
            soak,
            max_machine_age,
            refused_age,
        })
    }
}
