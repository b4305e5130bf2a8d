//! Makes what the `node` suite boots: a Debian root file system, a release, and the last release's images.

use std::{env, fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use anyhow::Context;
use trimtab_lab::tools;

use crate::{cargo::finish, release};

const PACKAGES: &str = "linux-image-cloud-amd64,containerd,runc,containernetworking-plugins,nftables,iptables,busybox-static,iproute2,kmod,socat";
/// Whatever changes between runs is on a second disk, so the first can be kept.
const INIT: &str = "#!/bin/sh\nmount /dev/vdb /mnt && exec sh /mnt/start.sh\n";

pub fn prepare() -> anyhow::Result<()> {
    let folder = tools::target_dir().join("node");
    fs::create_dir_all(&folder)?;
    if !folder.join("root.img").exists() {
        make_root(&folder)
            .context("cannot make the Node's disk, which takes root, debootstrap and e2fsprogs")?;
    }
    release::ensure()?;
    build_release(&folder.join("released"))
}

fn make_root(folder: &Path) -> anyhow::Result<()> {
    let tree = tempfile::tempdir_in(folder)?;
    let root = tree.path().join("root");
    // In a mount namespace of its own, so that an interrupted run leaves no /proc mounted in the tree.
    finish(
        Command::new("unshare")
            .args(["--mount", "debootstrap", "--variant=minbase"])
            .args(["--include", PACKAGES, "bookworm"])
            .arg(&root),
    )?;
    fs::write(root.join("start"), INIT)?;
    fs::set_permissions(root.join("start"), fs::Permissions::from_mode(0o755))?;
    for file in ["vmlinuz", "initrd.img", "bin/busybox"] {
        let name = file.trim_start_matches("bin/");
        fs::copy(root.join(file), folder.join(name)).context(file)?;
    }
    let disk = tree.path().join("root.img");
    finish(
        Command::new("mke2fs")
            .args(["-q", "-t", "ext4", "-d"])
            .args([&root, &disk])
            .arg("6G"),
    )?;
    Ok(fs::rename(disk, folder.join("root.img"))?)
}

/// Unoptimised, since these images only have to run until they are replaced.
fn build_release(sources: &Path) -> anyhow::Result<()> {
    fs::create_dir_all(sources)?;
    let archive = sources.with_extension("tar");
    finish(
        Command::new("git")
            .current_dir(tools::workspace())
            .args(["archive", tools::RELEASED, "--output"])
            .arg(&archive),
    )?;
    tar::Archive::new(fs::File::open(&archive)?).unpack(sources)?;
    finish(
        Command::new(env::current_exe()?)
            .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0")
            .env("CARGO_PROFILE_RELEASE_LTO", "off")
            .args(["images", "--tag", tools::RELEASED, "--workspace"])
            .arg(sources),
    )
}
