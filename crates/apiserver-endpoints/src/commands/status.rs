//! `status`: each member, its health, its Lease's age and whether it is published.

use std::{collections::BTreeMap, net::SocketAddr};

use k8s_openapi::api::{coordination::v1::Lease, core::v1::Endpoints};
use kube::ResourceExt;
use tracing::warn;
use trimtab_common::{Api, table::table, text::one_line};

use crate::model::{
    address::{Host, resolve},
    collections,
    collections::{ENDPOINTS, KUBERNETES},
    member::Member,
    probe::checker,
    published,
};

/// What the flags of a static instance name.
pub struct StaticHosts<'a> {
    pub hosts: &'a [Host],
    pub port: u16,
    pub checked: bool,
}

#[derive(Default)]
struct Row {
    published: bool,
    renewed: Option<jiff::Timestamp>,
    /// Instances that find it answering.
    reported_by: usize,
}

pub async fn report(
    api: &Api,
    namespace: Option<&str>,
    named: &StaticHosts<'_>,
) -> anyhow::Result<String> {
    let leases = match api
        .list::<Lease>(&collections::member_leases(namespace.unwrap_or_default()))
        .await
    {
        Err(error) if namespace.is_none() && error.code() == Some(403) => {
            api.list(&collections::member_leases(api.namespace())).await
        }
        outcome => outcome,
    };
    let mut rows = BTreeMap::<SocketAddr, Row>::new();
    let mut live = Vec::new();
    let now = jiff::Timestamp::now();
    for lease in leases? {
        let skip = |error: &anyhow::Error| {
            warn!(
                "{}",
                one_line(&format!("skipping Lease {}: {error}", lease.name_any()))
            );
        };
        let Ok(member) = Member::from_lease(&lease).inspect_err(skip) else {
            continue;
        };
        let renewed = lease
            .spec
            .and_then(|spec| spec.renew_time)
            .map(|time| time.0);
        let row = rows.entry(member.server).or_default();
        row.renewed = row.renewed.max(renewed);
        if renewed.is_some_and(|time| now.duration_since(time).as_secs() < 15) {
            live.push(member);
        }
    }
    let endpoints = api.get::<Endpoints>(&ENDPOINTS, &KUBERNETES.name).await?;
    let port = endpoints
        .as_ref()
        .and_then(published::port)
        .unwrap_or(named.port);
    for ip in endpoints.iter().flat_map(published::in_endpoints) {
        rows.entry(SocketAddr::new(ip, port)).or_default().published = true;
    }
    for host in named.hosts {
        for ip in resolve(host)
            .await
            .inspect_err(|error| warn!("{error}"))
            .unwrap_or_default()
        {
            rows.entry(SocketAddr::new(ip, named.port)).or_default();
        }
    }
    for server in live.iter().flat_map(|member| &member.answering) {
        rows.entry(*server).and_modify(|row| row.reported_by += 1);
    }
    let lines = rows.iter().map(async |(&server, row)| {
        let health = if named.checked {
            checker(api, server)()
                .await
                .map_or_else(|why| format!("down: {why}"), |()| "ready".into())
        } else {
            "not checked".into()
        };
        let age = row.renewed.map_or("none".into(), |time| {
            format!("{}s", now.duration_since(time).as_secs().max(0))
        });
        let reported_by = if live.is_empty() {
            "-".into()
        } else {
            format!("{} of {}", row.reported_by, live.len())
        };
        [
            server.to_string(),
            if row.published { "yes" } else { "no" }.into(),
            age,
            reported_by,
            health,
        ]
    });
    Ok(table(
        [
            "MEMBER",
            "PUBLISHED",
            "LEASE AGE",
            "READY FOR INSTANCES",
            "HEALTH FROM HERE",
        ],
        futures::future::join_all(lines).await,
    ))
}
