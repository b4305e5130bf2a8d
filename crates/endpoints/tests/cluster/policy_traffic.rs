//! The manual's EndpointPolicies, beside an unchanged kube-controller-manager, judged through the real kube-proxy.

use std::{fs, net::SocketAddr};

use trimtab_lab::{
    network::{self, host, http_get, in_private_network},
    traffic::{Requests, Responder},
};

use super::{traffic::Site, *};

pub const PORT: u16 = 5432;
const FLAGS: [&str; 3] = [
    "--services=annotated",
    "--external-cidr=198.18.0.0/27",
    "--leader-elect=false",
];

/// A site with the manual's Service `db`.
pub struct Shop {
    pub site: Site,
    pub trimtab: Controller,
    pub address: SocketAddr,
    _kcm: Child,
}

impl Shop {
    pub fn start() -> Self {
        let site = Site::start();
        site.cluster.install_crds(POLICY_CRD);
        site.send_manifest(&["apply"], &example("kind: Service"));
        let ip = text(&site.shop.get(SERVICE, "db")["spec"]["clusterIP"])
            .parse()
            .unwrap();
        Self {
            _kcm: site.kcm(),
            trimtab: site.trimtab(&FLAGS),
            address: SocketAddr::new(ip, PORT),
            site,
        }
    }

    pub fn apply(&self, distinguished_by: &str) {
        let policy = example(distinguished_by).replace("203.0.113.", "198.18.0.");
        self.site.send_manifest(&["apply"], &policy);
        let wait = [
            "wait",
            "-n",
            "shop",
            "endpointpolicy/db",
            "--for=condition=Ready",
            "--timeout=90s",
        ];
        self.site.cluster.kubectl(&wait).succeeded();
    }

    pub fn add_pod(&self, app: &str, number: u8) -> Responder {
        let name = format!("{app}-{number}");
        let ip = host(100 + number);
        let responder = Responder::start(SocketAddr::new(ip, PORT), &name);
        self.site
            .shop
            .create(POD, pod_with_sidecar(&name, app, "n1", &ip.to_string()));
        responder
    }

    /// Waits until 30 requests in a row reach exactly `expected`.
    #[track_caller]
    pub fn reaches(&self, expected: &[&str]) {
        let ask = |_| {
            http_get(&format!("http://{}/", self.address))
                .unwrap_or_default()
                .1
        };
        let answers =
            || Vec::from_iter((0..30).map(ask).collect::<std::collections::BTreeSet<_>>());
        eventually(answers, expected);
    }

    pub fn restart(&mut self) {
        assert!(self.trimtab.terminate().success());
        self.trimtab = self.site.trimtab(&FLAGS);
        self.trimtab.wait_idle();
    }
}

pub fn example(distinguished_by: &str) -> String {
    let mut examples = tools::examples("endpoint-policy.md").into_iter();
    examples.find(|it| it.contains(distinguished_by)).unwrap()
}

#[test]
fn traffic_follows_the_leader_and_an_adopted_service_has_no_gap() {
    in_private_network(|| {
        let mut db = Shop::start();
        let shop = db.site.shop.clone();
        let _pods = [1, 2, 3].map(|number| db.add_pod("db", number));
        shop.patch(
            SERVICE,
            "db",
            json!({ "spec": { "selector": { "app": "db" } } }),
        );
        let requests = Requests::start(db.address);
        db.site.command(&["adopt", "shop/db"]).succeeded();
        shop.create(LEASE, lease("db-leader", "db-2_0f3a"));

        db.apply("leaderLease");
        db.reaches(&["db-2"]);
        let slices = shop.watch(SLICE);
        for leader in ["db-3", "db-1", "db-2", "db-3"] {
            shop.patch(LEASE, "db-leader", lease("db-leader", leader));
            db.reaches(&[leader]);
        }
        db.restart();
        let expected = [102, 103, 101, 102, 103].map(|number| [host(number).to_string()]);
        assert_eq!(ready_at_each_revision(&slices, "IPv4"), expected);

        shop.delete(ENDPOINT_POLICY, "db");
        let label = [
            "label",
            "-n=shop",
            "service/db",
            "trimtab.dev/forget-policy=true",
        ];
        db.site.cluster.kubectl(&label).succeeded();
        db.reaches(&["db-1", "db-2", "db-3"]);
        eventually(
            || condition(&shop.get(SERVICE, "db"), "trimtab.dev/FollowsPolicy").is_null(),
            true,
        );
        db.site.command(&["release", "shop/db"]).succeeded();
        requests.assert_none_lost();
    });
}

#[test]
fn one_pod_is_active_and_a_sidecar_can_be_ignored() {
    in_private_network(|| {
        let mut db = Shop::start();
        let shop = db.site.shop.clone();
        let _pods = [1, 2].map(|number| db.add_pod("db", number));
        db.apply("maxActive");
        db.reaches(&["db-1"]);
        let requests = Requests::start(db.address);
        let slices = shop.watch(SLICE);

        shop.patch(POD, "db-1/status", containers(true, false));
        db.reaches(&["db-2"]);
        shop.patch(POD, "db-1/status", containers(true, true));
        db.restart();
        db.reaches(&["db-2"]);
        shop.delete_with_grace(POD, "db-2", 3600);
        db.reaches(&["db-1"]);
        let expected = [101, 102, 101].map(|number| [host(number).to_string()]);
        assert_eq!(ready_at_each_revision(&slices, "IPv4"), expected);

        db.apply("readyContainers");
        let _third = db.add_pod("db", 3);
        db.reaches(&["db-1", "db-3"]);
        shop.patch(POD, "db-1/status", containers(true, false));
        shop.patch(POD, "db-3/status", containers(false, true));
        db.reaches(&["db-1"]);
        // Its own conditions stay as they are.
        shop.patch(POD, "db-3/status", containers(true, false));
        db.reaches(&["db-1", "db-3"]);
        requests.assert_none_lost();
    });
}

