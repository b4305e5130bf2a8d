//! A Trimtab binary, run as its users run it.

use std::{
    ffi::OsStr,
    ops::Deref,
    path::Path,
    process::{Command, Stdio},
};

use crate::{
    Child,
    network::{free_port, http_get},
};

/// A controller process, and its HTTP endpoint.
pub struct Controller {
    child: Child,
    /// The `HOST:PORT` of `/metrics`.
    pub address: String,
}

impl Deref for Controller {
    type Target = Child;

    fn deref(&self) -> &Child {
        &self.child
    }
}

impl Controller {
    /// Starts a controller without waiting for it.
    pub fn spawn(binary: impl AsRef<OsStr>, kubeconfig: &Path, args: &[&str]) -> Self {
        Self::from_command(
            Command::new(binary)
                .arg("--kubeconfig")
                .arg(kubeconfig)
                .args(args),
        )
    }

    /// Starts a controller and waits until it is ready.
    #[track_caller]
    pub fn start(binary: impl AsRef<OsStr>, kubeconfig: &Path, args: &[&str]) -> Self {
        let controller = Self::spawn(binary, kubeconfig, args);
        controller.wait_ready();
        controller
    }

    /// Starts `command`, adding an HTTP address.
    pub fn from_command(command: &mut Command) -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        Self::listening_at(command.args(["--http-address", &address]), address)
    }

    /// Starts `command`, which already has it serve HTTP at `address`.
    pub fn listening_at(command: &mut Command, address: String) -> Self {
        Self {
            child: Child::spawn(command),
            address,
        }
    }

    /// Where it serves HTTP.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// The status and the body at `path`; 0 if nothing answers.
    pub fn get(&self, path: &str) -> (u16, String) {
        http_get(&format!("http://{}{path}", self.address)).unwrap_or_default()
    }

    /// Waits until `/readyz` passes.
    #[track_caller]
    pub fn wait_ready(&self) {
        self.wait_until("be ready", || self.get("/readyz").0 == 200);
    }

    /// The sum of the series of `name` that have every one of `labels`, written as `key="value"`.
    pub fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        let page = self.get("/metrics").1;
        let series = page
            .lines()
            .filter_map(|line| line.strip_prefix(name))
            .filter(|rest| rest.starts_with([' ', '{']));
        let series = series.filter(|rest| labels.iter().all(|label| rest.contains(label)));
        series
            .filter_map(|rest| rest.rsplit(' ').next()?.parse::<f64>().ok())
            .sum()
    }

    /// As [`Self::metric`], for whole numbers.
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "counts are small and positive"
    )]
    pub fn count(&self, name: &str, labels: &[&str]) -> u64 {
        self.metric(name, labels) as u64
    }

    /// Whether it reconciles.
    pub fn leads(&self) -> bool {
        self.count("trimtab_leader", &[]) == 1
    }

    /// Waits until it leads and has finished every key that it has taken on.
    #[track_caller]
    pub fn wait_idle(&self) {
        self.wait_until("be idle", || {
            let done = self.count("workqueue_work_duration_seconds_count", &[]);
            done > 0
                && done == self.count("workqueue_queue_duration_seconds_count", &[])
                && self.count("workqueue_depth", &[]) == 0
        });
    }
}

/// What a command printed, and how it ended.
#[derive(Debug)]
pub struct Output {
    /// The exit status.
    pub code: i32,
    /// Standard output.
    pub stdout: String,
    /// Standard error.
    pub stderr: String,
}

impl Output {
    /// Checks for success, and returns standard output.
    #[track_caller]
    pub fn succeeded(self) -> String {
        assert_eq!(self.code, 0, "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Checks for a failure whose one line contains `cause`.
    #[track_caller]
    pub fn refused(&self, cause: &str) {
        assert!(
            self.code > 0 && self.stderr.lines().count() == 1 && self.stderr.contains(cause),
            "expected {cause:?}: {self:?}"
        );
    }
}

/// Runs a command to its end.
pub fn run(command: &mut Command) -> Output {
    let output = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .output();
    let output =
        output.unwrap_or_else(|error| panic!("{}: {error}", command.get_program().display()));
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Output {
        code: output.status.code().unwrap_or(-1),
        stdout,
        stderr,
    }
}
