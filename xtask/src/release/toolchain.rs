//! The pinned compiler that builds a release, whatever the builder has installed.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, ensure};
use rattler_conda_types::Subdir;
use trimtab_lab::tools;

use crate::{
    cargo, fetch,
    images::{self, Architecture},
};

const RUST: &str = "1.95.0";
const PACKAGES: [(Subdir, &str, &str); 3] = [
    (
        Subdir::Linux64,
        "rust-1.95.0-h53717f1_1.conda",
        "0f7965acec00e5b35d7b4748ea0da57249ab3db2177d13eb87909c0a142148b5",
    ),
    (
        Subdir::NoArch,
        "rust-std-x86_64-unknown-linux-gnu-1.95.0-h2c6d0dc_1.conda",
        "5d2e2b38a6d2a7653afc93706da04a5a14a6de9834cd34c0a2f4d7af619a3bc6",
    ),
    (
        Subdir::NoArch,
        "rust-src-1.95.0-unix_1.conda",
        "a7b1e29ef7ed01394b4df8a74dc26a75b51107cad1a9a3140b784ae12e78c97e",
    ),
];
/// It lists a binary's crates inside that binary, where syft and other scanners find them.
const AUDITABLE: &str = "cargo-auditable@0.7.7";
const ARM64_COMPILER: &str = "aarch64-linux-gnu-gcc";

pub struct Toolchain {
    root: PathBuf,
}

impl Toolchain {
    pub fn ensure() -> anyhow::Result<Self> {
        ensure!(
            Subdir::current() == Some(Subdir::Linux64),
            "a release is built on x86-64 Linux. `cargo xtask images` builds for this machine alone"
        );
        Command::new(ARM64_COMPILER).arg("--version").output().with_context(|| {
            format!("cannot run {ARM64_COMPILER}: install gcc-aarch64-linux-gnu and libc6-dev-arm64-cross")
        })?;
        let root = tools::target_dir().join(format!("tools/rust-{RUST}"));
        let toolchain = Self { root };
        // It is written last, so that an interrupted run begins again.
        let complete = toolchain.root.join("complete");
        if !complete.exists() {
            for (subdir, file, sha256) in PACKAGES {
                fetch::read_package(subdir, file, sha256, |tar| {
                    Ok(tar::Archive::new(tar).unpack(&toolchain.root)?)
                })?;
            }
            toolchain.build_arm64_library()?;
            let mut install =
                toolchain.cargo(&["install", "--locked", "--debug", AUDITABLE, "--root"]);
            cargo::finish(install.arg(&toolchain.root))?;
            fs::write(complete, "")?;
        }
        Ok(toolchain)
    }

    /// Builds the controllers and the plugin into `target_dir`.
    pub fn build(&self, architecture: Architecture, target_dir: &Path) -> anyhow::Result<()> {
        let mut build = cargo::command_of(self.root.join("bin/cargo-auditable"), &["auditable"]);
        build
            .env("CARGO", self.root.join("bin/cargo"))
            .env("RUSTC", self.root.join("bin/rustc"))
            .env("CARGO_TARGET_DIR", target_dir)
            .env(
                "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER",
                ARM64_COMPILER,
            );
        images::build_static(&mut build, architecture, &tools::target_dir())?;
        cargo::finish(build.arg("--package=kubectl-trimtab"))
    }

    fn cargo(&self, args: &[&str]) -> Command {
        let mut command = cargo::command_of(self.root.join("bin/cargo"), args);
        command.env("RUSTC", self.root.join("bin/rustc"));
        command
    }

    /// The pinned packages have the standard library for arm64 as source. Only this step uses an unstable feature.
    fn build_arm64_library(&self) -> anyhow::Result<()> {
        let target = Architecture::Arm64.target();
        let empty = tempfile::tempdir()?;
        let manifest = "[package]\nname = \"empty\"\nedition = \"2024\"\n[lib]\npath = \"lib.rs\"\n[workspace]\n";
        fs::write(empty.path().join("Cargo.toml"), manifest)?;
        fs::write(empty.path().join("lib.rs"), "")?;
        let mut flags = Vec::from(images::without_own_paths(&tools::target_dir())?);
        // For link-time optimisation.
        flags.push("-Cembed-bitcode=yes".into());
        let outputs = empty.path().join("target");
        cargo::finish(
            self.cargo(&["build", "--release", "-Zbuild-std", "--target", target])
                .current_dir(&empty)
                .env("RUSTC_BOOTSTRAP", "1")
                .env("CARGO_TARGET_DIR", &outputs)
                .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")),
        )?;
        let library = self.root.join(format!("lib/rustlib/{target}/lib"));
        fs::create_dir_all(&library)?;
        for built in fs::read_dir(outputs.join(target).join("release/deps"))? {
            let built = built?;
            fs::copy(built.path(), library.join(built.file_name()))?;
        }
        Ok(())
    }
}
