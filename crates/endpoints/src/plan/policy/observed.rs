//! What has been learnt for one version of a policy from outside the caches, and what it remembers from one decision to the next.

use std::net::IpAddr;

use foldhash::{HashMap, HashSet};
use tokio::time::Instant;
use trimtab_common::{Text, hosts::Host, probe::Failure};

use super::{
    checks::{CheckJob, CheckKey, CheckResults, Subject},
    published::Published,
};
use crate::model::{
    Family, Shared, Target,
    lease::Lease,
    policy::{BackendSource, ExternalRules, Rules},
    policy_status::{BackendStatus, EndpointPolicyStatus},
};

/// Anything that is missing here is not known yet.
#[derive(Debug, Default)]
pub struct Observed {
    /// By name.
    pub leases: HashMap<Text, LeaseSight>,
    /// Why each cannot be listed or watched now.
    pub unreadable_leases: HashMap<Text, String>,
    /// The renewals that an earlier process has seen run out.
    expired_renewals: Vec<String>,
    pub names: HashMap<(Host, Family), Resolution>,
    pub checks: HashMap<CheckKey, CheckResults>,
    /// The addresses that have found no place among the controller's checks.
    pub unchecked: HashSet<CheckKey>,
    pub timers: Timers,
}

#[derive(Clone, Debug, PartialEq)]
pub enum LeaseSight {
    Missing,
    Seen(SeenLease),
}

#[derive(Clone, Debug, PartialEq)]
pub struct SeenLease {
    pub lease: Lease,
    /// When we met it or saw it change, by our own clock.
    pub since: Instant,
    /// None once we have seen it change.
    pub first_sight: Option<FirstSight>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FirstSight {
    LooksHeld,
    /// By its holder's clock and ours.
    LooksExpired,
    /// An earlier process has watched this renewal run out.
    ReportedExpired,
}

/// One family's addresses of a name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Resolution {
    /// From the last lookup that succeeded.
    pub addresses: Vec<IpAddr>,
    pub error: Option<String>,
}

#[derive(Debug)]
pub struct LookupFailure {
    pub message: String,
    /// The server has said that the name exists, and has no address of this family.
    pub has_no_record: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Timers {
    /// Since when each backend has had its `minReady` endpoints.
    pub fit_since: HashMap<Text, Instant>,
    /// For a backend and a ready Pod, when that has been so for `minReadySeconds`.
    pub available_at: HashMap<(Text, Shared<Target>), Instant>,
    /// By backend.
    pub holders: HashMap<Text, Holder>,
    /// The Leases whose next renewal would change the decision.
    pub awaited_renewals: HashSet<Text>,
    /// The checks whose next result would change it, and which should not wait for their period.
    pub awaited_checks: HashSet<CheckKey>,
    /// The Pods that are known to pass at the same time as the active one.
    pub rivals: HashSet<CheckKey>,
}

/// What goes by the name of a Lease's holder.
#[derive(Clone, Debug)]
pub struct Holder {
    pub identity: String,
    pub process: Option<Process>,
    /// When we first saw that process.
    pub since: Instant,
    /// When we last saw one of this name end.
    pub predecessor_ended: Option<Instant>,
    /// The name has stood for another Pod too, so only a renewal that we watch can be this one's.
    pub has_had_other_pod: bool,
}

#[derive(Clone, Debug)]
pub struct Process {
    pub pod: Shared<Target>,
    /// In Unix seconds. None while no container runs.
    pub started: Option<i64>,
}

impl Process {
    pub fn has_become(&self, next: &Self) -> bool {
        self.pod == next.pod && (self.started.is_none() || self.started == next.started)
    }
}

impl Observed {
    /// For rules that are in force: goes on from their status, or from the slices where a deletion has taken that.
    pub fn restore(rules: &Rules, status: &[BackendStatus], published: &Published) -> Self {
        let mut observed = Self::default();
        if let Some((_, external)) = published_hosts(rules, published) {
            observed.assume_addresses(external, published);
        }
        for entry in status.iter().flat_map(|it| &it.hosts) {
            if let Ok(host) = entry.host.parse() {
                observed.set_addresses(&host, &[]);
            }
        }
        status.iter().for_each(|it| observed.restore_backend(it));
        observed.assume_pods_pass(rules, published);
        observed
    }

