//! Runs all of `cargo test`'s suites at once, where Cargo would run one after another.
//!
//! Cluster tests mostly wait for timers, so it takes many at a time to keep the cores busy.

use std::{
    io::{self, BufRead, BufReader},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use serde_json::Value;
use trimtab_lab::{items, text};

use crate::cargo;

/// How many of a suite's tests run at once on two cores. Each share follows the sum of its tests' times, so that
/// all suites end together. One that is not listed gets one.
const SHARES: [(&str, usize); 5] = [
    ("endpoints", 5),
    ("apiserver-endpoints", 3),
    ("machinedeployment", 3),
    ("charts", 2),
    ("servicecidr-bootstrap", 2),
];

struct Suite {
    name: String,
    /// The flags that make `cargo test` run it alone.
    selection: Vec<String>,
}

struct Outcome {
    name: String,
    succeeded: bool,
    took: Duration,
    output: String,
    passed: usize,
    failed: Vec<String>,
}

/// `cargo test`, always of the whole workspace: a single package would resolve other features, and build everything again.
pub fn cargo_test() -> Command {
    cargo::command(&["test", "--workspace", "--locked", "--no-fail-fast"])
}

/// Builds and runs every suite with `harness` as its arguments, and says whether all have passed.
pub fn run_all(harness: &[String]) -> anyhow::Result<bool> {
    cargo::finish(cargo_test().arg("--no-run"))?;
    let suites = find_suites()?;
    let started = Instant::now();
    let outcomes = thread::scope(|scope| {
        let running: Vec<_> = suites
            .iter()
            .map(|suite| scope.spawn(|| suite.run(harness)))
            .collect();
        running
            .into_iter()
            .map(|thread| thread.join().expect("a suite's thread"))
            .collect::<anyhow::Result<Vec<_>>>()
    })?;
    println!("{}", report(&outcomes, started.elapsed()));
    Ok(outcomes.iter().all(|outcome| outcome.succeeded))
}

/// The unit tests, the documentation's, and each test target that Cargo runs by default.
fn find_suites() -> anyhow::Result<Vec<Suite>> {
    let listed = cargo::command(&["metadata", "--no-deps", "--format-version=1"]).output()?;
    ensure!(listed.status.success(), "cargo metadata failed");
    let metadata: Value = serde_json::from_slice(&listed.stdout)?;
    let mut targets: Vec<_> = items(&metadata["packages"])
        .flat_map(|package| items(&package["targets"]))
        .filter(|target| target["kind"][0] == "test" && target["test"] == true)
        .map(|target| text(&target["name"]))
        .collect();
    // `--test NAME` runs the targets of that name in every package.
    targets.sort_unstable();
    targets.dedup();
    let mut suites = vec![
        Suite::new("unit", &["--lib", "--bins"]),
        Suite::new("doc", &["--doc"]),
    ];
    suites.extend(targets.iter().map(|it| Suite::new(it, &["--test", it])));
    Ok(suites)
}

impl Suite {
    fn new(name: &str, selection: &[&str]) -> Self {
        Self {
            name: name.into(),
            selection: selection.iter().map(ToString::to_string).collect(),
        }
    }

    fn threads(&self) -> usize {
        let share = SHARES.iter().find(|(name, _)| *name == self.name);
        let cores = thread::available_parallelism().map_or(1, usize::from);
        // Past twice the shares, the longest tests set the time, and more control planes only take memory.
        (share.map_or(1, |(_, share)| *share) * cores.min(4)).div_ceil(2)
    }

    /// Prints each test's verdict as it comes, and keeps the rest for the report.
    fn run(&self, harness: &[String]) -> anyhow::Result<Outcome> {
        let started = Instant::now();
        let (reader, writer) = io::pipe()?;
        let mut command = cargo_test();
        command.args(&self.selection).arg("--").args(harness);
        if std::env::var_os("RUST_TEST_THREADS").is_none() {
            command.env("RUST_TEST_THREADS", self.threads().to_string());
        }
        command.stdout(writer.try_clone()?).stderr(writer);
        let mut child = command.spawn().context("cannot run cargo")?;
        // The pipe ends only once our own copies of its writing end have gone.
        drop(command);
        let mut output = String::new();
        for line in BufReader::new(reader).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).into_owned();
            if line.starts_with("test ") && line.contains(" ... ") {
                println!("{:21} {line}", self.name);
            }
            output.extend([&line, "\n"]);
        }
        let succeeded = child.wait()?.success();
        Ok(Outcome::new(
            &self.name,
            succeeded,
            started.elapsed(),
            output,
        ))
    }
}

