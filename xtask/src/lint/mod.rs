//! The linters that are not Cargo's own.

mod modules;
mod shape;

use std::process::Command;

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
    cargo::finish(tool("cargo-deny").args(["--locked", "check"]).args(checks))
}