    fn restore_backend(&mut self, backend: &BackendStatus) {
        self.expired_renewals.extend(backend.expired_lease.clone());
        for entry in &backend.hosts {
            let resolutions = self.names.iter_mut();
            let mut own = resolutions.filter(|((host, _), _)| host.to_string() == entry.host);
            let Some(ip) = entry.address.as_ref().and_then(|it| it.parse().ok()) else {
                own.for_each(|(_, it)| it.error.clone_from(&entry.message));
                continue;
            };
            if let Some((_, it)) = own.find(|((_, family), _)| *family == Family::of(ip))
                && !it.addresses.contains(&ip)
            {
                it.addresses.push(ip);
            }
            let failure = entry.message.as_deref().unwrap_or_default();
            let key = CheckKey::host(&backend.name.as_str().into(), ip);
            self.checks
                .insert(key, CheckResults::assumed(entry.ready, failure));
        }
    }

    /// For an `edit` of these rules. Its checks may differ, so they have to pass by themselves.
    pub fn for_edit(&self, edit: &Rules) -> Self {
        let mut leases = self.leases.clone();
        leases.retain(|name, _| edit.leases().any(|it| it == name));
        let mut names = self.names.clone();
        names.retain(|(host, _), _| edit.hosts().any(|it| it == host));
        Self {
            leases,
            names,
            timers: self.timers.clone(),
            ..Self::default()
        }
    }

    /// Another replica has published other endpoints, and may know better. Our own lookups and checks go on from there.
    pub fn defer_to(&mut self, rules: &Rules, published: &Published) {
        let preferred = rules.backends.iter().map(|it| &it.name);
        for backend in preferred.take_while(|it| Some(*it) != published.backend) {
            self.checks
                .retain(|key, it| key.backend != *backend || !it.passes());
        }
        self.checks.retain(|key, it| match &key.subject {
            Subject::Pod(pod) if Some(&key.backend) == published.backend => {
                !it.passes() || published.ready_pods.contains(pod)
            }
            _ => true,
        });
        self.assume_pods_pass(rules, published);
        let Some((backend, external)) = published_hosts(rules, published) else {
            return;
        };
        self.assume_addresses(external, published);
        // `failOpen` publishes a failed host as ready.
        for host in published
            .hosts
            .values()
            .filter(|it| !(it.ready && rules.fail_open))
        {
            let key = CheckKey::host(backend, host.ip);
            let results = self.checks.entry(key).or_default();
            if results.verdict.as_ref().map(Result::is_ok) != Some(host.ready) {
                *results = CheckResults::assumed(
                    Some(host.ready),
                    "it has failed another replica's check",
                );
            }
        }
    }

    /// Those that take traffic go on doing so until they have failed often enough. No other Pod is assumed to pass: a
    /// status may be old, and name a primary of long ago.
    fn assume_pods_pass(&mut self, rules: &Rules, published: &Published) {
        let active = published.backend.and_then(|name| rules.backend(name));
        let Some(backend) = active.filter(|it| it.checks_pods()) else {
            return;
        };
        for pod in &published.ready_pods {
            let key = CheckKey::pod(&backend.name, pod);
            let results = self.checks.entry(key).or_default();
            // `failOpen` publishes a failed Pod as ready.
            let is_only_kept = rules.fail_open && results.verdict.is_some();
            if !results.passes() && !is_only_kept {
                *results = CheckResults::assumed(Some(true), "");
            }
        }
    }

    /// Takes in a result of `job`, which ran from `began` until `now`. Returns whether a decision could now differ.
    pub fn see_check(
        &mut self,
        job: &CheckJob,
        outcome: Result<(), Failure>,
        began: Instant,
        now: Instant,
    ) -> bool {
        let results = self.checks.entry(job.key.clone()).or_default();
        results.observe(outcome, &job.check, began, now)
            || self.timers.awaited_checks.contains(&job.key)
    }

    /// Another replica has reported a renewal as run out. We may have met it later, and think it newer than it is.
    pub fn defer_to_expiries(&mut self, status: &EndpointPolicyStatus) {
        for sight in self.leases.values_mut() {
            if let LeaseSight::Seen(seen) = sight
                && status
                    .expired_leases()
                    .any(|it| *it == seen.lease.renewal())
            {
                seen.first_sight = Some(FirstSight::ReportedExpired);
            }
        }
    }

