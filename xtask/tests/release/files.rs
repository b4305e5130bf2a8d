//! The files of a release besides its images.

use trimtab_lab::kinds::*;

use super::*;

fn read(file: &str) -> String {
    fs::read_to_string(tools::dist(file)).unwrap()
}

#[test]
fn every_file_has_its_checksum_and_krew_finds_the_plugin() {
    let mut check = Command::new("sha256sum");
    let checked = run(check
        .current_dir(tools::dist(""))
        .args(["--check", "SHA256SUMS"]))
    .succeeded();
    assert_eq!(
        checked.lines().count() + 1,
        fs::read_dir(tools::dist("")).unwrap().count()
    );
    let manifest: Value = serde_yaml::from_str(&read("trimtab.yaml")).unwrap();
    assert_eq!(items(&manifest["spec"]["platforms"]).count(), 2);
    for platform in items(&manifest["spec"]["platforms"]) {
        let file = text(&platform["uri"]).rsplit('/').next().unwrap();
        assert!(read("SHA256SUMS").contains(&format!("{}  {file}\n", text(&platform["sha256"]))));
        let folder = scratch_dir();
        untar(&tools::dist(file), &folder);
        assert!(folder.join(text(&platform["bin"])).is_file());
    }
}

#[test]
fn each_sbom_lists_the_crates_of_its_own_image() {
    for controller in CONTROLLERS {
        for architecture in ["amd64", "arm64"] {
            let sbom = read(&format!(
                "trimtab-{controller}-linux-{architecture}.spdx.json"
            ));
            let sbom: Value = serde_json::from_str(&sbom).unwrap();
            let has = |name| items(&sbom["packages"]).any(|it| it["name"] == name);
            assert!(has("rustls") && has("kube") && !has("trimtab-lab"));
            assert_eq!(has("hickory-resolver"), controller == "endpoints");
        }
    }
}

#[test]
fn the_charts_have_no_links_and_the_one_file_installs_apply() {
    let cluster = Cluster::start();
    for controller in CONTROLLERS {
        let chart = tools::dist(&format!(
            "trimtab-{controller}-{}.tgz",
            env!("CARGO_PKG_VERSION")
        ));
        let listing = run(Command::new("tar").arg("-tvzf").arg(chart)).succeeded();
        assert!(listing.lines().all(|it| it.starts_with('-')), "{listing}");
        assert!(listing.contains("charts/common/templates/_workload.tpl"));
    }
    let apply = |name: &str| {
        let file = tools::dist(&format!("trimtab-{name}.yaml"));
        cluster
            .kubectl(&["apply", "-f", file.to_str().unwrap()])
            .succeeded();
    };
    let first_argument = |name| {
        let kind = Kind::new("apps/v1", "Deployment", "deployments");
        let mut deployment = cluster.within("kube-system").get(kind, name);
        deployment["spec"]["template"]["spec"]["containers"][0]["args"][0].take()
    };
    CONTROLLERS.into_iter().for_each(apply);
    assert_eq!(first_argument("trimtab-endpoints"), "--dry-run");
    ["endpoints-annotated", "safeguards", "crds"]
        .into_iter()
        .for_each(apply);
    assert_eq!(first_argument("trimtab-endpoints"), "--services=annotated");
    assert_eq!(
        first_argument("trimtab-machinedeployment"),
        "--controllers=safeguards"
    );
    assert_eq!(cluster.list(CRD).len(), 3);
}
