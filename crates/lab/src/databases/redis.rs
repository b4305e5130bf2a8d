//! Redis under one Sentinel.

use std::{
    fs,
    io::{Read, Write},
    net::{Shutdown, SocketAddr, TcpStream},
    path::PathBuf,
    process::Command,
    time::Duration,
};

use parking_lot::Mutex;

use super::database::{Database, MEMBERS, Request, address_of, member_at};
use crate::{Child, Cluster, network::host, scratch_dir, tools, wait_until};

const PASSWORD: &str = "lab";

/// Two members. Clients need a password, and the manual's user for checks needs none.
pub struct Redis {
    folder: PathBuf,
    members: Mutex<[Option<Child>; 2]>,
    _sentinel: Child,
}

/// All the replies to `commands`.
fn exchange(address: SocketAddr, commands: &str) -> Option<String> {
    let patience = Duration::from_secs(2);
    let mut stream = TcpStream::connect_timeout(&address, patience).ok()?;
    stream.set_read_timeout(Some(patience)).ok()?;
    let request = format!("{commands}\r\n");
    stream.write_all(request.as_bytes()).ok()?;
    stream.shutdown(Shutdown::Write).ok()?;
    let mut replies = String::new();
    stream.read_to_string(&mut replies).ok()?;
    Some(replies)
}

fn ask_sentinel(command: &str) -> String {
    exchange(SocketAddr::new(host(100), 26379), command).unwrap_or_default()
}

/// The manual's line for `redis.conf`.
fn user_for_checks() -> String {
    let page = fs::read_to_string(tools::workspace().join("docs/following-a-primary.md"));
    let page = page.expect("the manual");
    let line = page.lines().find(|it| it.starts_with("user trimtab"));
    line.expect("a user").into()
}

impl Database for Redis {
    const APP: &str = "redis";
    const PORT: u16 = 6379;

    fn start(_: &Cluster) -> Self {
        let folder = scratch_dir();
        let [primary, replica] = MEMBERS;
        let primary_at = format!("{} {}", address_of(primary), Self::PORT);
        for member in MEMBERS {
            let ip = address_of(member);
            let mut config = vec![
                format!("bind {ip}\nreplica-announce-ip {ip}\ndbfilename {member}.rdb"),
                format!("requirepass {PASSWORD}\nmasterauth {PASSWORD}"),
                "repl-diskless-sync-delay 0".into(),
                user_for_checks(),
            ];
            config.extend((member == replica).then_some(format!("replicaof {primary_at}")));
            let path = folder.join(format!("{member}.conf"));
            fs::write(path, config.join("\n")).expect("a scratch file");
        }
        let sentinel = [
            format!("bind {}\nprotected-mode no", host(100)),
            format!("sentinel monitor main {primary_at} 1"),
            format!(
                "sentinel known-replica main {} {}",
                address_of(replica),
                Self::PORT
            ),
            format!("sentinel auth-pass main {PASSWORD}"),
            "sentinel down-after-milliseconds main 5000".into(),
            "sentinel failover-timeout main 5000".into(),
        ];
        fs::write(folder.join("sentinel.conf"), sentinel.join("\n")).expect("a scratch file");
        let mut command = Command::new("redis-server");
        command
            .current_dir(&folder)
            .args(["sentinel.conf", "--sentinel"]);
        let redis = Self {
            _sentinel: Child::spawn(&mut command),
            members: Mutex::default(),
            folder,
        };
        MEMBERS.into_iter().for_each(|it| redis.revive(it));
        redis.wait_for_replica(replica);
        redis
    }

    fn ask(&self, address: SocketAddr, request: Request) -> Option<u8> {
        let command = match request {
            Request::Read => "GET n",
            Request::Write => "INCR n",
        };
        let replies = exchange(
            address,
            &format!("AUTH {PASSWORD}\r\n{command}\r\nCONFIG GET bind"),
        )?;
        if replies.lines().any(|it| it.starts_with('-')) {
            return None;
        }
        replies.lines().find_map(member_at)
    }

    fn switch_over(&self, _: u8) {
        wait_until("Sentinel to begin a failover", || {
            ask_sentinel("SENTINEL FAILOVER main").starts_with("+OK")
        });
    }

    fn kill(&self, member: u8) {
        self.members.lock()[usize::from(member) - 1] = None;
    }

    fn revive(&self, member: u8) {
        let mut command = Command::new("redis-server");
        command
            .current_dir(&self.folder)
            .arg(format!("{member}.conf"));
        self.members.lock()[usize::from(member) - 1] = Some(Child::spawn(&mut command));
    }

    fn wait_for_replica(&self, member: u8) {
        let ip = address_of(member).to_string();
        let address = SocketAddr::new(address_of(member), Self::PORT);
        wait_until("Sentinel to know of its replica", || {
            let role = exchange(address, &format!("AUTH {PASSWORD}\r\nROLE")).unwrap_or_default();
            let known = ask_sentinel("SENTINEL REPLICAS main");
            role.contains("connected")
                && known.contains(&format!("{ip}:{}", Self::PORT))
                && known.contains("master-link-status\r\n$2\r\nok")
        });
    }
}
