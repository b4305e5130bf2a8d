//! Whether and how one selected Pod is published.

use foldhash::HashMap;
use smallvec::smallvec;
use trimtab_common::Text;

use super::{changes::Plan, members::Member, reason::Reason};
use crate::model::{
    Address, BadIp, Conditions, Endpoint, Family, NamedPort, Node, Pod, Port, Ports, Service,
    ServicePort, Shared, routing::RoutedHost,
};

/// Why a selected Pod is left out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Absence {
    #[error("it has finished: its phase is Succeeded or Failed")]
    Finished,
    #[error("it has no IP yet")]
    NoIp,
    #[error("it has no {0} address")]
    OtherFamily(Family),
    #[error("its IP {0:?} {1}")]
    BadIp(String, BadIp),
    #[error("its Node {0} is unknown")]
    UnknownNode(Text),
    #[error("it is not on a Node")]
    NoNode,
    #[error("it is terminating")]
    Terminating,
}

/// Applies the exclusions that slices and Endpoints share.
fn publishable_ip(pod: &Pod, family: Family) -> Result<&Text, Absence> {
    match (pod.ip(family), &pod.bad_ip) {
        _ if pod.finished => Err(Absence::Finished),
        (Some(ip), _) => Ok(ip),
        (None, Some(bad)) => Err(Absence::BadIp(bad.0.clone(), bad.1)),
        (None, None) if pod.ips.iter().all(Option::is_none) => Err(Absence::NoIp),
        (None, None) => Err(Absence::OtherFamily(family)),
    }
}

fn hostname(service: &Service, pod: &Pod) -> Option<Text> {
    if pod.subdomain.as_ref() == Some(&service.key.name) {
        pod.hostname.clone()
    } else {
        None
    }
}

/// The Pod's endpoint in the slices of `family`, without hints. `node` is its Node, if that exists.
pub fn endpoint(
    service: &Service,
    Member { pod, ready }: Member,
    node: Option<&Node>,
    family: Family,
) -> Result<Endpoint, Absence> {
    let ip = publishable_ip(pod, family)?;
    if node.is_none() && !service.publish_not_ready {
        return Err(pod
            .node
            .clone()
            .map_or(Absence::NoNode, Absence::UnknownNode));
    }
    Ok(Endpoint {
        addresses: smallvec![ip.clone()],
        conditions: Conditions {
            ready: Some(service.publish_not_ready || (ready && !pod.terminating)),
            serving: Some(ready),
            terminating: Some(pod.terminating),
        },
        hostname: hostname(service, pod),
        node: pod.node.clone(),
        zone: node.and_then(|node| node.zone.clone()),
        target: Some(pod.target.clone()),
        ..Endpoint::default()
    })
}

/// The Pod's address in the Endpoints, and whether it is listed as ready.
pub fn address(
    service: &Service,
    Member { pod, ready }: Member,
) -> Result<(Address, bool), Absence> {
    let ip = publishable_ip(pod, service.primary_family())?.clone();
    if pod.terminating && !service.publish_not_ready {
        return Err(Absence::Terminating);
    }
    let address = Address {
        ip,
        hostname: hostname(service, pod),
        node: pod.node.clone(),
        target: Some(pod.target.clone()),
    };
    Ok((address, ready || service.publish_not_ready))
}

/// An outside address's endpoint, in the slices of its family.
pub(super) fn host_endpoint(host: &RoutedHost) -> Endpoint {
    Endpoint {
        addresses: smallvec![host.ip.to_string().into()],
        conditions: Conditions {
            ready: Some(host.ready),
            serving: Some(host.ready),
            terminating: Some(false),
        },
        ..Endpoint::default()
    }
}

/// Where `port` leads on `pod`; nowhere if the Pod has no port of that name and protocol.
pub fn resolve(port: &ServicePort, pod: &Pod) -> Option<Port> {
    let number = port.number_on(pod)?;
    Some(Port {
        name: port.name.clone(),
        number: Some(number),
        protocol: port.protocol.clone(),
        app_protocol: port.app_protocol.clone(),
    })
}

/// Resolves a Service's ports once for all the Pods that declare the same ones.
#[derive(Default)]
pub(super) struct PortResolver<'a>(HashMap<&'a Shared<Vec<NamedPort>>, Ports>);

impl<'a> PortResolver<'a> {
    pub fn ports(&mut self, service: &Service, pod: &'a Pod) -> &Ports {
        self.0.entry(&pod.ports).or_insert_with(|| {
            service
                .ports
                .iter()
                .filter_map(|port| resolve(port, pod))
                .collect()
        })
    }
}

/// The Pods that are left out for a reason that users should be told.
#[derive(Default)]
pub(super) struct OmittedPods<'a> {
    bad_ips: Vec<(&'a Pod, Absence)>,
    missing_nodes: Vec<(&'a Pod, Absence)>,
}

impl<'a> OmittedPods<'a> {
    pub fn add(&mut self, pod: &'a Pod, absence: Absence) {
        match absence {
            Absence::BadIp(..) => self.bad_ips.push((pod, absence)),
            Absence::UnknownNode(_) | Absence::NoNode => self.missing_nodes.push((pod, absence)),
            _ => {}
        }
    }

    /// One notice for each kind of fault, however many Pods have it.
    pub fn report(self, plan: &mut Plan) {
        for (reason, mut omitted) in [
            (Reason::InvalidIPAddress, self.bad_ips),
            (Reason::FailedToUpdateEndpointSlices, self.missing_nodes),
        ] {
            omitted.sort_by(|a, b| a.0.key.cmp(&b.0.key));
            omitted.dedup_by(|a, b| a.0.key == b.0.key);
            if let [(pod, why), rest @ ..] = &omitted[..] {
                let others = if rest.is_empty() {
                    String::new()
                } else {
                    format!(" (and {} more like it)", rest.len())
                };
                plan.note(
                    reason,
                    format!("Pod {} is left out: {why}{others}", pod.key.name),
                );
            }
        }
    }
}
