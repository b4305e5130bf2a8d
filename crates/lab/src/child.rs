//! Child processes and scratch files that never outlive the lab, even if it is killed.

use std::{
    fs::{self, File},
    os::unix::process::{CommandExt, ExitStatusExt},
    path::{Path, PathBuf},
    process::{self, Command, ExitStatus, Stdio},
    sync::LazyLock,
    time::Duration,
};

use parking_lot::Mutex;
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

/// A shell that waits for this process to end, however it does, and then clears up after it.
struct Janitor {
    root: PathBuf,
    group: i32,
    _processes: [process::Child; 2],
}

static JANITOR: LazyLock<Janitor> = LazyLock::new(|| {
    let start = |command: &mut Command| {
        command
            .process_group(0)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .expect("sh and sleep exist")
    };
    let root = tempfile::Builder::new()
        .prefix("trimtab-lab-")
        .tempdir()
        .expect("a temporary folder")
        .keep();
    // It holds the group's number for as long as the lab lives, so that no stranger can get it.
    let anchor = start(Command::new("sleep").arg("2147483647").stdin(Stdio::null()));
    let script = r#"read _; kill -s KILL -- "-$0"; rm -rf "$1" || { sleep 1; rm -rf "$1"; }"#;
    let shell = start(
        Command::new("sh")
            .args(["-c", script, &anchor.id().to_string()])
            .arg(&root)
            .stdin(Stdio::piped()),
    );
    Janitor {
        root,
        group: anchor.id().cast_signed(),
        _processes: [anchor, shell],
    }
});

/// A new, empty folder that goes when the lab does.
pub fn scratch_dir() -> PathBuf {
    tempfile::tempdir_in(&JANITOR.root)
        .expect("a temporary folder")
        .keep()
}

/// A process whose output goes to a file. It is killed when dropped.
pub struct Child {
    name: String,
    process: Mutex<process::Child>,
    log: PathBuf,
}

impl Child {
    /// Starts `command`.
    pub fn spawn(command: &mut Command) -> Self {
        let log = scratch_dir().join("log");
        let file = File::create(&log).expect("a log file");
        command
            .stdin(Stdio::null())
            .stdout(file.try_clone().expect("a second handle"))
            .stderr(file);
        // Everything that the lab starts talks to this machine only.
        for variable in ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"] {
            if command.get_envs().all(|(name, _)| name != variable) {
                command.env_remove(variable);
            }
        }
        let name = Path::new(command.get_program())
            .file_name()
            .unwrap_or_default()
            .display()
            .to_string();
        let process = command
            .process_group(JANITOR.group)
            .spawn()
            .unwrap_or_else(|error| panic!("{name}: {error}"));
        Self {
            name,
            process: Mutex::new(process),
            log,
        }
    }

    /// The process ID.
    pub fn id(&self) -> u32 {
        self.process.lock().id()
    }

    /// Sends a signal, unless the process has ended.
    pub fn signal(&self, signal: Signal) {
        if self.exit_status().is_none() {
            let _ = kill_process(Pid::from_child(&self.process.lock()), signal);
        }
    }

    /// How the process ended, if it has.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.process.lock().try_wait().expect("our own child")
    }

    /// Waits for the process to end.
    pub fn wait(&self) -> ExitStatus {
        crate::wait_for(&format!("{} to exit", self.name), || self.exit_status())
    }

    /// Waits for a process that has its own deadlines, however long it takes.
    pub fn finish(&self) {
        while self.exit_status().is_none() {
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// Sends SIGTERM and waits.
    pub fn terminate(&self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait()
    }

    /// Sends SIGKILL and waits.
    pub fn kill(&self) {
        self.signal(Signal::KILL);
        let _ = self.process.lock().wait();
    }

    /// Everything that it has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Waits for a line that contains `text`.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        self.wait_until(&format!("log {text:?}"), || self.log().contains(text));
    }

    /// Waits for `condition`, and fails at once if the process ends first.
    #[track_caller]
    pub fn wait_until(&self, what: &str, mut condition: impl FnMut() -> bool) {
        crate::wait_until(&format!("{} to {what}", self.name), || {
            let ended = self.exit_status();
            condition()
                || ended.is_some_and(|status| {
                    panic!("{} ended with {status}, and did not {what}", self.name)
                })
        });
    }

    /// The most memory that it has had resident, in bytes.
    pub fn peak_memory(&self) -> u64 {
        status_bytes(self.id(), "VmHWM:")
    }

    /// The memory that it has resident, its program's own pages aside, in bytes.
    pub fn heap(&self) -> u64 {
        status_bytes(self.id(), "RssAnon:")
    }

    /// The CPU time of its threads. The scheduler's count is in nanoseconds, where `stat` has 10 ms ticks.
    pub fn cpu_time(&self) -> Duration {
        let threads = fs::read_dir(format!("/proc/{}/task", self.id()))
            .expect("a live process")
            .flatten();
        let stats =
            threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
        let exact = Duration::from_nanos(
            stats
                .filter_map(|stat| stat.split(' ').next()?.parse::<u64>().ok())
                .sum(),
        );
        // `stat` also counts threads that have ended.
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.id())).expect("a live process");
        let fields = stat.rsplit(") ").next().unwrap_or_default().split(' ');
        let ticks: u64 = fields
            .skip(11)
            .take(2)
            .filter_map(|field| field.parse::<u64>().ok())
            .sum();
        exact.max(Duration::from_millis(
            ticks * 1000 / rustix::param::clock_ticks_per_second(),
        ))
    }
}

/// As [`Child::heap`], for this process.
pub fn own_heap() -> u64 {
    status_bytes(process::id(), "RssAnon:")
}

fn status_bytes(id: u32, field: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{id}/status")).expect("a live process");
    let kibibytes = status.lines().find_map(|line| {
        line.strip_prefix(field)?
            .trim()
            .strip_suffix(" kB")?
            .parse::<u64>()
            .ok()
    });
    kibibytes.expect("a memory figure") << 10
}

impl Drop for Child {
    fn drop(&mut self) {
        let crashed = self
            .exit_status()
            .is_some_and(|it| !it.success() && it.signal() != Some(Signal::KILL.as_raw()));
        self.kill();
        if std::thread::panicking() && (crashed || self.name.starts_with("trimtab")) {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- the end of {}'s log\n{}",
                self.name,
                lines[lines.len().saturating_sub(12)..].join("\n")
            );
        }
    }
}
