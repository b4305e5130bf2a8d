//! Where the programs that the lab runs are found. `cargo xtask` puts them there.

use std::{
    env,
    path::{Path, PathBuf},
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

/// The Kubernetes release under test: `TRIMTAB_TEST_KUBERNETES`, such as `1.33`.
pub fn kubernetes() -> String {
    env::var("TRIMTAB_TEST_KUBERNETES").unwrap_or(DEFAULT_KUBERNETES.into())
}

/// The folder that `KUBEBUILDER_ASSETS` names, to be used in place of any download.
pub fn own_assets() -> Option<PathBuf> {
    env::var_os("KUBEBUILDER_ASSETS")
        .filter(|folder| !folder.is_empty())
        .map(PathBuf::from)
}

/// Where `program` is, or will be once fetched.
pub fn location(program: &str) -> PathBuf {
    let fetched = target_dir().join("tools");
    let of_control_plane = program.starts_with("kube") || program == "etcd";
    match own_assets().map(|folder| folder.join(program)) {
        Some(own) if of_control_plane || own.exists() => own,
        // Only the API server varies: the controller manager is the oracle, and stays 1.34.
        _ if program == "kube-apiserver" && kubernetes() != DEFAULT_KUBERNETES => {
            fetched.join(kubernetes()).join(program)
        }
        _ => fetched.join(program),
    }
}

/// The path of `program`, which must exist.
pub fn find(program: &str) -> PathBuf {
    let path = location(program);
    assert!(
        path.exists(),
        "{} is missing: `cargo xtask test` fetches it, unless KUBEBUILDER_ASSETS is set",
        path.display()
    );
    path
}
