//! PostgreSQL under Patroni, which keeps its lock in the cluster's etcd.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::database::{Database, MEMBERS, Request, address_of, member_at};
use crate::{Child, Cluster, items, network, run, scratch_dir, wait_until};

/// Where Debian puts each release's programs.
const RELEASES: &str = "/usr/lib/postgresql";

/// Two members.
pub struct Patroni {
    folder: PathBuf,
    programs: PathBuf,
    members: Mutex<[Option<Child>; 2]>,
}

impl Patroni {
    fn psql(&self, address: SocketAddr, statement: &str) -> Option<String> {
        let target = format!("postgresql://postgres@{address}/postgres?connect_timeout=2");
        let mut psql = Command::new(self.programs.join("psql"));
        let output = run(psql.args([&target, "-qAtX", "-c", statement]));
        Some(output.stdout).filter(|_| output.code == 0)
    }

    fn configure(&self, member: u8, etcd: &str) {
        let ip = address_of(member);
        let parameters = json!({ "fsync": "off", "shared_buffers": "16MB", "dynamic_shared_memory_type": "mmap", "unix_socket_directories": "" });
        let config = json!({
            "scope": "postgres",
            "name": format!("postgres-{member}"),
            "restapi": { "listen": format!("{ip}:8008"), "connect_address": format!("{ip}:8008") },
            "etcd3": { "host": etcd.trim_start_matches("http://") },
            "bootstrap": {
                "dcs": { "ttl": 20, "loop_wait": 1, "retry_timeout": 3, "postgresql": { "use_pg_rewind": true } },
                "initdb": ["no-sync", { "locale": "C" }],
            },
            "postgresql": {
                "listen": format!("{ip}:5432"),
                "connect_address": format!("{ip}:5432"),
                "data_dir": self.folder.join(format!("data-{member}")),
                "bin_dir": self.programs,
                "pgpass": self.folder.join(format!("pgpass-{member}")),
                "authentication": { "superuser": { "username": "postgres" }, "replication": { "username": "postgres" } },
                "pg_hba": ["host all all all trust", "host replication all all trust"],
                "parameters": parameters,
            },
        });
        fs::write(self.config(member), config.to_string()).expect("a scratch file");
    }

    fn config(&self, member: u8) -> PathBuf {
        self.folder.join(format!("{member}.yaml"))
    }
}

fn api(member: u8, path: &str) -> String {
    format!("http://{}:8008{path}", address_of(member))
}

impl Database for Patroni {
    const APP: &str = "postgres";
    const PORT: u16 = 5432;

    fn start(cluster: &Cluster) -> Self {
        let releases = fs::read_dir(Path::new(RELEASES)).expect("the package postgresql");
        let newest = releases.flatten().map(|it| it.path()).max();
        let patroni = Self {
            folder: scratch_dir(),
            programs: newest.expect("a release").join("bin"),
            members: Mutex::default(),
        };
        let [primary, replica] = MEMBERS;
        for member in MEMBERS {
            patroni.configure(member, &cluster.etcd_url());
        }
        patroni.revive(primary);
        let address = SocketAddr::new(address_of(primary), Self::PORT);
        wait_until("PostgreSQL to start", || {
            patroni.psql(address, "create table t (n int)").is_some()
        });
        patroni.revive(replica);
        patroni.wait_for_replica(replica);
        patroni
    }

    fn ask(&self, address: SocketAddr, request: Request) -> Option<u8> {
        let statement = match request {
            Request::Read => "select inet_server_addr()",
            Request::Write => "insert into t values (1) returning inet_server_addr()",
        };
        member_at(&self.psql(address, statement)?)
    }

    fn switch_over(&self, primary: u8) {
        let body = json!({ "leader": format!("postgres-{primary}") }).to_string();
        let request = network::http_agent().post(api(primary, "/switchover"));
        let mut response = request.send(body).expect("Patroni's answer");
        let answer = response.body_mut().read_to_string();
        assert_eq!(response.status(), 200, "{answer:?}");
    }

    fn kill(&self, member: u8) {
        self.members.lock()[usize::from(member) - 1] = None;
    }

    fn revive(&self, member: u8) {
        // As a container: PostgreSQL refuses to run as root, and all of its processes must end with Patroni's.
        let mut command = Command::new("unshare");
        command.args([
            "--map-user=nobody",
            "--map-group=0",
            "--ipc",
            "--pid",
            "--kill-child",
        ]);
        command
            .args(["--mount-proc", "patroni"])
            .arg(self.config(member));
        let child = Child::spawn(command.current_dir(&self.folder));
        self.members.lock()[usize::from(member) - 1] = Some(child);
    }

    fn wait_for_replica(&self, member: u8) {
        let name = format!("postgres-{member}");
        wait_until("Patroni to know of its replica", || {
            let (_, body) = network::http_get(&api(member, "/cluster")).unwrap_or_default();
            let cluster: Value = serde_json::from_str(&body).unwrap_or_default();
            let with_role = |role| items(&cluster["members"]).find(|it| it["role"] == role);
            with_role("replica")
                .zip(with_role("leader"))
                .is_some_and(|(replica, leader)| {
                    replica["name"] == name
                        && replica["lag"].is_number()
                        && replica["timeline"] == leader["timeline"]
                })
        });
    }
}

impl Drop for Patroni {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for member in self.members.lock().iter().flatten() {
                eprintln!("--- Patroni\n{}", member.log());
            }
        }
    }
}
