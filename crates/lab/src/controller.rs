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

    /// The page at `/metrics`, as soon as it is served. A process that has ended fails the test.
    #[track_caller]
    pub fn metrics(&self) -> String {
        let mut answer = (0, String::new());
        self.wait_until("serve its metrics", || {
            answer = self.get("/metrics");
            answer.0 == 200
        });
        answer.1
    }

    /// The sum of the series of `name` that have every one of `labels`, written as `key="value"`; none if it has
    /// no such series. This is for a series that comes and goes.
    #[track_caller]
    pub fn count_if_any(&self, name: &str, labels: &[&str]) -> Option<u64> {
        sum(&self.metrics(), name, labels).map(whole)
    }

    /// As [`Self::count_if_any`], but it waits for a series to appear, and fails the test if none does.
    #[track_caller]
    pub fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        crate::wait_for(&format!("a series of {name} with {labels:?}"), || {
            sum(&self.metrics(), name, labels)
        })
    }

    /// As [`Self::metric`], for whole numbers.
    #[track_caller]
    pub fn count(&self, name: &str, labels: &[&str]) -> u64 {
        whole(self.metric(name, labels))
    }

    /// Whether it reconciles.
    #[track_caller]
    pub fn leads(&self) -> bool {
        // The series comes with the election, which waits for an API server.
        self.count_if_any("trimtab_leader", &[]) == Some(1)
    }

    /// Waits until it leads and has finished every key that it has taken on.
    #[track_caller]
    pub fn wait_idle(&self) {
        let done_if_idle = || {
            let page = self.metrics();
            let count = |name| sum(&page, name, &[]).map(whole);
            let done = count("workqueue_work_duration_seconds_count")?;
            let begun = count("workqueue_queue_duration_seconds_count")?;
            let is_idle = done > 0 && done == begun && count("workqueue_depth")? == 0;
            (is_idle && count("trimtab_leader")? == 1).then_some(done)
        };
        // Twice, so that the moment between one key and the next that it causes does not pass for rest.
        self.wait_until("be idle", || {
            done_if_idle().is_some_and(|done| done_if_idle() == Some(done))
        });
    }
}

fn sum(page: &str, name: &str, labels: &[&str]) -> Option<f64> {
    let value = |series: &str| {
        let number = series.rsplit(' ').next().unwrap_or_default();
        number.parse::<f64>().expect("a series ends in its value")
    };
    page.lines()
        .filter_map(|line| line.strip_prefix(name))
        .filter(|rest| rest.starts_with([' ', '{']))
        .filter(|rest| labels.iter().all(|label| rest.contains(label)))
        .map(value)
        .reduce(|sum, value| sum + value)
}

#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "counts are small and positive"
)]
fn whole(value: f64) -> u64 {
    value as u64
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

    /// As [`Self::refused`], with the exit status `code`.
    #[track_caller]
    pub fn refused_with(&self, code: i32, cause: &str) {
        self.refused(cause);
        assert_eq!(self.code, code, "{self:?}");
    }
}

/// Runs a command to its end. One that panics or is killed fails the test, so that neither passes for a refusal.
#[track_caller]
pub fn run(command: &mut Command) -> Output {
    let program = command.get_program().display().to_string();
    let output = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .output()
        .unwrap_or_else(|error| panic!("{program}: {error}"));
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    match output.status.code() {
        Some(code) if !stderr.contains(" panicked at ") => Output {
            code,
            stdout,
            stderr,
        },
        _ => panic!("{program} crashed with {}: {stderr}", output.status),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        command
    }

    #[test]
    fn a_missing_series_is_not_zero() {
        let page = "# HELP writes Writes.\nwrites{result=\"ok\"} 2\nwrites{result=\"error\"} 0\nwrites_avoided 7\n";
        for (name, labels, expected) in [
            ("writes", &[][..], Some(2)),
            ("writes", &[r#"result="error""#], Some(0)),
            ("writes", &[r#"result="conflict""#], None),
            ("write", &[], None),
        ] {
            assert_eq!(
                sum(page, name, labels).map(whole),
                expected,
                "{name} {labels:?}"
            );
        }
    }

    #[test]
    #[should_panic(expected = "did not serve its metrics")]
    fn a_dead_process_has_no_count() {
        Controller::from_command(&mut shell("exit 0")).count("trimtab_writes_total", &[]);
    }

    #[test]
    #[should_panic(expected = "crashed")]
    fn a_command_that_is_killed_has_no_exit_code() {
        run(&mut shell("kill -s KILL $$"));
    }
}