#[test]
fn a_maintenance_page_takes_over_and_hands_back() {
    in_private_network(|| {
        let db = Shop::start();
        let shop = &db.site.shop;
        let _pods = [db.add_pod("db", 1), db.add_pod("sorry", 2)];
        db.apply("sorry");
        db.reaches(&["db-1"]);
        let requests = Requests::start(db.address);

        shop.set_ready("db-1", false);
        db.reaches(&["sorry-2"]);
        eventually(|| verdict(shop), ["sorry", "FailedOver"]);
        let recovered = std::time::Instant::now();
        shop.set_ready("db-1", true);
        db.reaches(&["db-1"]);
        assert!(recovered.elapsed().as_secs() >= 5);
        requests.assert_none_lost();
        eventually(|| shop.events("db", "BackendChanged").len(), 2);
        assert_eq!(
            db.trimtab
                .count("trimtab_endpoints_policy_switches_total", &["backend"]),
            2
        );
    });
}

#[test]
fn outside_hosts_are_resolved_checked_and_kept_within_the_allowed_ranges() {
    in_private_network(|| {
        let hosts = scratch_dir().join("hosts");
        let resolve_to = |numbers: &[u8]| {
            let lines = numbers
                .iter()
                .map(|&number| format!("{} db.example.net", host(number)));
            fs::write(
                &hosts,
                format!(
                    "127.0.0.1 localhost\n{}\n",
                    lines.collect::<Vec<_>>().join("\n")
                ),
            )
            .unwrap();
        };
        resolve_to(&[8]);
        network::configure(&format!("mount --bind {} /etc/hosts", hosts.display()));
        let serve = |number| {
            Responder::start(
                SocketAddr::new(host(number), PORT),
                &format!("host-{number}"),
            )
        };
        let [seventh, _eighth, _ninth] = [7, 8, 9].map(serve);
        let forbidden = std::net::TcpListener::bind((host(40), PORT)).unwrap();
        forbidden.set_nonblocking(true).unwrap();
        let mut db = Shop::start();
        let shop = db.site.shop.clone();
        db.apply("external");
        db.reaches(&["host-7", "host-8"]);

        drop(seventh);
        db.reaches(&["host-8"]);
        eventually(|| shop.listed("db"), ["198.18.0.8", "198.18.0.7 unready"]);
        let requests = Requests::start(db.address);
        resolve_to(&[9, 40]);
        db.reaches(&["host-9"]);
        let refusal = shop.wait_for_event("db", "BackendFault");
        assert!(
            refusal.contains("198.18.0.40 is in no --external-cidr"),
            "{refusal}"
        );

        resolve_to(&[]);
        db.restart();
        let problem =
            || shop.get(ENDPOINT_POLICY, "db")["status"]["backends"][0]["message"].to_string();
        wait_until("the failed lookup", || {
            problem().contains("cannot resolve db.example.net")
        });
        assert_eq!(shop.published("db"), ["198.18.0.7 unready", "198.18.0.9"]);
        assert_eq!(db.site.command(&["diff"]).code, 0);
        let explanation = db.site.command(&["explain", "shop/db"]).succeeded();
        assert!(
            explanation.contains("198.18.0.7: cannot connect: connection refused"),
            "{explanation}"
        );
        requests.assert_none_lost();

        db.trimtab.kill();
        let _without_ranges = db
            .site
            .trimtab(&["--services=annotated", "--leader-elect=false"]);
        eventually(|| verdict(&shop), ["outside", "AddressNotAllowed"]);
        assert_eq!(shop.published("db"), [""; 0]);
        assert!(
            forbidden.accept().is_err(),
            "a forbidden address was checked"
        );
    });
}

#[test]
fn a_silent_host_delays_no_other_and_https_is_checked() {
    in_private_network(|| {
        let db = Shop::start();
        let shop = &db.site.shop;
        let server = db.site.cluster.servers[0].address;
        // The kernel accepts the connection, and nothing ever answers.
        let _silent = std::net::TcpListener::bind((host(5), server.port())).unwrap();
        let get = json!({ "port": server.port(), "path": "/livez", "scheme": "HTTPS" });
        let external = json!({ "hosts": [host(5), server.ip()], "check": { "httpGet": get, "timeoutSeconds": 60 } });
        let backends = json!([{ "name": "outside", "external": external }]);
        shop.create(
            ENDPOINT_POLICY,
            json!({ "metadata": { "name": "db" }, "spec": { "backends": backends } }),
        );
        eventually(
            || shop.published("db"),
            ["198.18.0.1", "198.18.0.5 unready"],
        );
        assert_eq!(
            db.trimtab
                .count("trimtab_endpoints_checks_total", &["failed"]),
            0
        );
    });
}
