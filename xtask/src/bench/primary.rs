//! How soon writes reach a new primary, through kube-proxy and through HAProxy with the same check. Runs in a private
//! network.

use std::{
    fs,
    net::SocketAddr,
    process::Command,
    thread::{scope, sleep},
    time::{Duration, Instant},
};

use trimtab_lab::{
    databases::{Request, *},
    kinds::*,
    network::host,
    traffic::*,
    *,
};

use crate::{cargo, report::*};

const BETWEEN_WRITES: Duration = Duration::from_millis(40);

pub fn run(runs: u32) {
    let cluster = Cluster::start_with(Options {
        addresses: vec![host(1)],
        service_range: SERVICE_RANGE.into(),
        realistic: true,
        ..Options::default()
    });
    cluster.install_crds("crds");
    let _proxy = KubeProxy::start(&cluster, &cluster.kubeconfig("kube-proxy"));
    let shop = cluster.new_namespace("shop");
    let _trimtab = Controller::start(
        cargo::binary("trimtab-endpoints"),
        &cluster.kubeconfig("trimtab"),
        &["--services=annotated"],
    );
    let mut table = Runs::default();
    let patroni = "option httpchk GET /primary\n default-server port 8008";
    measure::<Patroni>(&cluster, &shop, patroni, runs, &mut table);
    let redis = "option tcp-check\n tcp-check send \"AUTH trimtab x\\r\\nROLE\\r\\nQUIT\\r\\n\"\n tcp-check expect string master";
    measure::<Redis>(&cluster, &shop, redis, runs, &mut table);
    table.print("From a promotion to the first write that reaches the new primary, s");
}

fn measure<D: Database>(
    cluster: &Cluster,
    shop: &Client,
    check: &str,
    runs: u32,
    table: &mut Runs,
) {
    let db = D::start(cluster);
    let [service, _] = db.publish(cluster, shop);
    // Its slices would share kube-proxy's one update a second.
    shop.delete(SERVICE, &format!("{}-read", D::APP));
    let proxied = SocketAddr::new(host(50), D::PORT);
    let _haproxy = haproxy(proxied, check);
    let [first, second] = MEMBERS;
    let mut time = |event: &str, successor: u8, cause: &(dyn Fn() + Sync)| {
        eprintln!("Measuring {}, {event}...", D::APP);
        // The checks' phases are left to chance.
        sleep(Duration::from_millis(fastrand::u64(2000..3000)));
        let direct = SocketAddr::new(address_of(successor), D::PORT);
        let [promoted, ours, theirs] = scope(|scope| {
            let db = &db;
            let writers = [direct, service, proxied]
                .map(|it| scope.spawn(move || first_write(db, it, successor)));
            cause();
            writers.map(|it| it.join().expect("a write"))
        });
        for (column, reached) in [("Trimtab and kube-proxy", ours), ("HAProxy", theirs)] {
            let delay = reached.saturating_duration_since(promoted);
            table.add(&format!("{}, {event}", D::APP), column, delay.as_secs_f64());
        }
    };
    let drain = |value: Value| {
        let patch = json!({ "metadata": { "annotations": { "trimtab.dev/drain": value } } });
        shop.patch(POD, &format!("{}-{first}", D::APP), patch);
    };
    for _ in 0..runs {
        first_write(&db, service, first);
        // As the manual says. Patroni demotes its primary first, and needs none.
        if D::APP == Redis::APP {
            drain("true".into());
        }
        time("a switchover", second, &|| db.switch_over(first));
        db.wait_for_replica(first);
        drain(Value::Null);
        time("a killed primary", first, &|| db.kill(second));
        db.revive(second);
        db.wait_for_replica(second);
    }
}

/// No write waits for another, since one that is sent to a dead member may hang.
fn first_write(db: &impl Database, address: SocketAddr, member: u8) -> Instant {
    let reached = std::sync::OnceLock::new();
    let began = Instant::now();
    scope(|scope| {
        while reached.get().is_none() {
            assert!(
                began.elapsed() < DEADLINE,
                "no write reached member {member} through {address}"
            );
            scope.spawn(|| {
                if db.ask(address, Request::Write) == Some(member) {
                    reached.get_or_init(Instant::now);
                }
            });
            sleep(BETWEEN_WRITES);
        }
    });
    reached.into_inner().expect("a time")
}

fn haproxy(address: SocketAddr, check: &str) -> Child {
    let server = |member| {
        format!(
            " server m{member} {}:{} check inter 1s fall 1 rise 1\n",
            address_of(member),
            address.port()
        )
    };
    let config = format!(
        "global\n maxconn 200\nlisten db\n bind {address}\n timeout connect 1s\n timeout client 5s\n timeout server 5s\n {check}\n{}",
        MEMBERS.map(server).concat()
    );
    let file = scratch_dir().join("haproxy.cfg");
    fs::write(&file, config).expect("a scratch file");
    let haproxy = Child::spawn(Command::new("/usr/sbin/haproxy").arg("-f").arg(file));
    haproxy.wait_until("listen", || std::net::TcpStream::connect(address).is_ok());
    haproxy
}
