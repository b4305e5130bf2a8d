//! A backend outside the cluster: which addresses may be published and checked, and which are ready.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use trimtab_common::{
    Text,
    hosts::{Host, publishable},
};

use super::{
    checks::{CheckJob, CheckKey},
    places,
    published::Published,
    view::View,
};
use crate::model::{
    Family, Port, Ports, Service, TargetPort, policy::ExternalRules, policy_status::HostStatus,
    routing::RoutedHost,
};

/// Of each family, for one name.
const MOST_ADDRESSES: usize = 8;

/// The values of `--external-cidr`. Without them, whoever can write a policy could aim traffic and checks anywhere.
#[derive(Clone, Debug, Default)]
pub struct AllowedRanges(pub Vec<IpNet>);

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent findings")]
pub struct ExternalBackend {
    pub hosts: Vec<RoutedHost>,
    pub report: Vec<HostStatus>,
    pub checks: Vec<CheckJob>,
    /// A name has yet to be resolved, or an address to be checked.
    pub is_undecided: bool,
    pub problem: Option<String>,
    /// Some address lies outside the allowed ranges.
    pub is_refused: bool,
    /// Some address is ready by its own check, and not only because it is published so.
    pub is_confirmed: bool,
    /// Its ports do not suit the Service, and `problem` says why.
    pub is_mismatched: bool,
}

impl AllowedRanges {
    pub(super) fn admit(&self, ip: IpAddr) -> Result<(), String> {
        if !publishable(ip) {
            Err(format!(
                "{ip} is a loopback, link-local, multicast or unspecified address"
            ))
        } else if self.0.iter().any(|range| range.contains(&ip)) {
            Ok(())
        } else {
            Err(format!("{ip} is in no --external-cidr of the controller"))
        }
    }
}

/// Where the Service's ports lead on the hosts.
fn ports(service: &Service, rules: &ExternalRules) -> Result<Ports, String> {
    if let Some((name, _)) = rules
        .ports
        .iter()
        .find(|(name, _)| service.ports.iter().all(|it| it.name != *name))
    {
        return Err(format!(
            "ports: the Service has no port named {:?}",
            &**name
        ));
    }
    let resolved = service.ports.iter().map(|port| {
        let given = rules.ports.iter().find(|(name, _)| *name == port.name);
        let number = match (given, &port.target) {
            (Some((_, number)), _) | (None, TargetPort::Number(number)) => *number,
            (None, TargetPort::Name(target)) => {
                return Err(format!("ports needs an entry for the Service's port {:?}, whose targetPort is the name {target}", &*port.name));
            }
        };
        Ok(Port {
            name: port.name.clone(),
            number: Some(number),
            protocol: port.protocol.clone(),
            app_protocol: port.app_protocol.clone(),
        })
    });
    resolved.collect()
}

pub(super) fn evaluate(
    view: View,
    name: &Text,
    rules: &ExternalRules,
    allowed: &AllowedRanges,
) -> ExternalBackend {
    let published = view.published;
    let mut backend = ExternalBackend::default();
    let ports = match ports(view.service, rules) {
        Ok(ports) => ports,
        Err(why) => {
            backend.problem = Some(why);
            backend.is_mismatched = true;
            // An edit of the Service has broken it. While it is active, it goes on with the ports that it had.
            let is_active = !view.is_trial && published.backend == Some(name);
            match published.hosts.values().next() {
                Some(host) if is_active => host.ports.clone(),
                _ => return backend,
            }
        }
    };
    for host in &rules.hosts {
        for ip in backend.addresses_of(view, host, allowed) {
            let key = CheckKey::host(name, ip);
            let is_unchecked = view.observed.unchecked.contains(&key);
            let verdict = match (&rules.check, view.observed.checks.get(&key)) {
                (None, _) => Some(Ok(())),
                (Some(_), Some(results)) if !is_unchecked => results.verdict.clone(),
                (Some(_), _) => None,
            };
            if is_unchecked {
                backend.problem.get_or_insert_with(|| places::none_for(ip));
            }
            backend.report.push(HostStatus {
                host: host.to_string(),
                address: Some(ip.to_string()),
                ready: verdict.as_ref().map(Result::is_ok),
                message: verdict
                    .as_ref()
                    .and_then(|it| Some(it.as_ref().err()?.to_string())),
            });
            // Two names may share an address.
            if backend.hosts.iter().any(|known| known.ip == ip) {
                continue;
            }
            backend.is_undecided |= verdict.is_none() && !is_unchecked;
            backend.is_confirmed |= verdict == Some(Ok(()));
            let ready = verdict.map_or_else(|| published.has_ready_host(ip), |it| it.is_ok());
            backend.hosts.push(RoutedHost {
                ip,
                ports: ports.clone(),
                ready,
            });
            if let Some(check) = &rules.check
                && let Ok(port) = check.port.on(None)
            {
                backend.checks.push(CheckJob {
                    key,
                    host: host.clone(),
                    address: SocketAddr::new(ip, port),
                    check: check.clone(),
                });
            }
        }
    }
    backend
}

impl ExternalBackend {
    /// Those that may be published. What keeps any others out is reported.
    fn addresses_of(&mut self, view: View, host: &Host, allowed: &AllowedRanges) -> Vec<IpAddr> {
        let (found, mut problem) = match host {
            Host::Ip(ip) => (vec![*ip], None),
            Host::Name(_) => {
                let families = view.service.families.iter();
                let answers: Vec<_> = families
                    .filter_map(|&family| view.observed.names.get(&(host.clone(), family)))
                    .collect();
                let found: Vec<_> = answers.iter().flat_map(|it| it.addresses.clone()).collect();
                let is_complete = answers.len() == view.service.families.len();
                self.is_undecided |= !is_complete;
                if found.is_empty() && !is_complete {
                    return Vec::new();
                }
                // A name need not have addresses of both families.
                let mut missed = answers
                    .iter()
                    .filter(|it| found.is_empty() || !it.addresses.is_empty());
                let problem = missed.find_map(|it| it.error.clone());
                (found, problem)
            }
        };
        let mut admitted = Vec::new();
        for &family in &view.service.families {
            let mut room = MOST_ADDRESSES;
            for &ip in found.iter().filter(|&&ip| Family::of(ip) == family) {
                match allowed.admit(ip) {
                    Ok(()) if room > 0 => {
                        room -= 1;
                        admitted.push(ip);
                    }
                    Ok(()) => _ = problem.get_or_insert_with(|| format!("{host} has more than {MOST_ADDRESSES} {family} addresses, and only the lowest are used")),
                    Err(why) => {
                        self.is_refused = true;
                        problem.get_or_insert(why);
                    }
                }
            }
        }
        if admitted.is_empty() {
            problem
                .get_or_insert_with(|| format!("{host} has no address of the Service's IP family"));
        }
        if let Some(problem) = problem {
            self.problem.get_or_insert_with(|| problem.clone());
            self.report.push(HostStatus {
                host: host.to_string(),
                message: Some(problem),
                ..HostStatus::default()
            });
        }
        admitted
    }

    pub fn count_ready(&self) -> usize {
        self.hosts.iter().filter(|it| it.ready).count()
    }

    /// For `failOpen`: the addresses that take traffic now and are still allowed.
    pub(super) fn last_ready(&self, published: &Published) -> Vec<RoutedHost> {
        let kept = self
            .hosts
            .iter()
            .filter(|it| published.has_ready_host(it.ip));
        kept.map(|it| RoutedHost {
            ready: true,
            ..it.clone()
        })
        .collect()
    }
}
