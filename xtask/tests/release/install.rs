//! `cargo install`, outside the checkout.

use super::*;

#[test]
fn the_readmes_first_step_runs_with_the_plugin_from_git() {
    let builds = tools::target_dir().join("install");
    let root = builds.join("git");
    if !network::is_private() {
        // Unoptimised, to spare time. The plugin holds all four controllers' code.
        let mut install = cargo(&["install", "--debug", "--force", "--locked"]);
        install
            .current_dir(scratch_dir())
            .env("CARGO_PROFILE_DEV_DEBUG", "false")
            .arg("--target-dir")
            .arg(&builds)
            .arg("--root")
            .arg(&root)
            .arg(format!("--git=file://{}", tools::workspace().display()));
        run(install.arg("kubectl-trimtab")).succeeded();
    }
    in_private_network(|| {
        let cluster = Cluster::start();
        cluster
            .within("default")
            .create(kinds::SERVICE, fixtures::service("web"));
        let readme = fs::read_to_string(tools::workspace().join("README.md")).unwrap();
        let first_step = readme
            .lines()
            .find(|it| it.starts_with("kubectl trimtab"))
            .unwrap();
        let kubectl = tools::find("kubectl");
        let path = std::env::join_paths([&root.join("bin"), kubectl.parent().unwrap()]).unwrap();
        let mut shell = Command::new("/bin/sh");
        shell
            .current_dir(scratch_dir())
            .env("PATH", path)
            .args(["-c", first_step]);
        let output = run(shell.env("KUBECONFIG", cluster.kubeconfig("person")));
        // No controller keeps the Service.
        assert!(
            output.code == 1 && output.stdout.contains("default/web"),
            "{output:?}"
        );
    });
}
