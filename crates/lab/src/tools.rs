//! Where the programs that the lab runs are found. `cargo xtask` puts them there.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

/// The Kubernetes release that is used unless another is asked for.
pub const DEFAULT_KUBERNETES: &str = "1.34";

/// The workspace's root.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(2)
        .expect("the lab is in crates/lab")
}

/// The last release's commit.
pub const RELEASED: &str = "025d3e3";

/// The YAML examples of a page in `docs/`, in order.
pub fn examples(page: &str) -> Vec<String> {
    let page = std::fs::read_to_string(workspace().join("docs").join(page)).expect("a page");
    let blocks = page.split("```yaml\n").skip(1);
    blocks
        .filter_map(|rest| Some(rest.split_once("```")?.0.to_owned()))
        .collect()
}

/// Cargo's output folder.
pub fn target_dir() -> PathBuf {
    workspace().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// A file that `cargo xtask release` has built.
pub fn dist(name: &str) -> PathBuf {
    let path = target_dir().join("dist").join(name);
    assert!(
        path.exists(),
        "{} is missing: run `cargo xtask release`",
        path.display()
    );
    path
}

/// The pinned Kubernetes release that is asked for: `TRIMTAB_TEST_KUBERNETES`, such as `1.33`.
pub fn kubernetes() -> String {
    env::var("TRIMTAB_TEST_KUBERNETES").unwrap_or(DEFAULT_KUBERNETES.into())
}

/// The minor version of the API server under test, wherever it comes from: 36 for 1.36.2.
pub fn server_minor() -> u32 {
    static MINOR: LazyLock<u32> = LazyLock::new(|| {
        version("kube-apiserver")
            .and_then(|version| version.split('.').nth(1)?.parse().ok())
            .expect("kube-apiserver gives its version")
    });
    *MINOR
}

/// The folder that `variable` names. A relative path starts at the workspace's root.
pub fn folder_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable)
        .filter(|folder| !folder.is_empty())
        .map(|folder| workspace().join(folder))
}

/// The folder that `KUBEBUILDER_ASSETS` names, whose programs are used in place of the pinned ones.
pub fn own_assets() -> Option<PathBuf> {
    folder_in("KUBEBUILDER_ASSETS")
}

/// Where `program` is, or will be once fetched.
pub fn location(program: &str) -> PathBuf {
    let fetched = target_dir().join("tools");
    // These two are what the variable is set for: a misspelt folder must not pass on the pinned ones.
    let is_required = ["etcd", "kube-apiserver"].contains(&program);
    match own_assets().map(|folder| folder.join(program)) {
        Some(own) if is_required || own.exists() => own,
        // Only the API server varies: the controller manager is the oracle, and stays 1.34.
        _ if program == "kube-apiserver" && kubernetes() != DEFAULT_KUBERNETES => {
            fetched.join(kubernetes()).join(program)
        }
        _ => fetched.join(program),
    }
}

/// The version that `program` gives for itself, such as `1.36.2`. Some builds give none.
pub fn version(program: &str) -> Option<String> {
    version_of(&find(program))
}

/// As [`version`], for the program at `path`.
pub fn version_of(path: &Path) -> Option<String> {
    let args: &[&str] = match path.file_name()?.to_str()? {
        "kubectl" => &["version", "--client"],
        "helm" => &["version", "--short"],
        "clusterctl" => &["version", "--output=short"],
        _ => &["--version"],
    };
    let mut command = Command::new(path);
    // clusterctl would otherwise ask GitHub for its newest release.
    command.env("CLUSTERCTL_DISABLE_VERSIONCHECK", "true");
    let output = command.args(args).output().ok()?;
    let printed = String::from_utf8_lossy(&output.stdout);
    let words = printed.lines().next()?.split([' ', '+']);
    words
        .map(|word| word.trim_start_matches('v'))
        .find(|word| word.starts_with(|it: char| it.is_ascii_digit()))
        .map(String::from)
}

/// Has a Go program spend memory to save CPU time: collecting garbage is a quarter of an API server's start, and
/// spare threads spin between small requests.
pub(crate) const FRUGAL: [(&str, &str); 3] = [
    ("GOGC", "400"),
    ("GOMEMLIMIT", "768MiB"),
    ("GOMAXPROCS", "1"),
];

/// The path of `program`, which must exist.
pub fn find(program: &str) -> PathBuf {
    let path = location(program);
    assert!(
        path.exists(),
        "{} is missing: `cargo xtask test` fetches it, unless KUBEBUILDER_ASSETS should have it",
        path.display()
    );
    path
}
