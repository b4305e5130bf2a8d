//! What has been learnt for one policy from outside the caches, and what it remembers from one decision to the next.

use std::net::IpAddr;

use foldhash::HashMap;
use tokio::time::Instant;
use trimtab_common::{Text, hosts::Host};

use crate::model::{
    Shared, Target,
    lease::Lease,
    policy::{BackendSource, Check, Policy},
};

/// Anything that is missing here is not known yet.
#[derive(Debug, Default)]
pub struct Observed {
    /// By name.
    pub leases: HashMap<Text, LeaseSight>,
    pub names: HashMap<Host, Resolution>,
    pub checks: HashMap<CheckKey, CheckResults>,
    pub timers: Timers,
}

#[derive(Debug, PartialEq)]
pub enum LeaseSight {
    /// Why it cannot be listed.
    Unreadable(String),
    Missing,
    Seen {
        lease: Lease,
        /// When we saw it change, by our own clock.
        since: Instant,
        /// An earlier process has watched this renewal run out.
        was_expired: bool,
    },
}

#[derive(Debug, Default, PartialEq)]
pub struct Resolution {
    /// From the last lookup that succeeded.
    pub addresses: Vec<IpAddr>,
    pub error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CheckKey {
    pub backend: Text,
    pub ip: IpAddr,
}

#[derive(Debug, Default, PartialEq)]
pub struct CheckResults {
    /// None until it has passed often enough, or has failed once.
    pub verdict: Option<Result<(), String>>,
    /// Results in a row that contradict the verdict.
    contrary: usize,
}

#[derive(Debug, Default)]
pub struct Timers {
    /// Since when each backend has had its `minReady` endpoints.
    pub fit_since: HashMap<Text, Instant>,
    /// For a backend and a ready Pod, when that has been so for `minReadySeconds`.
    pub available_at: HashMap<(Text, Shared<Target>), Instant>,
}

impl Observed {
    /// Goes on from the addresses and verdicts in the policy's status.
    pub fn restore(policy: &Policy) -> Self {
        let mut observed = Self::default();
        for backend in &policy.status.backends {
            for entry in &backend.hosts {
                let Ok(host) = entry.host.parse() else {
                    continue;
                };
                let resolution = observed.names.entry(host).or_default();
                let Some(ip) = entry.address.as_ref().and_then(|it| it.parse().ok()) else {
                    resolution.error.clone_from(&entry.message);
                    continue;
                };
                if !resolution.addresses.contains(&ip) {
                    resolution.addresses.push(ip);
                }
                let verdict = entry.ready.map(|ready| {
                    if ready {
                        Ok(())
                    } else {
                        Err(entry.message.clone().unwrap_or_default())
                    }
                });
                let key = CheckKey {
                    backend: backend.name.as_str().into(),
                    ip,
                };
                observed.checks.insert(
                    key,
                    CheckResults {
                        verdict,
                        contrary: 0,
                    },
                );
            }
        }
        observed
    }

    pub fn has_read(&self, lease: &Text) -> bool {
        !matches!(
            self.leases.get(lease),
            None | Some(LeaseSight::Unreadable(_))
        )
    }

    /// Takes in the state of the Lease `name`. Returns whether a decision could now differ, its expiry aside.
    pub fn see_lease(
        &mut self,
        policy: &Policy,
        name: &Text,
        new: Option<Lease>,
        now: Instant,
    ) -> bool {
        let old = self.leases.get(name);
        let matters = match (old, &new) {
            (Some(LeaseSight::Seen { lease, .. }), Some(new)) if lease == new => return false,
            (Some(sight @ LeaseSight::Seen { lease, .. }), Some(new)) => {
                lease.holder != new.holder
                    || lease.duration != new.duration
                    || sight.is_expired(now)
            }
            _ => true,
        };
        let is_first = !self.has_read(name);
        let sight = new.map_or(LeaseSight::Missing, |lease| LeaseSight::Seen {
            was_expired: is_first && is_reported_expired(policy, name, &lease),
            since: now,
            lease,
        });
        self.leases.insert(name.clone(), sight);
        matters
    }

    /// Takes in a lookup, and returns whether anything has changed. One that failed leaves the addresses as they were.
    pub fn see_addresses(&mut self, host: &Host, outcome: Result<Vec<IpAddr>, String>) -> bool {
        let old = self.names.get(host);
        let new = match outcome {
            Ok(addresses) => Resolution {
                addresses,
                error: None,
            },
            Err(error) => Resolution {
                addresses: old.map(|it| it.addresses.clone()).unwrap_or_default(),
                error: Some(error),
            },
        };
        let differs = old != Some(&new);
        self.names.insert(host.clone(), new);
        differs
    }
}

fn is_reported_expired(policy: &Policy, name: &Text, lease: &Lease) -> bool {
    let naming_it = policy.backends().iter().filter(
        |backend| matches!(&backend.source, BackendSource::Pods(rules) if rules.lease.as_ref() == Some(name)),
    );
    let mut reports = naming_it.filter_map(|backend| {
        policy
            .status
            .backends
            .iter()
            .find(|it| backend.name == &*it.name)
    });
    reports.any(|report| report.expired_lease == Some(lease.renewal()))
}

impl LeaseSight {
    pub fn expires_at(&self) -> Option<Instant> {
        match self {
            Self::Seen { lease, since, .. } => Some(*since + lease.duration?),
            Self::Unreadable(_) | Self::Missing => None,
        }
    }

    pub fn is_expired(&self, now: Instant) -> bool {
        matches!(
            self,
            Self::Seen {
                was_expired: true,
                ..
            }
        ) || self.expires_at().is_some_and(|time| now >= time)
    }
}

impl CheckResults {
    /// Takes in a result, and returns whether the verdict has changed. A failing address keeps its first cause.
    pub fn observe(&mut self, outcome: Result<(), String>, check: &Check) -> bool {
        let needed = match (&self.verdict, &outcome) {
            (Some(Ok(())), Ok(())) | (Some(Err(_)), Err(_)) => {
                self.contrary = 0;
                return false;
            }
            (_, Ok(())) => check.success_threshold,
            (Some(Ok(())), Err(_)) => check.failure_threshold,
            (None, Err(_)) => 1,
        };
        self.contrary += 1;
        if self.contrary < needed {
            return false;
        }
        *self = Self {
            verdict: Some(outcome),
            contrary: 0,
        };
        true
    }
}
