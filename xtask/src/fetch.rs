//! Fetches the programs that the lab runs from conda-forge, pinned by checksum.

use std::{
    fs,
    io::{Cursor, Read},
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use rattler_conda_types::{Channel, ChannelConfig, Subdir};
use sha2::{Digest, Sha256};
use trimtab_lab::tools;
use ureq::tls::{RootCerts, TlsConfig};

struct Package {
    file: &'static str,
    sha256: &'static str,
    programs: &'static [&'static str],
}

const SERVER: &[&str] = &["kube-apiserver"];

const PACKAGES: &[Package] = &[
    Package {
        file: "kubernetes-server-1.34.3-h6950dcc_0.conda",
        sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
        programs: &[
            "kube-apiserver",
            "kube-controller-manager",
            "kube-scheduler",
        ],
    },
    Package {
        file: "kubernetes-node-1.34.3-h6950dcc_0.conda",
        sha256: "d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16",
        programs: &["kube-proxy", "kubelet"],
    },
    Package {
        file: "kubernetes-server-1.33.4-hc050d84_0.conda",
        sha256: "a961963d4f91b4763933e3ca79fe67572a9a3a3826b1dfea4e159d0aca2f4cb9",
        programs: SERVER,
    },
    Package {
        file: "kubernetes-server-1.31.4-h6d84b8b_0.conda",
        sha256: "ff4ff75dcfa1b8642d89129c31eca5b10898364553d1e4a8815766a5e8a636f8",
        programs: SERVER,
    },
    Package {
        file: "kubernetes-client-1.34.3-h6950dcc_0.conda",
        sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
        programs: &["kubectl"],
    },
    Package {
        file: "etcd-3.4.16-ha8f183a_0.tar.bz2",
        sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
        programs: &["etcd"],
    },
    Package {
        file: "kubernetes-helm-4.2.0-h519d9b9_0.conda",
        sha256: "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
        programs: &["helm"],
    },
    Package {
        file: "prometheus-2.34.0-ha8f183a_0.tar.bz2",
        sha256: "8fa3d0b91d722c2e98ce9f74f497f9e5a7134f60cd9454766a84bd887b948954",
        programs: &["prometheus"],
    },
    Package {
        file: "actionlint-1.7.12-h8bc977c_0.conda",
        sha256: "1fff5ee0d83045ef90104ca83f52b4c44feb4ab2036fc7903fe9733f50721209",
        programs: &["actionlint"],
    },
    Package {
        file: "cargo-deny-0.19.0-hb17b654_0.conda",
        sha256: "2fde7b941f0dbffabd1bbf73bd28bc7f68b122b3aa096fb8da26feca76000ce8",
        programs: &["cargo-deny"],
    },
    Package {
        file: "syft-1.44.0-hfc2019e_0.conda",
        sha256: "52dd0df33a38f6c4d226431bba6da36e6af9a7ed85d1f30c6909bb307bca5f90",
        programs: &["syft"],
    },
];

/// As [`ensure`], and prints the version of each, so that a result says what it was had on.
pub fn ensure_and_announce(programs: &[&str]) -> anyhow::Result<()> {
    ensure(programs)?;
    let describe = |program: &&str| match tools::version(program) {
        Some(version) => format!("{program} {version}"),
        None => (*program).to_owned(),
    };
    let all: Vec<_> = programs.iter().map(describe).collect();
    println!("Using {}.", all.join(", "));
    Ok(())
}

/// Prints the version of Cluster API's programs, as `clusterctl` gives it.
pub fn announce_cluster_api() -> anyhow::Result<()> {
    let folder = tools::folder_in("TRIMTAB_TEST_CAPI")
        .context("TRIMTAB_TEST_CAPI must name the folder of Cluster API's programs")?;
    let version = tools::version_of(&folder.join("clusterctl"));
    println!(
        "Using Cluster API {} from {}.",
        version.as_deref().unwrap_or("of unknown version"),
        folder.display()
    );
    Ok(())
}

