//! Fills `target/dist`.

use std::{
    fmt::Write,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, ensure};
use sha2::{Digest, Sha256};
use trimtab_lab::{oci, suite::CONTROLLERS, tools};

use super::{charts, plugin, toolchain::Toolchain};
use crate::{
    cargo, fetch,
    images::{self, Architecture, DEFAULT_REGISTRY, Origin, VERSION},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    origin: Origin,
    /// Where the images will be pushed, such as registry.example.com/trimtab. The charts and the one-file installs point there
    #[arg(long, default_value = DEFAULT_REGISTRY)]
    registry: String,
    /// The Git tag, which must be that of the version
    #[arg(long)]
    tag: Option<String>,
    /// A folder with the plugin for macOS, as amd64/kubectl-trimtab and arm64/kubectl-trimtab
    #[arg(long, value_name = "FOLDER")]
    macos: Option<PathBuf>,
}

/// Builds a release with the default flags, for the suites that test one.
pub fn ensure() -> anyhow::Result<()> {
    cargo::finish(Command::new(std::env::current_exe()?).arg("release"))
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    if let Some(tag) = &args.tag {
        ensure!(
            *tag == format!("v{VERSION}"),
            "the tag is {tag}, and Cargo.toml has the version {VERSION}"
        );
    }
    let registry = args.registry.trim().trim_end_matches('/');
    ensure!(
        !registry.contains("://")
            && registry
                .bytes()
                .all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || b"._:/-".contains(&it)),
        "--registry takes a host and a path in lower case, such as registry.example.com/trimtab"
    );
    let toolchain = Toolchain::ensure()?;
    fetch::ensure(&["helm", "syft"])?;
    // Apart from the builder's own outputs, which another compiler would have it build again.
    let builds = tools::target_dir().join("release-build");
    for architecture in Architecture::BOTH {
        toolchain.build(architecture, &builds)?;
    }

    // Filled beside its place, so that a failed run leaves no half of a release.
    let staging = tempfile::tempdir_in(tools::target_dir())?;
    let folder = staging.path().join("dist");
    fs::create_dir(&folder)?;
    for controller in CONTROLLERS {
        add_image(&folder, controller, registry, &builds, &args.origin)?;
    }
    charts::add(&folder, registry)?;
    plugin::add(&folder, &builds, args.macos.as_deref(), &args.origin.source)?;
    let checksums = checksums(&folder)?;
    fs::write(folder.join("SHA256SUMS"), &checksums)?;
    let dist = tools::target_dir().join("dist");
    if dist.exists() {
        fs::remove_dir_all(&dist)?;
    }
    fs::rename(folder, &dist)?;
    println!("{checksums}The release is in {}.", dist.display());
    Ok(())
}

/// Adds the index, and for each architecture the bare binary and the SBOM.
fn add_image(
    folder: &Path,
    controller: &str,
    registry: &str,
    builds: &Path,
    origin: &Origin,
) -> anyhow::Result<()> {
    let name = format!("trimtab-{controller}");
    let tag = format!("{registry}/{controller}:{VERSION}");
    let mut platforms = Vec::new();
    for architecture in Architecture::BOTH {
        let own = format!("{name}-linux-{}", architecture.name());
        fs::copy(architecture.binary(builds, &name), folder.join(&own))?;
        let platform = [images::platform(controller, architecture, builds, origin)?];
        let alone = tempfile::NamedTempFile::new()?;
        fs::write(&alone, oci::image(&tag, &platform)?)?;
        let mut syft = Command::new(tools::find("syft"));
        syft.env("SYFT_CHECK_FOR_APP_UPDATE", "false")
            .args([
                "scan",
                "--quiet",
                "--source-name",
                &name,
                "--source-version",
                VERSION,
            ])
            .arg(format!("oci-archive:{}", alone.path().display()))
            .arg(format!("--output=spdx-json={own}.spdx.json"));
        cargo::finish(syft.current_dir(folder))?;
        platforms.extend(platform);
    }
    let path = folder.join(format!("{name}.tar"));
    fs::write(&path, oci::image(&tag, &platforms)?).with_context(|| path.display().to_string())
}

/// As `sha256sum` prints them.
fn checksums(folder: &Path) -> anyhow::Result<String> {
    let files = fs::read_dir(folder)?.map(|it| Ok(it?.file_name()));
    let mut files = files.collect::<anyhow::Result<Vec<_>>>()?;
    files.sort();
    let mut lines = String::new();
    for file in files {
        let checksum = Sha256::digest(fs::read(folder.join(&file))?);
        writeln!(lines, "{checksum:x}  {}", file.display())?;
    }
    Ok(lines)
}
