//! The linters that are not Cargo's own.

mod modules;
mod shape;

use std::process::Command;

use anyhow::Context;
use trimtab_lab::{suite::CONTROLLERS, tools};

use crate::{cargo, fetch};

#[derive(clap::Args)]
pub struct Args {
    /// Also check the dependencies against the security advisories, which are fetched from GitHub
    #[arg(long)]
    advisories: bool,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    shape::check(&tools::workspace().join("crates"))?;
    fetch::ensure(&["helm", "actionlint", "cargo-deny"])?;
    let tool = |name: &str| {
        let mut command = Command::new(tools::find(name));
        command.current_dir(tools::workspace());
        command
    };
    cargo::finish(
        tool("helm")
            .args(["lint", "--strict", "--quiet"])
            .args(CONTROLLERS.map(|it| format!("charts/{it}"))),
    )?;
    cargo::finish(&mut tool("actionlint"))?;
    let checks = ["bans", "licenses", "sources"]
        .into_iter()
        .chain(args.advisories.then_some("advisories"));
    cargo::finish(tool("cargo-deny").args(["--locked", "check"]).args(checks))?;
    compare_with_release()
}

fn compare_with_release() -> anyhow::Result<()> {
    // Between two 0.x versions the tool would otherwise allow any break.
    let mut command = cargo::command(&[
        "semver-checks",
        "--workspace",
        "--release-type=minor",
        "--baseline-rev",
        tools::RELEASED,
    ]);
    // Each crate of either commit is documented in a project of its own. They can share their dependencies' builds.
    let shared = tools::target_dir().join("semver-checks/build");
    command.env("CARGO_BUILD_BUILD_DIR", shared);
    command.env("CARGO_PROFILE_DEV_DEBUG", "false");
    cargo::finish(&mut command).context("comparing the public items with the release takes cargo-semver-checks and the full git history")
}
