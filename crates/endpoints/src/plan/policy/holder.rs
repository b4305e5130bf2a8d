//! Which Pod a Lease's holder names.
//!
//! Programs seldom know their Pod's name. They write their host name, and most add something that is unique to the process.

use std::net::{IpAddr, SocketAddr};

use crate::model::Pod;

/// The kubelet cuts a Pod's name to this when it makes a host name of it.
const LONGEST_HOST_NAME: usize = 63;
/// No generated Pod name ends in so long a part: those have an ordinal, or five characters.
const SHORTEST_RANDOM_PART: usize = 8;
/// Enough for `pid@host:port`. A holder has no limit of its own.
const MOST_PARTS: usize = 4;

/// The Pods that `holder` names. Only its most direct reading that names any counts, and more than one is nobody.
pub(super) fn named_by<'a>(holder: &str, pods: &[&'a Pod]) -> Vec<&'a Pod> {
    for host in readings(&holder.trim().to_ascii_lowercase()) {
        let mut named: Vec<_> = pods
            .iter()
            .copied()
            .filter(|pod| is_called(pod, host))
            .collect();
        // An evicted Pod, or one that has yet to start, may share a host name with the holder.
        if named.iter().any(|pod| may_run(pod)) {
            named.retain(|pod| may_run(pod));
        }
        if !named.is_empty() {
            return named;
        }
    }
    Vec::new()
}

fn may_run(pod: &Pod) -> bool {
    !pod.finished && pod.ips.iter().any(Option::is_some)
}

/// What may be the host in `holder`, the most direct first.
fn readings(holder: &str) -> Vec<&str> {
    // client-go's users and controller-runtime write `<host>_<uuid>`.
    let (head, id) = holder
        .split_once('_')
        .map_or((holder, None), |(head, id)| (head, Some(id)));
    let mut readings = vec![head];
    if address(head).is_some() {
        return readings;
    }
    // Such as a JVM's `<pid>@<host>`, or `<namespace>/<pod>`.
    readings.extend(head.split(['@', '/', ':']).take(MOST_PARTS));
    if id.is_none() {
        // cert-manager writes `<host>-external-<component>`.
        readings.extend(head.rsplit_once("-external-").map(|(host, _)| host));
        readings.extend(without_uuid(head));
        // Cilium's operator writes `<host>-<ten random characters>`.
        let random = head
            .rsplit_once('-')
            .filter(|(_, it)| it.len() >= SHORTEST_RANDOM_PART);
        readings.extend(random.map(|(host, _)| host));
    }
    readings.dedup();
    readings
}

fn without_uuid(text: &str) -> Option<&str> {
    [12, 4, 4, 4, 8].into_iter().try_fold(text, |text, length| {
        let (rest, group) = text.rsplit_once('-')?;
        let is_group = group.len() == length && group.bytes().all(|it| it.is_ascii_hexdigit());
        Some(rest).filter(|_| is_group)
    })
}

fn address(text: &str) -> Option<IpAddr> {
    let with_port = || Some(text.parse::<SocketAddr>().ok()?.ip());
    text.parse().ok().or_else(with_port)
}

fn is_called(pod: &Pod, host: &str) -> bool {
    if let Some(ip) = address(host)
        && pod.ips.iter().flatten().any(|own| own.parse() == Ok(ip))
    {
        return true;
    }
    let name = &*pod.key.name;
    let own_host = match &pod.hostname {
        Some(hostname) => hostname,
        None => name[..name.floor_char_boundary(LONGEST_HOST_NAME)].trim_end_matches(['-', '.']),
    };
    let is_nodes = |node: &str| is_within(host, node) || is_within(node, host);
    host == name
        || is_within(host, own_host)
        || (pod.host_network && pod.node.as_deref().is_some_and(is_nodes))
}

/// Whether `full` is `short`, with or without a domain.
fn is_within(full: &str, short: &str) -> bool {
    full.strip_prefix(short)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

#[cfg(test)]
mod tests {
    use trimtab_common::Key;

    use super::*;

    const UUID: &str = "0f3a9c2e-11d4-4b7a-9e55-7c1d2b8a6f40";

    fn pod(name: &str, ip: &str) -> Pod {
        let mut pod = Pod {
            key: Key::new("shop", name),
            node: Some("n0".into()),
            ..Pod::default()
        };
        pod.add_ip(ip);
        pod
    }

    fn on_host(name: &str, node: &str) -> Pod {
        Pod {
            host_network: true,
            node: Some(node.into()),
            ..pod(name, "10.2.0.1")
        }
    }

    #[test]
    fn a_holder_names_a_pod_by_its_name_its_host_name_or_its_address() {
        let long = "a".repeat(62) + "-x7k2p";
        let pods = [
            pod("db", "10.1.0.9"),
            pod("db-1", "10.1.0.1"),
            pod("db-11", "fd00::11"),
            pod(&long, "10.1.0.2"),
            Pod {
                hostname: Some("alpha".into()),
                ..pod("web-x7k2p", "10.1.0.3")
            },
            on_host("scheduler-1", "n1"),
            Pod {
                finished: true,
                ..on_host("scheduler-evicted", "n1")
            },
            on_host("scheduler-2", "n2.example.net"),
            on_host("twin-a", "n3"),
            on_host("twin-b", "n3"),
        ];
        let pods = Vec::from_iter(&pods);
        for (holder, expected) in [
            ("db-1", &["db-1"][..]),
            ("db-11_UUID", &["db-11"]),
            ("db-1_db-11", &["db-1"]),
            ("db-1-UUID", &["db-1"]),
            ("db-1-external-cert-manager-controller", &["db-1"]),
            ("db-1.db.shop.svc.cluster.local_UUID", &["db-1"]),
            ("7@db-1", &["db-1"]),
            ("shop/db-1", &["db-1"]),
            ("10.1.0.1:8080", &["db-1"]),
            ("[fd00::11]:8080", &["db-11"]),
            (&format!("{}_UUID", &long[..62]), &[&long]),
            ("alpha_UUID", &["web-x7k2p"]),
            ("N1_UUID", &["scheduler-1"]),
            ("n1.example.net_UUID", &["scheduler-1"]),
            ("n2-wq4fzt8bkd", &["scheduler-2"]),
            ("n3_UUID", &["twin-a", "twin-b"]),
            // These are other Pods and Nodes, which may have just been deleted.
            ("db-2", &[]),
            ("db-1-x7k2p", &[]),
            ("db-1-secondary_UUID", &[]),
            ("db-2-external-cert-manager-controller", &[]),
            ("n2.example.org_UUID", &[]),
            ("n0_UUID", &[]),
            ("_", &[]),
        ] {
            let found = named_by(&holder.replace("UUID", UUID), &pods);
            let names: Vec<_> = found.iter().map(|it| &*it.key.name).collect();
            assert_eq!(names, expected, "{holder}");
        }
    }
}
