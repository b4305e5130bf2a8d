//! An EndpointPolicy, checked and turned into the types that its rules need.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use trimtab_common::{
    Key, Text, conditions, hosts::Host, names::is_object_name, text::one_line, watch::Source,
};

use super::{
    Selector,
    check::{Check, CheckPort},
    collections::POLICIES,
    policy_resource::{BackendSpec, EndpointPolicy, EndpointPolicySpec, ExternalSpec, PodsSpec},
    policy_status::EndpointPolicyStatus,
    ranges::{at_least, port, seconds},
};

/// The CRD has the same limit.
const MOST_HOSTS: usize = 32;
/// The spec is stored in an annotation, and an object's annotations have at most 256 KiB in all.
const LARGEST_SPEC: usize = 128 << 10;

/// A policy's condition: its Service gets traffic as its present spec says.
pub const READY: &str = "Ready";
/// A policy's condition: it has been in force. Its Service then never falls back on what it had before.
pub const ACTIVATED: &str = "Activated";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    /// Its Service's too.
    pub key: Key,
    pub uid: Text,
    pub revision: String,
    pub generation: Option<i64>,
    /// In Unix seconds.
    pub created: Option<i64>,
    pub rules: Validity,
    pub status: EndpointPolicyStatus,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Validity {
    Valid(Arc<Rules>),
    /// The field at fault, and why.
    Invalid(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules {
    /// The spec as JSON, with its defaults. It tells these rules from any others.
    pub text: Text,
    /// Never empty.
    pub backends: Vec<Backend>,
    pub failback: Duration,
    pub fail_open: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Backend {
    pub name: Text,
    pub min_ready: usize,
    pub source: BackendSource,
}

#[derive(Clone, Debug, PartialEq)]
pub enum BackendSource {
    Pods(PodRules),
    External(ExternalRules),
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodRules {
    pub selector: Selector,
    pub lease: Option<Text>,
    pub max_active: Option<usize>,
    pub ready_containers: Vec<Text>,
    pub min_ready_time: Duration,
    pub check: Option<Check>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ExternalRules {
    pub hosts: Vec<Host>,
    /// By the name of the Service's port.
    pub ports: Vec<(Text, i32)>,
    pub check: Option<Check>,
}

impl Default for Validity {
    fn default() -> Self {
        Self::Invalid("spec.backends is empty".into())
    }
}

impl Policy {
    /// The namespace "" stands for all.
    pub fn source(namespace: &str) -> Source<Self> {
        Source::json(POLICIES.within(namespace), Self::from_resource).optional()
    }

    pub fn from_resource(resource: EndpointPolicy) -> Self {
        let rules = match Rules::from_spec(&resource.spec) {
            Ok(rules) => Validity::Valid(Arc::new(rules)),
            Err(error) => Validity::Invalid(one_line(&format!("{error:#}"))),
        };
        Self {
            key: Key::of(&resource),
            uid: resource.metadata.uid.unwrap_or_default().into(),
            revision: resource.metadata.resource_version.unwrap_or_default(),
            generation: resource.metadata.generation,
            created: resource
                .metadata
                .creation_timestamp
                .map(|it| it.0.as_second()),
            rules,
            status: resource.status.unwrap_or_default(),
        }
    }

    /// Whether the two are the same policy with the same spec.
    pub fn has_spec_of(&self, other: &Self) -> bool {
        self.uid == other.uid && self.generation == other.generation
    }

    pub fn valid_rules(&self) -> Option<&Arc<Rules>> {
        match &self.rules {
            Validity::Valid(rules) => Some(rules),
            Validity::Invalid(_) => None,
        }
    }

    /// Whether it has ever been in force.
    pub fn is_activated(&self) -> bool {
        self.status.active_backend.is_some()
            || conditions::holds(&self.status.conditions, ACTIVATED) == Some(true)
    }
}

impl Rules {
    /// Reads what [`Self::text`] holds.
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        Self::from_spec(&serde_json::from_str(text)?)
    }

    pub fn backend(&self, name: &Text) -> Option<&Backend> {
        self.backends.iter().find(|it| it.name == *name)
    }

    pub fn pod_rules(&self) -> impl Iterator<Item = &PodRules> {
        self.backends
            .iter()
            .filter_map(|backend| match &backend.source {
                BackendSource::Pods(rules) => Some(rules),
                BackendSource::External(_) => None,
            })
    }

    pub fn leases(&self) -> impl Iterator<Item = &Text> {
        self.pod_rules().filter_map(|rules| rules.lease.as_ref())
    }

    pub fn hosts(&self) -> impl Iterator<Item = &Host> {
        self.backends
            .iter()
            .flat_map(|backend| match &backend.source {
                BackendSource::Pods(_) => &[][..],
                BackendSource::External(rules) => &rules.hosts,
            })
    }

    /// The CRD refuses most of this too, but may have been edited, or be older than this program.
    fn from_spec(spec: &EndpointPolicySpec) -> anyhow::Result<Self> {
        ensure!(!spec.backends.is_empty(), "spec.backends is empty");
        let mut backends: Vec<Backend> = Vec::with_capacity(spec.backends.len());
        for backend in &spec.backends {
            let name = &backend.name;
            ensure!(
                backends.iter().all(|it| it.name != name.as_str()),
                "two backends are called {name:?}"
            );
            backends.push(Backend::from_spec(backend).with_context(|| format!("backend {name}"))?);
        }
        let externals = spec.backends.iter().filter_map(|it| it.external.as_ref());
        let hosts: usize = externals.map(|it| it.hosts.len()).sum();
        ensure!(
            hosts <= MOST_HOSTS,
            "there are {hosts} hosts, and a policy has at most {MOST_HOSTS}"
        );
        let text = serde_json::to_string(spec)?;
        ensure!(
            text.len() <= LARGEST_SPEC,
            "the spec is larger than 128 KiB"
        );
        Ok(Self {
            text: text.into(),
            backends,
            failback: seconds("failbackSeconds", spec.failback_seconds, 0)?,
            fail_open: spec.fail_open,
        })
    }
}

impl Backend {
    /// The most Pods that take traffic at once.
    pub fn limit(&self) -> Option<usize> {
        match &self.source {
            BackendSource::Pods(rules) => rules.limit(),
            BackendSource::External(_) => None,
        }
    }

    pub fn checks_pods(&self) -> bool {
        matches!(&self.source, BackendSource::Pods(rules) if rules.check.is_some())
    }

    fn from_spec(spec: &BackendSpec) -> anyhow::Result<Self> {
        let source = match (&spec.pods, &spec.external) {
            (Some(pods), None) => BackendSource::Pods(PodRules::from_spec(pods)?),
            (None, Some(external)) => BackendSource::External(ExternalRules::from_spec(external)?),
            _ => bail!("it needs either pods or external"),
        };
        Ok(Self {
            name: spec.name.as_str().into(),
            min_ready: at_least("minReady", spec.min_ready, 1)?,
            source,
        })
    }
}

impl PodRules {
    fn from_spec(spec: &PodsSpec) -> anyhow::Result<Self> {
        if let Some(lease) = &spec.leader_lease {
            ensure!(
                is_object_name(lease),
                "leaderLease: {lease:?} cannot be the name of a Lease"
            );
        }
        Ok(Self {
            selector: Selector::from_spec(&spec.selector).context("selector")?,
            lease: spec.leader_lease.as_deref().map(Text::from),
            max_active: spec
                .max_active
                .map(|most| at_least("maxActive", most, 1))
                .transpose()?,
            ready_containers: spec
                .ready_containers
                .iter()
                .map(|name| name.as_str().into())
                .collect(),
            min_ready_time: seconds("minReadySeconds", spec.min_ready_seconds, 0)?,
            check: Check::if_any(spec.check.as_ref())?,
        })
    }

    /// The most Pods that take traffic at once.
    pub fn limit(&self) -> Option<usize> {
        if self.lease.is_some() {
            Some(1)
        } else {
            self.max_active
        }
    }
}

impl ExternalRules {
    fn from_spec(spec: &ExternalSpec) -> anyhow::Result<Self> {
        let mut hosts = Vec::with_capacity(spec.hosts.len());
        for text in &spec.hosts {
            let host = text
                .parse()
                .map_err(|why| anyhow!("host {text:?}: {why}"))?;
            if !hosts.contains(&host) {
                hosts.push(host);
            }
        }
        let ports = spec
            .ports
            .iter()
            .map(|it| Ok((it.name.as_str().into(), port(it.port)?.into())));
        let check = Check::if_any(spec.check.as_ref())?;
        if let Some(CheckPort::Name(name)) = check.as_ref().map(|it| &it.port) {
            bail!("check: the port is called {name}, and an outside host has no named ports");
        }
        Ok(Self {
            hosts,
            ports: ports.collect::<anyhow::Result<_>>()?,
            check,
        })
    }
}