impl Outcome {
    fn new(name: &str, succeeded: bool, took: Duration, output: String) -> Self {
        let mut passed = 0;
        let mut failed = Vec::new();
        let lines: Vec<_> = output.lines().collect();
        for (position, line) in lines.iter().enumerate() {
            let Some(result) = line.strip_prefix("test result: ") else {
                continue;
            };
            passed += number_before(result, " passed");
            // The harness lists the failed tests just above its result.
            let above = lines[..position].iter().rev().map(|line| line.trim());
            let names = above.filter(|line| !line.is_empty());
            failed.extend(
                names
                    .take(number_before(result, " failed"))
                    .map(String::from),
            );
        }
        if !succeeded && failed.is_empty() {
            failed.push("it ended without a result".into());
        }
        Self {
            name: name.into(),
            succeeded,
            took,
            output,
            passed,
            failed,
        }
    }
}

fn number_before(text: &str, word: &str) -> usize {
    let number = |(before, _): (&str, _)| before.rsplit(' ').next()?.parse().ok();
    text.split_once(word).and_then(number).unwrap_or(0)
}

/// What each failed suite has printed, a line for each suite, the failed tests, and last the totals.
fn report(outcomes: &[Outcome], took: Duration) -> String {
    let mut lines = Vec::new();
    for outcome in outcomes.iter().filter(|outcome| !outcome.succeeded) {
        lines.push(format!("\n==== {}\n{}", outcome.name, outcome.output));
    }
    lines.push(String::new());
    for outcome in outcomes {
        let verdict = if outcome.succeeded { "ok" } else { "FAILED" };
        let tests = outcome.passed + outcome.failed.len();
        let seconds = outcome.took.as_secs();
        lines.push(format!(
            "{:21} {verdict:6} {tests:4} tests {seconds:4} s",
            outcome.name
        ));
        lines.extend(outcome.failed.iter().map(|test| format!("    {test}")));
    }
    let passed: usize = outcomes.iter().map(|outcome| outcome.passed).sum();
    let failed: usize = outcomes.iter().map(|outcome| outcome.failed.len()).sum();
    lines.push(format!("\nThe tests took {} s.", took.as_secs()));
    lines.push(format!("{passed} passed, {failed} failed"));
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(succeeded: bool, output: &str) -> Outcome {
        Outcome::new("suite", succeeded, Duration::ZERO, output.into())
    }

    #[test]
    fn the_results_of_all_binaries_are_summed_and_each_failure_is_named() {
        let output = "test result: ok. 12 passed; 0 failed; 0 ignored\n\
                      failures:\n\n---- a::b stdout ----\ninner result: FAILED. 0 passed; 1 failed\n\n\
                      failures:\n    a::b\n    a::c\n\ntest result: FAILED. 3 passed; 2 failed; 0 ignored\n";
        let outcome = outcome(false, output);
        assert_eq!(outcome.failed, ["a::c", "a::b"]);
        assert!(report(&[outcome], Duration::ZERO).ends_with("\n15 passed, 2 failed"));
    }

    #[test]
    fn a_suite_that_crashes_counts_as_a_failure() {
        let outcomes = [
            outcome(true, "test result: ok. 1 passed; 0 failed\n"),
            outcome(false, "running 4 tests\nsignal: 6, SIGABRT\n"),
        ];
        let report = report(&outcomes, Duration::ZERO);
        assert!(report.contains("SIGABRT") && report.ends_with("\n1 passed, 1 failed"));
    }
}
