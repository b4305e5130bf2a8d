//! One OCI image for each controller: a static binary and little else, the same bytes at every build.

use std::{
    collections::BTreeMap,
    env::{self, consts::ARCH},
    fs,
    path::Path,
};

use anyhow::{Context, bail};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use trimtab_lab::{suite::CONTROLLERS, tools};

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
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let architecture = match ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => bail!("images are built on and for amd64 or arm64, not {other}"),
    };
    let target = format!("{ARCH}-unknown-linux-gnu");
    compile(&target)?;
    let folder = tools::target_dir().join("images");
    fs::create_dir_all(&folder)?;
    for (controller, command) in CONTROLLERS.into_iter().zip(reference::commands()) {
        let name = command.get_name();
        let binary = fs::read(tools::target_dir().join(&target).join("release").join(name))?;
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
            (
                "LICENSE",
                &fs::read(tools::workspace().join("LICENSE"))?,
                0o644,
            ),
            ("etc/", &[], 0o755),
            ("etc/nsswitch.conf", NAME_SERVICES.as_bytes(), 0o644),
            (name, &binary, 0o755),
        ])?;
        let tag = format!("trimtab.dev/{controller}:{VERSION}");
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

fn compile(target: &str) -> anyhow::Result<()> {
    let cargo_home = env::var_os("CARGO_HOME").context("run this by `cargo xtask`")?;
    // Panic messages name each dependency's source file, which would tie the bytes to the builder's home.
    let flags = [
        "-Ctarget-feature=+crt-static".to_owned(),
        "-Cstrip=symbols".to_owned(),
        format!(
            "--remap-path-prefix={}=cargo",
            Path::new(&cargo_home).display()
        ),
        format!(
            "--remap-path-prefix={}=target",
            tools::target_dir().display()
        ),
    ];
    let mut build = cargo::command(&["build", "--release", "--locked", "--target", target]);
    build.args(CONTROLLERS.map(|controller| format!("--package=trimtab-{controller}")));
    cargo::finish(build.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")))
}

/// An OCI layout with Docker's `manifest.json` beside it, as `docker save` writes, so both kinds of tool load it.
fn image(tag: &str, mut config: Value, layer: &[u8]) -> anyhow::Result<Vec<u8>> {
    let hash = |blob: &[u8]| format!("{:x}", Sha256::digest(blob));
    let path = |blob: &[u8]| format!("blobs/sha256/{}", hash(blob));
    let media_type = |kind: &str| format!("application/vnd.oci.image.{kind}");
    let descriptor = |kind: &str, blob: &[u8]| json!({ "mediaType": media_type(kind), "digest": format!("sha256:{}", hash(blob)), "size": blob.len() });

    let layer_entry = descriptor("layer.v1.tar", layer);
    config["rootfs"] = json!({ "type": "layers", "diff_ids": [layer_entry["digest"]] });
    let platform = json!({ "os": config["os"], "architecture": config["architecture"] });
    let config = serde_json::to_vec(&config)?;
    let manifest = serde_json::to_vec(&json!({
        "schemaVersion": 2,
        "mediaType": media_type("manifest.v1+json"),
        "config": descriptor("config.v1+json", &config),
        "layers": [layer_entry],
    }))?;
    let mut entry = descriptor("manifest.v1+json", &manifest);
    entry["platform"] = platform;
    entry["annotations"] =
        json!({ "io.containerd.image.name": tag, "org.opencontainers.image.ref.name": VERSION });
    let index = json!({ "schemaVersion": 2, "mediaType": media_type("index.v1+json"), "manifests": [entry] });
    let for_docker =
        json!([{ "Config": path(&config), "RepoTags": [tag], "Layers": [path(layer)] }]);
    archive(&[
        ("blobs/", &[], 0o755),
        ("blobs/sha256/", &[], 0o755),
        (&path(layer), layer, 0o644),
        (&path(&config), &config, 0o644),
        (&path(&manifest), &manifest, 0o644),
        ("index.json", index.to_string().as_bytes(), 0o644),
        ("manifest.json", for_docker.to_string().as_bytes(), 0o644),
        ("oci-layout", br#"{"imageLayoutVersion":"1.0.0"}"#, 0o644),
    ])
}

/// A tar of paths, contents and modes, all root's and from 1970. A path that ends in `/` is a folder.
fn archive(entries: &[(&str, &[u8], u32)]) -> anyhow::Result<Vec<u8>> {
    let mut builder = tar::Builder::new(Vec::new());
    for &(path, content, mode) in entries {
        let mut header = tar::Header::new_ustar();
        header.set_entry_type(if path.ends_with('/') {
            tar::EntryType::Directory
        } else {
            tar::EntryType::Regular
        });
        header.set_size(content.len() as u64);
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        builder.append_data(&mut header, path, content)?;
    }
    Ok(builder.into_inner()?)
}
