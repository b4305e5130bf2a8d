//! Runs Cargo, and finds what it has built.

use std::{env, ffi::OsStr, path::PathBuf, process::Command};

use anyhow::{Context, ensure};
use trimtab_lab::tools;

/// Cargo, in the workspace's root.
pub fn command(args: &[&str]) -> Command {
    command_of(env::var_os("CARGO").unwrap_or("cargo".into()), args)
}

/// The same for the Cargo at `program`.
pub fn command_of(program: impl AsRef<OsStr>, args: &[&str]) -> Command {
    let mut command = Command::new(program);
    // Build scripts watch these, so passing on what `cargo run` set for us would rebuild their crates.
    for (name, _) in env::vars()
        .filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        command.env_remove(name);
    }
    command.current_dir(tools::workspace()).args(args);
    command
}

/// Runs `command`, which must succeed.
pub fn finish(command: &mut Command) -> anyhow::Result<()> {
    let program = command.get_program().display().to_string();
    let status = command
        .status()
        .with_context(|| format!("cannot run {program}"))?;
    ensure!(status.success(), "{program} failed: {status}");
    Ok(())
}

/// Builds every binary, optimised or not.
pub fn build(release: bool) -> anyhow::Result<()> {
    finish(
        command(&["build", "--workspace", "--bins", "--locked"])
            .args(release.then_some("--release")),
    )
}

/// The binary `name`, built as this one was, unless `TRIMTAB_TEST_BINARIES` names a folder of others.
pub fn binary(name: &str) -> PathBuf {
    match tools::folder_in("TRIMTAB_TEST_BINARIES") {
        Some(folder) => folder.join(name),
        None => built(name, !cfg!(debug_assertions)),
    }
}

/// The binary `name`.
pub fn built(name: &str, release: bool) -> PathBuf {
    tools::target_dir()
        .join(if release { "release" } else { "debug" })
        .join(name)
}
