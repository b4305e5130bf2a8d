//! Ports, plain HTTP, and a private network for whatever probes a published address.

use std::{
    env,
    net::{IpAddr, Ipv4Addr, TcpListener},
    ops::Range,
    process::Command,
    time::Duration,
};

use parking_lot::Mutex;

use crate::Child;

static TURNS: [Mutex<()>; 5] = [const { Mutex::new(()) }; 5];

const INSIDE: &str = "TRIMTAB_LAB_PRIVATE_NETWORK";

/// A port that nothing listens on, from below the range that outgoing connections take theirs from.
pub fn free_port() -> u16 {
    static CURRENT: Mutex<Range<u16>> = Mutex::new(0..0);
    let mut block = CURRENT.lock();
    loop {
        match block.next() {
            Some(port) if TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok() => return port,
            Some(_) => {}
            None => *block = reserve_ports(),
        }
    }
}

/// A block of ports that no other lab takes, though a port stays free until its program has started.
/// Listening at the first until this process ends is what reserves the rest.
fn reserve_ports() -> Range<u16> {
    const SIZE: u16 = 100;
    // The lowest first, since Cluster API's development provider takes ports from 19000 up.
    for first in (10_000..32_000).step_by(SIZE.into()) {
        if let Ok(listener) = TcpListener::bind((Ipv4Addr::LOCALHOST, first)) {
            std::mem::forget(listener);
            return first + 1..first + SIZE;
        }
    }
    panic!("no block of ports is free");
}

/// A client for plain HTTP on this machine.
pub fn http_agent() -> ureq::Agent {
    let config = ureq::Agent::config_builder()
        .proxy(None)
        .http_status_as_error(false);
    config
        .timeout_global(Some(Duration::from_secs(30)))
        .build()
        .into()
}

/// The status and the body at `url`; none if nothing answers.
pub fn http_get(url: &str) -> Option<(u16, String)> {
    let mut response = http_agent().get(url).call().ok()?;
    Some((
        response.status().as_u16(),
        response.body_mut().read_to_string().ok()?,
    ))
}

/// The address of host `number`, from 1 to 254, in the private network.
pub fn host(number: u8) -> IpAddr {
    assert!(
        is_private(),
        "198.18.0.0/24 may be used only in a private network"
    );
    Ipv4Addr::new(198, 18, 0, number).into()
}

/// Whether this process runs in a private network.
pub fn is_private() -> bool {
    env::var_os(INSIDE).is_some()
}

/// A command that runs this program again in new user, network and mount namespaces. They need no root,
/// and no packet can leave them. Loopback has 198.18.0.0/24.
pub fn private_self() -> Command {
    let set_up = r#"PATH="$PATH:/usr/sbin:/sbin"; ip link set lo up && ip address add 198.18.0.1/24 dev lo && exec "$0" "$@""#;
    let mut command = Command::new("unshare");
    command.args([
        "--user",
        "--map-root-user",
        "--net",
        "--mount",
        "sh",
        "-c",
        set_up,
    ]);
    command
        .arg(env::current_exe().expect("our own path"))
        .env(INSIDE, "1");
    command
}

/// Runs the body of the current test in a private network.
pub fn in_private_network(test: impl FnOnce()) {
    if is_private() {
        return test();
    }
    // These start several API servers each and judge their health, which a starved machine would spoil.
    let _turn = std::iter::repeat_with(|| {
        TURNS
            .iter()
            .find_map(|turn| turn.try_lock_for(Duration::from_millis(50)))
    })
    .flatten()
    .next();
    let thread = std::thread::current();
    let name = thread
        .name()
        .filter(|name| *name != "main")
        .expect("the test harness names each thread after its test");
    let child =
        Child::spawn(private_self().args(["--exact", name, "--nocapture", "--test-threads=2"]));
    child.finish();
    let log = child.log().replace("test result:", "inner result:");
    eprintln!("{log}");
    assert!(
        log.contains("inner result: ok. 1 passed"),
        "it failed in the private network"
    );
}

/// Runs a command that changes the private network or its mounts.
pub fn configure(command_line: &str) {
    assert!(is_private(), "only the lab's own namespaces may be changed");
    let status = Command::new("sh")
        .args([
            "-c",
            &format!("PATH=\"$PATH:/usr/sbin:/sbin\"; {command_line}"),
        ])
        .status();
    assert!(
        status.is_ok_and(|status| status.success()),
        "{command_line}"
    );
}
