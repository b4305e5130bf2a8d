//! One OCI image for each controller: a static binary and little else, the same bytes at every build.

use std::{
    collections::BTreeMap,
    env::{self, consts::ARCH},
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, bail};
use serde_json::json;
use trimtab_lab::{
    oci::{Platform, archive, image},
    suite::CONTROLLERS,
    tools,
};

use crate::{cargo, reference};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Where the charts look for their images unless they are told otherwise.
pub const DEFAULT_REGISTRY: &str = "trimtab.dev";
/// The user that distroless images call `nonroot`.
const USER: &str = "65532:65532";
/// glibc has these two built in. Any other would be a shared library, which the image lacks.
const NAME_SERVICES: &str = "passwd: files\nhosts: files dns\n";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    origin: Origin,
    /// Build the sources in this folder, such as an earlier release's, into its own target/images
    #[arg(long, value_name = "FOLDER", requires = "tag")]
    workspace: Option<PathBuf>,
    /// The images' tag. Default: the version
    #[arg(long)]
    tag: Option<String>,
}

#[derive(clap::Args)]
pub struct Origin {
    /// The URL of the source, for the images' labels
    #[arg(long, default_value = "https://trimtab.dev")]
    pub source: String,
    /// The commit, for the images' labels
    #[arg(long)]
    revision: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Architecture {
    Amd64,
    Arm64,
}

impl Architecture {
    pub const BOTH: [Self; 2] = [Self::Amd64, Self::Arm64];

    /// As images and Krew call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    pub fn target(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64-unknown-linux-gnu",
            Self::Arm64 => "aarch64-unknown-linux-gnu",
        }
    }

    /// Where a build into `target_dir` puts the binary `name`.
    pub fn binary(self, target_dir: &Path, name: &str) -> PathBuf {
        target_dir.join(self.target()).join("release").join(name)
    }
}

/// For the builder's own architecture, with its own toolchain.
pub fn run(args: &Args) -> anyhow::Result<()> {
    let architecture = match ARCH {
        "x86_64" => Architecture::Amd64,
        "aarch64" => Architecture::Arm64,
        other => bail!("images are built on and for amd64 or arm64, not {other}"),
    };
    let (workspace, target_dir) = match &args.workspace {
        Some(folder) => (folder.clone(), std::path::absolute(folder.join("target"))?),
        None => (tools::workspace().to_owned(), tools::target_dir()),
    };
    let mut build = cargo::command(&[]);
    build
        .current_dir(workspace)
        .env("CARGO_TARGET_DIR", &target_dir);
    cargo::finish(build_static(&mut build, architecture, &target_dir)?)?;
    let folder = target_dir.join("images");
    fs::create_dir_all(&folder)?;
    for controller in CONTROLLERS {
        let version = args.tag.as_deref().unwrap_or(VERSION);
        let tag = format!("{DEFAULT_REGISTRY}/{controller}:{version}");
        let platform = platform(controller, architecture, &target_dir, &args.origin)?;
        let size = platform.layer.len() as f64 / 1e6;
        let path = folder.join(format!("trimtab-{controller}.tar"));
        fs::write(&path, image(&tag, &[platform])?).with_context(|| path.display().to_string())?;
        println!("{tag}  {size:.1} MB unpacked  {}", path.display());
    }
    Ok(())
}

/// The image of a controller whose binary has been built into `target_dir`.
pub fn platform(
    controller: &str,
    architecture: Architecture,
    target_dir: &Path,
    origin: &Origin,
) -> anyhow::Result<Platform> {
    let name = format!("trimtab-{controller}");
    let command = reference::commands()
        .into_iter()
        .find(|it| it.get_name() == name);
    let description = command.and_then(|it| Some(it.get_about()?.to_string()));
    let mut labels = vec![
        ("title", name.clone()),
        ("description", description.unwrap_or_default()),
        ("version", VERSION.to_owned()),
        ("licenses", env!("CARGO_PKG_LICENSE").to_owned()),
        ("source", origin.source.clone()),
    ];
    labels.extend(origin.revision.clone().map(|it| ("revision", it)));
    let labels: BTreeMap<_, _> = labels
        .into_iter()
        .map(|(key, value)| (format!("org.opencontainers.image.{key}"), value))
        .collect();
    let config = json!({
        "os": "linux",
        "architecture": architecture.name(),
        "created": "1970-01-01T00:00:00Z",
        "config": { "Entrypoint": [format!("/{name}")], "User": USER, "Labels": labels },
    });
    let layer = archive(&[
        (
            "LICENSE",
            &fs::read(tools::workspace().join("LICENSE"))?,
            0o644,
        ),
        ("etc/", &[], 0o755),
        ("etc/nsswitch.conf", NAME_SERVICES.as_bytes(), 0o644),
        ("etc/ssl/", &[], 0o755),
        ("etc/ssl/certs/", &[], 0o755),
        (
            "etc/ssl/certs/ca-certificates.crt",
            public_authorities().as_bytes(),
            0o644,
        ),
        (
            &name,
            &fs::read(architecture.binary(target_dir, &name))?,
            0o755,
        ),
    ])?;
    Ok(Platform { config, layer })
}

/// From the lock file, and not from the builder's machine, which may trust private authorities.
fn public_authorities() -> String {
    let roots = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter();
    let blocks: Vec<_> = roots
        .map(|it| pem::Pem::new("CERTIFICATE", it.to_vec()))
        .collect();
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    let notice =
        "# Mozilla's roots, from the Common CA Database, under https://cdla.dev/permissive-2-0/\n";
    format!("{notice}{}", pem::encode_many_config(&blocks, config))
}

/// Has `cargo` build the four controllers. `outputs` is the folder whose path they may not hold.
pub fn build_static<'a>(
    cargo: &'a mut Command,
    architecture: Architecture,
    outputs: &Path,
) -> anyhow::Result<&'a mut Command> {
    let mut flags = vec![
        "-Ctarget-feature=+crt-static".to_owned(),
        "-Cstrip=symbols".to_owned(),
    ];
    flags.extend(without_own_paths(outputs)?);
    // Rust links this target with LLD, which can merge the functions that generics have made alike.
    if architecture == Architecture::Amd64 {
        flags.push("-Clink-arg=-Wl,--icf=all".to_owned());
    }
    Ok(cargo
        .args([
            "build",
            "--release",
            "--locked",
            "--target",
            architecture.target(),
        ])
        .args(CONTROLLERS.map(|controller| format!("--package=trimtab-{controller}")))
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")))
}

/// Panic messages name each dependency's source file, which would tie the bytes to the builder's home.
pub fn without_own_paths(outputs: &Path) -> anyhow::Result<[String; 2]> {
    let cargo_home = env::var_os("CARGO_HOME").context("run this by `cargo xtask`")?;
    let folders = [(Path::new(&cargo_home), "cargo"), (outputs, "target")];
    Ok(folders.map(|(path, name)| format!("--remap-path-prefix={}={name}", path.display())))
}
