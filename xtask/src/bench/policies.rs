//! How soon an EndpointPolicy moves traffic, and what a thousand of them cost.

use std::{
    net::SocketAddr,
    thread::sleep,
    time::{Duration, Instant},
};

use trimtab_common::proto;
use trimtab_endpoints::model::Slice;
use trimtab_lab::{
    fixtures::*,
    kinds::*,
    network::{configure, host},
    traffic::Responder,
    *,
};

use crate::{cargo, report::*};

const POLICIES: usize = 1000;
const SWITCHES: usize = 200;
const BETWEEN_SWITCHES: Duration = Duration::from_millis(33);
const DEATHS: u32 = 4;
const PORT: u16 = 8080;

type PolicyFor = fn(&str) -> Value;

const COLUMN: &str = "Trimtab";

pub fn run(runs: u32) {
    let mut table = Runs::default();
    for _ in 0..runs {
        let cluster = Cluster::start();
        cluster.install_crds("crds");
        cluster.create(NODE, node("n1", "a"));
        lease_delay(&cluster, &mut table);
        dead_host(&cluster, &mut table);
        memory(&cluster, &mut table);
    }
    table.print("EndpointPolicy");
}

fn start(cluster: &Cluster) -> Controller {
    let args = [
        "--services=annotated",
        "--leader-elect=false",
        "--external-cidr=198.18.0.0/24",
    ];
    Controller::start(
        cargo::binary("trimtab-endpoints"),
        &cluster.kubeconfig("trimtab"),
        &args,
    )
}

fn headless(name: &str) -> Value {
    merged(
        bare_service(name),
        json!({ "spec": { "clusterIP": "None" } }),
    )
}

fn outside_policy(name: &str) -> Value {
    let external = json!({ "hosts": [host(7)], "check": { "tcpSocket": { "port": PORT } } });
    json!({ "metadata": { "name": name }, "spec": { "backends": [{ "name": "outside", "external": external }] } })
}

fn await_listing(slices: &Watch, listing: &str) -> Instant {
    slices
        .until(|seen| {
            items(&seen.object["endpoints"])
                .map(describe_endpoint)
                .eq([listing])
        })
        .at
}

/// The floor is the delay if a controller took no time: the Lease's write is followed by that of a prepared slice.
fn lease_delay(cluster: &Cluster, table: &mut Runs) {
    let ns = cluster.new_namespace("leader");
    for number in 1..=2 {
        ns.create(
            POD,
            pod(
                &format!("db-{number}"),
                "db",
                "n1",
                &format!("10.1.0.{number}"),
            ),
        );
    }
    ns.create(SERVICE, headless("db"));
    ns.create(LEASE, lease("db", "db-2"));
    ns.create(
        ENDPOINT_POLICY,
        pod_policy("db", json!({ "leaderLease": "db" })),
    );
    let slices = ns.watch(SLICE);
    let trimtab = start(cluster);
    await_listing(&slices, "10.1.0.2");
    let time = |follow: &mut dyn FnMut(&str)| -> Vec<_> {
        let switch = |round: usize| {
            let number = round % 2 + 1;
            let ip = format!("10.1.0.{number}");
            sleep(BETWEEN_SWITCHES);
            ns.patch(LEASE, "db", lease("db", &format!("db-{number}")));
            let written = Instant::now();
            follow(&ip);
            await_listing(&slices, &ip).saturating_duration_since(written)
        };
        (0..SWITCHES).map(switch).collect()
    };
    let ours = time(&mut |_| ());
    trimtab.kill();

    // A headless Service without a selector has a slice for each family.
    let of_ipv4 = ns
        .slices("db")
        .into_iter()
        .find(|it| it["addressType"] == "IPv4");
    let path = ns.path(SLICE, name(&of_ipv4.expect("a slice")));
    let decode = |answer: Vec<u8>| {
        proto::unwrap_envelope(&answer)
            .and_then(Slice::decode)
            .expect("a slice")
    };
    let mut slice = decode(ns.read(&path, proto::MEDIA_TYPE).expect("a slice"));
    let floor = time(&mut |ip| {
        slice.endpoints[0].addresses[0] = ip.into();
        slice = decode(
            ns.send_bytes("PUT", &path, proto::MEDIA_TYPE, slice.encode())
                .expect("a slice"),
        );
    });
    let [ours, floor] = [ours, floor].map(|it| millis(median(&it)));
    table.add(
        "A Lease's change reaches the slice, median, ms",
        COLUMN,
        ours,
    );
    table.add("The floor for that, ms", COLUMN, floor);
    table.add("Trimtab / floor", COLUMN, ours / floor);
}