/// Makes sure that the lab will find each of `programs`.
pub fn ensure(programs: &[&str]) -> anyhow::Result<()> {
    for program in programs {
        let path = tools::location(program);
        if path.exists() {
            continue;
        }
        if let Some(folder) = tools::own_assets().filter(|folder| path.starts_with(folder)) {
            bail!(
                "KUBEBUILDER_ASSETS names {}, which has no {program}",
                folder.display()
            );
        }
        ensure!(
            Subdir::current() == Some(Subdir::Linux64),
            "{program} is pinned for x86-64 Linux only: name a folder that has it in KUBEBUILDER_ASSETS"
        );
        let release = format!("-{}.", tools::kubernetes());
        let fits = |it: &&Package| {
            it.programs.contains(program) && (*program != SERVER[0] || it.file.contains(&release))
        };
        let package = PACKAGES.iter().find(fits).with_context(|| {
            format!(
                "no {program} is pinned for Kubernetes {}",
                tools::kubernetes()
            )
        })?;
        let wanted: Vec<_> = programs
            .iter()
            .copied()
            .filter(|it| it == program || (*it != SERVER[0] && package.programs.contains(it)))
            // What is there already may be the user's own.
            .filter(|it| !tools::location(it).exists())
            .collect();
        read_package(Subdir::Linux64, package.file, package.sha256, |tar| {
            install(&wanted, tar)
        })?;
        ensure!(path.exists(), "{} has no {program}", package.file);
    }
    Ok(())
}

/// Fetches a package, and has `read` take the tar of its files.
pub fn read_package(
    subdir: Subdir,
    file: &str,
    sha256: &str,
    read: impl FnOnce(&mut dyn Read) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let archive = download(subdir, file, sha256)
        .with_context(|| format!("fetching {file} from conda-forge"))?;
    unpack(file, &archive, read).with_context(|| format!("unpacking {file}"))
}

fn download(subdir: Subdir, file: &str, sha256: &str) -> anyhow::Result<Vec<u8>> {
    let channel = Channel::from_name(
        "conda-forge",
        &ChannelConfig::default_with_root_dir(tools::target_dir()),
    );
    let url = channel.platform_url(subdir).join(file)?;
    #[expect(deprecated, reason = "the provider that the controllers use")]
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .timeout_global(Some(Duration::from_mins(30)));
    let body = ureq::Agent::from(config.build())
        .get(url.as_str())
        .call()?
        .into_body();
    eprintln!("Fetching {file}");
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left")?;
    let progress = ProgressBar::new(body.content_length().unwrap_or(0)).with_style(style);
    let mut archive = Vec::new();
    progress
        .wrap_read(body.into_reader())
        .read_to_end(&mut archive)?;
    progress.finish_and_clear();
    let checksum = format!("{:x}", Sha256::digest(&archive));
    ensure!(
        checksum == sha256,
        "its sha256 is {checksum}, not the pinned {sha256}"
    );
    Ok(archive)
}

fn unpack(
    file: &str,
    archive: &[u8],
    read: impl FnOnce(&mut dyn Read) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    if file.ends_with(".tar.bz2") {
        return read(&mut bzip2::read::MultiBzDecoder::new(archive));
    }
    let payload = format!("pkg-{}.tar.zst", file.trim_end_matches(".conda"));
    let mut zip = zip::ZipArchive::new(Cursor::new(archive))?;
    read(&mut zstd::Decoder::new(zip.by_name(&payload)?)?)
}

fn install(programs: &[&str], tar: impl Read) -> anyhow::Result<()> {
    for entry in tar::Archive::new(tar).entries()? {
        let mut entry = entry?;
        let inside = entry.path()?.into_owned();
        let Some(program) = programs
            .iter()
            .find(|program| inside == Path::new("bin").join(program))
        else {
            continue;
        };
        let path = tools::location(program);
        let folder = path.parent().context("a folder")?;
        fs::create_dir_all(folder)?;
        // Renamed into place, so that an interrupted run leaves no half of a program.
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        std::io::copy(&mut entry, &mut file)?;
        file.as_file()
            .set_permissions(fs::Permissions::from_mode(0o755))?;
        file.persist(path)?;
    }
    Ok(())
}
