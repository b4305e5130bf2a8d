//! What a release ships. It takes long to build, so these run by `cargo xtask test --only release`.

mod files;
mod images;
mod install;

use std::{fs, path::Path, process::Command};

use trimtab_lab::{network::in_private_network, suite::CONTROLLERS, *};

fn cargo(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO"));
    // Build scripts watch what Cargo has set for this test, so passing it on would rebuild their crates.
    for (name, _) in std::env::vars()
        .filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        command.env_remove(name);
    }
    command.current_dir(tools::workspace()).args(args);
    command
}

fn untar(archive: &Path, folder: &Path) {
    run(Command::new("tar")
        .args(["--no-same-owner", "-xf"])
        .arg(archive)
        .arg("-C")
        .arg(folder))
    .succeeded();
}