/// With the default check, whose period times its threshold is 4 s. The deaths are spread over that period.
fn dead_host(cluster: &Cluster, table: &mut Runs) {
    let ns = cluster.new_namespace("outside");
    ns.create(SERVICE, headless("db"));
    ns.create(ENDPOINT_POLICY, outside_policy("db"));
    let slices = ns.watch(SLICE);
    let _trimtab = start(cluster);
    let address = SocketAddr::new(host(7), PORT);
    let time = |is_silent: bool, round: u32| {
        let server = Responder::start(address, "db");
        await_listing(&slices, "198.18.0.7");
        sleep(Duration::from_secs(2) * round / DEATHS);
        if is_silent {
            configure(&format!(
                "nft 'add table ip silence; add chain ip silence in {{ type filter hook input priority 0; }}; add rule ip silence in tcp dport {PORT} drop'"
            ));
        }
        drop(server);
        let died = Instant::now();
        let delay = await_listing(&slices, "198.18.0.7 unready") - died;
        if is_silent {
            configure("nft delete table ip silence");
        }
        delay
    };
    for (name, is_silent) in [("refuses connections", false), ("falls silent", true)] {
        let delays: Vec<_> = (0..DEATHS).map(|round| time(is_silent, round)).collect();
        table.add(
            &format!("A host that {name} is withdrawn, worst, ms"),
            COLUMN,
            millis(percentile(&delays, 1.0)),
        );
    }
    ns.delete(ENDPOINT_POLICY, "db");
    ns.delete(SERVICE, "db");
}

/// The same Services are kept by an annotation, and then by each kind of policy. Every process is a new one.
fn memory(cluster: &Cluster, table: &mut Runs) {
    let ns = cluster.new_namespace("many");
    let _server = Responder::start(SocketAddr::new(host(7), PORT), "db");
    let names: Vec<_> = (0..POLICIES).map(|number| format!("db-{number}")).collect();
    for (number, name) in names.iter().enumerate() {
        for replica in 0..2 {
            let ip = format!("10.{}.{}.{}", replica + 2, number / 250, number % 250 + 1);
            ns.create(POD, pod(&format!("{name}-{replica}"), name, "n1", &ip));
        }
        ns.create(LEASE, lease(name, &format!("{name}-0")));
        let annotations = json!({ "trimtab.dev/selector": format!("app={name}") });
        ns.create(
            SERVICE,
            merged(
                headless(name),
                json!({ "metadata": { "annotations": annotations } }),
            ),
        );
    }
    let peak = |serving: usize| {
        let trimtab = start(cluster);
        // The policy of `lease_delay` is still there.
        eventually(
            || trimtab.count("trimtab_endpoints_policies", &["serving"]),
            serving as u64 + 1,
        );
        trimtab.wait_idle();
        mebibytes(trimtab.peak_memory())
    };
    let without = peak(0);
    table.add("1,000 Services with no policy, peak MiB", COLUMN, without);
    let kinds: [(&str, PolicyFor); 3] = [
        ("maxActive", |name| {
            pod_policy(name, json!({ "maxActive": 1 }))
        }),
        ("a Lease each", |name| {
            pod_policy(name, json!({ "leaderLease": name }))
        }),
        ("a checked host each", outside_policy),
    ];
    for (kind, policy) in kinds {
        ns.call("DELETE", &ENDPOINT_POLICY.path("many"), &Value::Null)
            .expect("a deletion");
        names
            .iter()
            .for_each(|name| drop(ns.create(ENDPOINT_POLICY, policy(name))));
        table.add(
            &format!("With {kind}, MiB more"),
            COLUMN,
            peak(POLICIES) - without,
        );
    }
}
