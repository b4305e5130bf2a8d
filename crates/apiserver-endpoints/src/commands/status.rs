//! `status`: each member, its health, its Lease's age and whether it is published.

use std::{collections::BTreeSet, fmt, net::SocketAddr};

use k8s_openapi::api::{
    coordination::v1::Lease, core::v1::Endpoints, discovery::v1::EndpointSlice,
};
use kube::ResourceExt;
use serde::Serialize;
use tracing::warn;
use trimtab_common::{Api, table::table, text::one_line};

use crate::model::{
    address::{Host, resolve},
    collections,
    collections::{BRIDGE, ENDPOINTS, KUBERNETES, SLICES},
    member::{ANNOUNCES_FOR, Member},
    probe::checker,
    published,
};

/// What the flags of a static instance name.
pub struct StaticHosts<'a> {
    pub hosts: &'a [Host],
    pub port: u16,
    pub checked: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    live_instances: usize,
    members: Vec<Row>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    server: SocketAddr,
    published: bool,
    /// It is in the slice that Trimtab keeps beside upstream's.
    bridged: bool,
    lease_age_seconds: Option<u64>,
    ready_for_instances: usize,
    health: String,
}

/// A Lease, and the seconds since its renewal.
struct Instance {
    member: Member,
    age: Option<u64>,
}

/// `namespace` is that of the Leases, where "" stands for wherever the user may look.
pub async fn report(api: &Api, namespace: &str, named: &StaticHosts<'_>) -> anyhow::Result<Report> {
    let instances = instances(api, namespace).await?;
    let is_live = |it: &&Instance| it.age.is_some_and(|age| age < ANNOUNCES_FOR.as_secs());
    let live: Vec<_> = instances.iter().filter(is_live).collect();
    let endpoints = api.get::<Endpoints>(&ENDPOINTS, &KUBERNETES.name).await?;
    let bridge: Vec<EndpointSlice> = api.list(&SLICES.named(&BRIDGE.name)).await?;
    let port = endpoints
        .as_ref()
        .and_then(published::port)
        .unwrap_or(named.port);
    let on_port = |ip| SocketAddr::new(ip, port);
    let listed: BTreeSet<_> = endpoints
        .iter()
        .flat_map(published::in_endpoints)
        .map(on_port)
        .collect();
    let bridged: BTreeSet<_> = bridge
        .iter()
        .flat_map(published::in_slice)
        .map(on_port)
        .collect();

    let mut servers = &listed | &bridged;
    servers.extend(instances.iter().map(|it| it.member.server));
    for host in named.hosts {
        let found = resolve(host).await.inspect_err(|error| warn!("{error}"));
        servers.extend(
            found
                .into_iter()
                .flatten()
                .map(|ip| SocketAddr::new(ip, named.port)),
        );
    }
    let rows = servers.iter().map(async |&server| Row {
        server,
        published: listed.contains(&server) || bridged.contains(&server),
        bridged: bridged.contains(&server),
        lease_age_seconds: instances
            .iter()
            .filter(|it| it.member.server == server)
            .filter_map(|it| it.age)
            .min(),
        ready_for_instances: live
            .iter()
            .filter(|it| it.member.answering.contains(&server))
            .count(),
        health: if named.checked {
            checker(api, server)()
                .await
                .map_or_else(|why| format!("down: {why}"), |()| "ready".into())
        } else {
            "not checked".into()
        },
    });
    Ok(Report {
        live_instances: live.len(),
        members: futures::future::join_all(rows).await,
    })
}

async fn instances(api: &Api, namespace: &str) -> anyhow::Result<Vec<Instance>> {
    let leases: Vec<Lease> = match api.list(&collections::member_leases(namespace)).await {
        Err(error) if namespace.is_empty() && error.code() == Some(403) => {
            api.list(&collections::member_leases(api.namespace()))
                .await?
        }
        outcome => outcome?,
    };
    let now = jiff::Timestamp::now();
    let mut instances = Vec::new();
    for lease in leases {
        match Member::from_lease(&lease) {
            Ok(member) => {
                let renewed = lease.spec.and_then(|spec| spec.renew_time);
                let age = renewed
                    .map(|time| now.duration_since(time.0).as_secs().try_into().unwrap_or(0));
                instances.push(Instance { member, age });
            }
            Err(error) => warn!(
                "{}",
                one_line(&format!("skipping Lease {}: {error}", lease.name_any()))
            ),
        }
    }
    Ok(instances)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.members.iter().map(|row| {
            let published = match (row.bridged, row.published) {
                (true, _) => "by the bridge",
                (false, true) => "yes",
                (false, false) => "no",
            };
            let ready_for = match self.live_instances {
                0 => "-".into(),
                live => format!("{} of {live}", row.ready_for_instances),
            };
            [
                row.server.to_string(),
                published.into(),
                row.lease_age_seconds
                    .map_or("none".into(), |age| format!("{age}s")),
                ready_for,
                row.health.clone(),
            ]
        });
        let header = [
            "MEMBER",
            "PUBLISHED",
            "LEASE AGE",
            "READY FOR INSTANCES",
            "HEALTH FROM HERE",
        ];
        f.write_str(&table(header, rows))
    }
}
