//! `kubectl-trimtab` for each platform, and its Krew manifest.

use std::{fs, path::Path};

use anyhow::Context;
use serde_json::json;
use sha2::{Digest, Sha256};
use trimtab_lab::{oci, tools};

use crate::images::{Architecture, VERSION};

const NAME: &str = "kubectl-trimtab";
const COMPLETER: &str = "kubectl_complete-trimtab";

/// `source` is the repository's URL, under which the archives will be a release's assets.
pub fn add(folder: &Path, builds: &Path, macos: Option<&Path>, source: &str) -> anyhow::Result<()> {
    let completer = tools::workspace().join("crates").join(NAME).join(COMPLETER);
    fs::copy(&completer, folder.join(COMPLETER))?;
    fs::copy(Architecture::Amd64.binary(builds, NAME), folder.join(NAME))?;
    let mut platforms = Vec::new();
    for architecture in Architecture::BOTH {
        let arch = architecture.name();
        let for_linux = ("linux", architecture.binary(builds, NAME));
        let for_macos = macos.map(|it| ("darwin", it.join(arch).join(NAME)));
        for (os, binary) in [for_linux].into_iter().chain(for_macos) {
            let binary = fs::read(&binary).with_context(|| binary.display().to_string())?;
            let archive = oci::gzip(&oci::archive(&[
                (NAME, &binary, 0o755),
                (COMPLETER, &fs::read(&completer)?, 0o755),
                (
                    "LICENSE",
                    &fs::read(tools::workspace().join("LICENSE"))?,
                    0o644,
                ),
            ])?)?;
            let file = format!("{NAME}-{os}-{arch}.tar.gz");
            platforms.push(json!({
                "selector": { "matchLabels": { "os": os, "arch": arch } },
                "uri": format!("{source}/releases/download/v{VERSION}/{file}"),
                "sha256": format!("{:x}", Sha256::digest(&archive)),
                "bin": NAME,
            }));
            fs::write(folder.join(file), archive)?;
        }
    }
    let manifest = json!({
        "apiVersion": "krew.googlecontainertools.github.com/v1alpha2",
        "kind": "Plugin",
        "metadata": { "name": "trimtab" },
        "spec": {
            "version": format!("v{VERSION}"),
            "homepage": source,
            "shortDescription": "Explain endpoints, and steer Cluster API rollouts",
            "description": "Finds stale endpoints and says why a Pod takes no traffic, on any cluster. Where Trimtab's controllers run, it shows their status, and approves the rollouts that they hold.",
            "platforms": platforms,
        },
    });
    // Krew wants the file to be named like the plugin.
    Ok(fs::write(
        folder.join("trimtab.yaml"),
        serde_yaml::to_string(&manifest)?,
    )?)
}
