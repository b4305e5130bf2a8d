//! A failure of one name, check or Lease stays where it is.

use std::{
    fs,
    net::{IpAddr, SocketAddr, UdpSocket},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
};

use trimtab_lab::{
    network::{self, host, in_private_network},
    proxy::{Balancer, Link},
    traffic::{Requests, Responder},
};

use super::{
    policies::{ALONE, follow_lease, site},
    policy_traffic::{PORT, Shop},
    *,
};

/// The private network's name server. It knows `db.example.net`, and never answers for another name.
#[derive(Default)]
struct NameServer {
    fails_ipv4: AtomicBool,
    unanswered: AtomicUsize,
}

impl NameServer {
    fn start() -> Arc<Self> {
        let socket = UdpSocket::bind((host(53), 53)).unwrap();
        let configuration = scratch_dir().join("resolv.conf");
        fs::write(&configuration, format!("nameserver {}\n", host(53))).unwrap();
        network::configure(&format!(
            "mount --bind {} /etc/resolv.conf",
            configuration.display()
        ));
        let server = Arc::<Self>::default();
        let own = server.clone();
        std::thread::spawn(move || {
            let mut query = [0; 512];
            while let Ok((length, client)) = socket.recv_from(&mut query) {
                match own.answer(&query[..length]) {
                    Some(answer) => drop(socket.send_to(&answer, client)),
                    None => drop(own.unanswered.fetch_add(1, Ordering::Relaxed)),
                }
            }
        });
        server
    }

    fn answer(&self, query: &[u8]) -> Option<Vec<u8>> {
        const SERVFAIL: u8 = 2;
        let type_and_class = query[12..]
            .strip_prefix(b"\x02db\x07example\x03net\0")?
            .get(..4)?;
        let address = match (type_and_class[1], host(7)) {
            (1, _) if self.fails_ipv4.load(Ordering::Relaxed) => None,
            (1, IpAddr::V4(ip)) => Some(ip.octets().to_vec()),
            _ => Some([&[0xfd][..], &[0; 14], &[7]].concat()),
        };
        let code = if address.is_some() { 0 } else { SERVFAIL };
        let header = [
            0x81,
            0x80 | code,
            0,
            1,
            0,
            address.is_some().into(),
            0,
            0,
            0,
            0,
        ];
        let mut answer = [&query[..2], &header, &query[12..32]].concat();
        if let Some(address) = address {
            let no_time_to_live = [0; 4];
            let length = [0, address.len().try_into().unwrap()];
            answer.extend(
                [
                    &[0xc0, 12],
                    type_and_class,
                    &no_time_to_live,
                    &length,
                    &address,
                ]
                .concat(),
            );
        }
        Some(answer)
    }
}

fn with_hosts(name: &str, external: &Value) -> Value {
    json!({ "metadata": { "name": name }, "spec": { "backends": [{ "name": "outside", "external": external }] } })
}

/// Creates `count` Services that need no cluster IP, each with a policy.
fn fill(ns: &Client, count: usize, external: impl Fn(usize) -> Value) {
    for number in 0..count {
        let name = format!("other-{number}");
        ns.create(
            SERVICE,
            merged(
                bare_service(&name),
                json!({ "spec": { "clusterIP": "None" } }),
            ),
        );
        ns.create(ENDPOINT_POLICY, with_hosts(&name, &external(number)));
    }
}