    /// The slices do not say which name an address is of, so each name gets them all until it is looked up.
    fn assume_addresses(&mut self, external: &ExternalRules, published: &Published) {
        let listed = published.hosts.keys().copied();
        let resolved: Vec<_> = listed
            .filter(|&ip| !external.hosts.contains(&Host::Ip(ip)))
            .collect();
        let of_these = self
            .names
            .iter()
            .filter(|((host, _), _)| external.hosts.contains(host));
        let known: HashSet<_> = of_these.flat_map(|(_, it)| it.addresses.clone()).collect();
        if known != resolved.iter().copied().collect() {
            external
                .hosts
                .iter()
                .for_each(|host| self.set_addresses(host, &resolved));
        }
    }

    pub fn set_addresses(&mut self, host: &Host, all: &[IpAddr]) {
        for family in [Family::V4, Family::V6] {
            let own = all.iter().copied().filter(|&ip| Family::of(ip) == family);
            let resolution = Resolution {
                addresses: own.collect(),
                error: None,
            };
            self.names.insert((host.clone(), family), resolution);
        }
    }

    /// Takes in the state of the Lease `name`. Returns whether a decision could now differ, its expiry aside.
    pub fn see_lease(
        &mut self,
        name: &Text,
        new: Option<Lease>,
        now: Instant,
        wall: jiff::Timestamp,
    ) -> bool {
        let Some(lease) = new else {
            self.leases.insert(name.clone(), LeaseSight::Missing);
            return true;
        };
        let mut first_sight = None;
        let mut matters = true;
        match self.leases.get(name) {
            Some(LeaseSight::Seen(old)) if old.lease == lease => return false,
            Some(LeaseSight::Seen(old)) => {
                matters = old.lease.holder != lease.holder
                    || old.lease.duration != lease.duration
                    || old.first_sight == Some(FirstSight::LooksExpired)
                    || old.is_expired(now)
                    || self.timers.awaited_renewals.contains(name);
            }
            None | Some(LeaseSight::Missing) => first_sight = Some(self.first_sight(&lease, wall)),
        }
        let seen = SeenLease {
            lease,
            since: now,
            first_sight,
        };
        self.leases.insert(name.clone(), LeaseSight::Seen(seen));
        matters
    }

    fn first_sight(&self, lease: &Lease, wall: jiff::Timestamp) -> FirstSight {
        let ends = || lease.renewed?.checked_add(lease.duration?).ok();
        if self.expired_renewals.contains(&lease.renewal()) {
            FirstSight::ReportedExpired
        } else if ends().is_some_and(|ends| ends < wall) {
            FirstSight::LooksExpired
        } else {
            FirstSight::LooksHeld
        }
    }

    /// Takes in a lookup, and returns whether anything has changed. One that failed leaves its family's addresses as they were.
    pub fn see_addresses(
        &mut self,
        host: &Host,
        family: Family,
        outcome: Result<Vec<IpAddr>, LookupFailure>,
    ) -> bool {
        let key = (host.clone(), family);
        let resolves_in_the_other = || {
            let mut others = self
                .names
                .iter()
                .filter(|(it, _)| it.0 == *host && it.1 != family);
            others.any(|(_, it)| it.error.is_none() && !it.addresses.is_empty())
        };
        let old = self.names.get(&key);
        let new = match outcome {
            Ok(addresses) => Resolution {
                addresses,
                error: None,
            },
            Err(failure) if failure.has_no_record && resolves_in_the_other() => {
                Resolution::default()
            }
            Err(failure) => Resolution {
                addresses: old.map(|it| it.addresses.clone()).unwrap_or_default(),
                error: Some(failure.message),
            },
        };
        let differs = old != Some(&new);
        self.names.insert(key, new);
        differs
    }
}

/// The published backend, if it is one of hosts.
fn published_hosts<'a>(
    rules: &'a Rules,
    published: &Published,
) -> Option<(&'a Text, &'a ExternalRules)> {
    let backend = rules.backend(published.backend?)?;
    match &backend.source {
        BackendSource::External(external) => Some((&backend.name, external)),
        BackendSource::Pods(_) => None,
    }
}

impl SeenLease {
    pub fn expires_at(&self) -> Option<Instant> {
        Some(self.since + self.lease.duration?)
    }

    pub fn is_expired(&self, now: Instant) -> bool {
        self.first_sight == Some(FirstSight::ReportedExpired)
            || self.expires_at().is_some_and(|time| now >= time)
    }
}
