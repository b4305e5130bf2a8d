//! `trimtab-servicecidr-bootstrap` with 100,000 IPAddresses.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    time::Instant,
};

use trimtab_lab::{kinds::*, *};

use crate::{cargo, report::*};

const ADDRESSES: u32 = 100_000;
const BLOCKS: u32 = 20;

pub fn run(runs: u32) {
    let v4 = |number| Ipv4Addr::from_bits(0x0a60_0001 + number).into();
    let spread =
        |number: u32| u128::from(u64::from(number + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let v6 = |number| Ipv6Addr::from_bits((0xfd00 << 112) + spread(number)).into();
    let mut table = Runs::default();
    for _ in 0..runs {
        measure(&mut table, "10.96.0.0/15", Some("10.128.0.0/9"), v4);
        // A /64 never fills, so it gets no pool.
        measure(&mut table, "fd00::/64", None, v6);
    }
    table.print(&format!("ServiceCIDR: {ADDRESSES} IPAddresses"));
}

fn address(ip: IpAddr) -> Value {
    // Under the allocator's own label the API server would delete them, for they have no Services.
    let labels = json!({ "ipaddress.kubernetes.io/managed-by": "bench", "ipaddress.kubernetes.io/ip-family": if ip.is_ipv4() { "IPv4" } else { "IPv6" } });
    json!({
        "apiVersion": IP_ADDRESS.api_version,
        "kind": IP_ADDRESS.name,
        "metadata": { "name": ip, "uid": ip, "labels": labels },
        "spec": { "parentRef": { "resource": "services", "namespace": "default", "name": "some-service" } },
    })
}

fn measure(table: &mut Runs, range: &str, pool: Option<&str>, ip: impl Fn(u32) -> IpAddr) {
    eprintln!("Loading {ADDRESSES} IPAddresses in {range}...");
    let cluster = Cluster::start_preloaded(
        Options {
            realistic: true,
            ..Options::default()
        },
        |url| {
            etcd::put(
                url,
                (0..ADDRESSES).map(|number| {
                    (
                        format!("/registry/ipaddresses/{}", ip(number)),
                        address(ip(number)),
                    )
                }),
            );
        },
    );
    cluster.install_crds("crds");
    cluster.create(
        SERVICE_CIDR,
        json!({ "metadata": { "name": "large" }, "spec": { "cidrs": [range] } }),
    );
    let started = Instant::now();
    let trimtab = Controller::start(
        cargo::binary("trimtab-servicecidr-bootstrap"),
        &cluster.kubeconfig("trimtab"),
        &[],
    );
    let start = started.elapsed();
    trimtab.wait_idle();

    let before = trimtab.cpu_time();
    (ADDRESSES..ADDRESSES + 200).for_each(|number| {
        drop(cluster.create(
            IP_ADDRESS,
            merged(address(ip(number)), json!({ "metadata": { "uid": null } })),
        ));
    });
    wait_until("every address to be counted", || {
        trimtab.count("trimtab_servicecidr_family_used", &[]) >= u64::from(ADDRESSES + 200)
    });
    let cpu = trimtab.cpu_time().saturating_sub(before) / 200;

    let ranges = cluster.watch(SERVICE_CIDR);
    let grow = |number: u32| {
        // Use stands at 76%, and each block takes about one point off it.
        let spec =
            json!({ "cidr": pool, "blockPrefixLength": 21, "growAtPercent": 76 - number * 2 });
        trimtab.wait_idle();
        ranges.drain().for_each(drop);
        cluster.create(
            POOL,
            json!({ "metadata": { "name": format!("pool-{number}") }, "spec": spec }),
        );
        let reached = Instant::now();
        ranges
            .until(|seen| seen.change == "ADDED")
            .at
            .saturating_duration_since(reached)
    };
    let growth = pool.map(|_| median(&(0..BLOCKS).map(grow).collect::<Vec<_>>()));
    table.add("Peak memory, MiB", range, mebibytes(trimtab.peak_memory()));
    table.add("Start to ready, ms", range, millis(start));
    table.add("CPU per new address, ms", range, millis(cpu));
    if let Some(delay) = growth {
        table.add(
            "A block after the mark is reached, median, ms",
            range,
            millis(delay),
        );
    }
}