#[test]
fn a_failing_family_and_thousands_of_silent_names_cost_no_request() {
    in_private_network(|| {
        let names = NameServer::start();
        let _host = Responder::start(SocketAddr::new(host(7), PORT), "host-7");
        let mut db = Shop::start();
        let cluster = &db.site.cluster;
        let shop = &db.site.shop;
        // By a name, so that reconnecting takes a lookup.
        let link = Balancer::start([127, 0, 0, 1].into(), &[cluster.servers[0].address]);
        let server = format!("--api-server=localhost:{}", link.address.port());
        db.trimtab.kill();
        db.trimtab =
            db.site
                .trimtab(&[ALONE[0], ALONE[1], "--external-cidr=198.18.0.0/27", &server]);
        shop.create(
            ENDPOINT_POLICY,
            with_hosts("db", &json!({ "hosts": ["db.example.net"] })),
        );
        db.reaches(&["host-7"]);
        let requests = Requests::start(db.address);

        names.fails_ipv4.store(true, Ordering::Relaxed);
        assert!(
            shop.wait_for_event("db", "BackendFault")
                .contains("cannot resolve db.example.net")
        );
        fill(shop, 64, |policy| {
            let hosts: Vec<_> = (0..32)
                .map(|number| format!("h{number}.p{policy}.example.net"))
                .collect();
            json!({ "hosts": hosts })
        });
        wait_until("the names to be asked for", || {
            names.unanswered.load(Ordering::Relaxed) >= 2048
        });
        link.set(Link::Cut);
        link.set(Link::Open);
        let threads = fs::read_dir(format!("/proc/{}/task", db.trimtab.id()))
            .unwrap()
            .count();
        assert!(threads < 100, "{threads} threads");
        let _pod = db.add_pod("db", 1);
        shop.patch(ENDPOINT_POLICY, "db", pod_policy("db", json!({})));
        db.reaches(&["db-1"]);
        requests.assert_answered_by(&["host-7", "db-1"]);
    });
}

#[test]
fn past_the_limit_on_checks_the_newest_policy_goes_without() {
    in_private_network(|| {
        let cluster = Cluster::start();
        cluster.install_crds(POLICY_CRD);
        let ns = cluster.new_namespace("shop");
        let healthy = Responder::start(SocketAddr::new(host(7), PORT), "host-7");
        ns.create(SERVICE, bare_service("db"));
        let check =
            json!({ "tcpSocket": { "port": PORT }, "periodSeconds": 1, "timeoutSeconds": 60 });
        let oldest = ns.create(
            ENDPOINT_POLICY,
            with_hosts("db", &json!({ "hosts": [host(7)], "check": check })),
        );
        let created: jiff::Timestamp = text(&oldest["metadata"]["creationTimestamp"])
            .parse()
            .unwrap();
        wait_until("the next second", || {
            jiff::Timestamp::now().as_second() > created.as_second()
        });
        let hosts: Vec<_> = (100..132).map(host).collect();
        fill(
            &ns,
            128,
            |_| json!({ "hosts": hosts, "check": { "tcpSocket": { "port": 1 }, "periodSeconds": 3600 } }),
        );

        let flags = [ALONE[0], ALONE[1], "--external-cidr=198.18.0.0/24"];
        let _trimtab = Controller::start(BINARY, &cluster.kubeconfig("trimtab"), &flags);
        let short = || {
            let policies = ns.list(ENDPOINT_POLICY).into_iter();
            let short = policies.filter(|it| it["status"].to_string().contains("is not checked"));
            short
                .map(|it| name(&it).starts_with("other-"))
                .collect::<Vec<_>>()
        };
        eventually(short, [true]);
        eventually(|| verdict(&ns), ["outside", "Serving"]);
        drop(healthy);
        eventually(|| ns.published("db"), ["198.18.0.7 unready"]);
    });
}

#[test]
fn a_lease_that_may_not_be_read_keeps_no_deleted_pod_published() {
    let site = site("unread");
    let ns = &site.ns;
    follow_lease(ns, "db-1");
    let entitled = site.trimtab(&ALONE);
    eventually(|| verdict(ns), ["primary", "Serving"]);
    entitled.kill();

    let groups = ["", "discovery.k8s.io", "trimtab.dev"];
    let role = site.restricted_kubeconfig(
        "no-leases",
        &json!([{ "apiGroups": groups, "resources": ["*"], "verbs": ["*"] }]),
    );
    let _trimtab = Controller::start(BINARY, &role, &ALONE);
    eventually(|| verdict(ns), ["primary", "Unverified"]);
    assert_eq!(ns.published("db"), ["10.1.0.1"]);
    ns.delete(POD, "db-1");
    eventually(|| [ns.published("db").len(), ns.listed("db").len()], [0, 0]);
}
