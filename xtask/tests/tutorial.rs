//! Runs each command of `docs/tutorial.md` on `cargo xtask demo --keep`, and compares what it prints.

use std::{fs, process::Command, time::Duration};

use trimtab_lab::*;

/// The demo may first have to build the controllers.
const DEMO_DEADLINE: Duration = Duration::from_mins(20);

struct Step {
    command: String,
    output: Vec<String>,
}

/// In a `console` block a command starts with `$ `, and goes on after a backslash or to the end of its here-document.
fn steps(page: &str) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    let blocks = page.split("```console\n").skip(1);
    for line in blocks.flat_map(|block| block.split("```").next().unwrap().lines()) {
        match (steps.last_mut(), line.strip_prefix("$ ")) {
            (Some(step), _) if is_unfinished(&step.command) => {
                step.command = format!("{}\n{line}", step.command);
            }
            (_, Some(command)) => steps.push(Step {
                command: command.into(),
                output: Vec::new(),
            }),
            (step, None) => step.unwrap().output.push(line.into()),
        }
    }
    steps
}

fn is_unfinished(command: &str) -> bool {
    command.ends_with('\\') || command.contains("<<EOF") && !command.ends_with("\nEOF")
}

/// `…` stands for a part of a word that differs from run to run. Columns may differ in width.
fn matches(expected: &str, printed: &str) -> bool {
    let same = |(expected, printed): (&str, &str)| match expected.split_once('…') {
        Some((start, end)) => printed.starts_with(start) && printed.ends_with(end),
        None => expected == printed,
    };
    let [expected, printed] = [expected, printed].map(str::split_whitespace);
    expected.clone().count() == printed.clone().count() && expected.zip(printed).all(same)
}

#[test]
fn every_command_of_the_tutorial_prints_what_it_shows() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_xtask"));
    let demo = Child::spawn(command.args(["demo", "--keep"]));
    let source = poll_for(DEMO_DEADLINE, || {
        let log = demo.log();
        assert!(demo.exit_status().is_none(), "{log}");
        let line = log.lines().find(|line| line.starts_with("  source "));
        line.map(String::from).ok_or(log)
    })
    .unwrap();

    let steps = steps(&fs::read_to_string(tools::workspace().join("docs/tutorial.md")).unwrap());
    assert!(steps.len() > 15);
    let mut differences = Vec::new();
    for Step { command, output } in steps {
        let printed = run(Command::new("bash")
            .env("HOME", scratch_dir())
            .args(["-c", &format!("{source}\nexec 2>&1\n{command}")]))
        .stdout;
        let lines: Vec<_> = printed.trim_end().lines().collect();
        if lines.len() != output.len() || !output.iter().zip(&lines).all(|(a, b)| matches(a, b)) {
            differences.push(format!("$ {command}\n{printed}"));
        }
    }
    assert!(
        differences.is_empty(),
        "these print something else:\n\n{}",
        differences.join("\n")
    );
}
