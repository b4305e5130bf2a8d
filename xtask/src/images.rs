//! One OCI image for each controller: a static binary and little else, the same bytes at every build.

use std::{
    collections::BTreeMap,
    env::{self, consts::ARCH},
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use serde_json::json;
use trimtab_lab::{
    oci::{archive, image},
    suite::CONTROLLERS,
    tools,
};

use crate::{cargo, reference};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The user that distroless images call `nonroot`.
const USER: &str = "65532:65532";
/// glibc has these two built in. Any other would be a shared library, which the image lacks.
const NAME_SERVICES: &str = "passwd: files\nhosts: files dns\n";

#[derive(clap::Args)]
pub struct Args {
    /// The URL of the source, for the images' labels
    #[arg(long, default_value = "https://trimtab.dev")]
    source: String,
    /// The commit, for the images' labels
    #[arg(long)]
    revision: Option<String>,
    /// Build the sources in this folder, such as an earlier release's, into its own target/images
    #[arg(long, value_name = "FOLDER", requires = "tag")]
    workspace: Option<PathBuf>,
    /// The images' tag. Default: the version
    #[arg(long)]
    tag: Option<String>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let architecture = match ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => bail!("images are built on and for amd64 or arm64, not {other}"),
    };
    let target = format!("{ARCH}-unknown-linux-gnu");
    let (workspace, target_dir) = match &args.workspace {
        Some(folder) => (folder.clone(), std::path::absolute(folder.join("target"))?),
        None => (tools::workspace().to_owned(), tools::target_dir()),
    };
    compile(&workspace, &target_dir, &target)?;
    let folder = target_dir.join("images");
    fs::create_dir_all(&folder)?;
    for (controller, command) in CONTROLLERS.into_iter().zip(reference::commands()) {
        let name = command.get_name();
        let binary = fs::read(target_dir.join(&target).join("release").join(name))?;
        let mut labels = vec![
            ("title", name.to_owned()),
            (
                "description",
                command
                    .get_about()
                    .map(ToString::to_string)
                    .unwrap_or_default(),
            ),
            ("version", VERSION.to_owned()),
            ("licenses", env!("CARGO_PKG_LICENSE").to_owned()),
            ("source", args.source.clone()),
        ];
        labels.extend(args.revision.clone().map(|revision| ("revision", revision)));
        let labels: BTreeMap<_, _> = labels
            .into_iter()
            .map(|(key, value)| (format!("org.opencontainers.image.{key}"), value))
            .collect();
        let config = json!({
            "os": "linux",
            "architecture": architecture,
            "created": "1970-01-01T00:00:00Z",
            "config": { "Entrypoint": [format!("/{name}")], "User": USER, "Labels": labels },
        });
        let layer = archive(&[
            ("LICENSE", &fs::read(workspace.join("LICENSE"))?, 0o644),
            ("etc/", &[], 0o755),
            ("etc/nsswitch.conf", NAME_SERVICES.as_bytes(), 0o644),
            (name, &binary, 0o755),
        ])?;
        let tag = format!(
            "trimtab.dev/{controller}:{}",
            args.tag.as_deref().unwrap_or(VERSION)
        );
        let image = image(&tag, config, &layer)?;
        let path = folder.join(format!("{name}.tar"));
        fs::write(&path, &image).with_context(|| path.display().to_string())?;
        println!(
            "{tag}  {:.1} MB  {}",
            image.len() as f64 / 1e6,
            path.display()
        );
    }
    Ok(())
}

fn compile(workspace: &Path, target_dir: &Path, target: &str) -> anyhow::Result<()> {
    let cargo_home = env::var_os("CARGO_HOME").context("run this by `cargo xtask`")?;
    // Panic messages name each dependency's source file, which would tie the bytes to the builder's home.
    let mut flags = vec![
        "-Ctarget-feature=+crt-static".to_owned(),
        "-Cstrip=symbols".to_owned(),
        format!(
            "--remap-path-prefix={}=cargo",
            Path::new(&cargo_home).display()
        ),
        format!("--remap-path-prefix={}=target", target_dir.display()),
    ];
    // Rust links this target with LLD, which can merge the functions that generics have made alike.
    if target.starts_with("x86_64") {
        flags.push("-Clink-arg=-Wl,--icf=all".to_owned());
    }
    let mut build = cargo::command(&["build", "--release", "--locked", "--target", target]);
    build.args(CONTROLLERS.map(|controller| format!("--package=trimtab-{controller}")));
    build
        .current_dir(workspace)
        .env("CARGO_TARGET_DIR", target_dir);
    cargo::finish(build.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")))
}
