//! `cargo install`, outside the checkout.

use super::*;

#[test]
fn from_git() {
    let builds = tools::target_dir().join("install");
    let root = builds.join("git");
    if !network::is_private() {
        for controller in CONTROLLERS {
            // Unoptimised, and with one folder for all four builds, to spare time.
            let mut install = cargo(&["install", "--debug", "--force", "--locked"]);
            install
                .current_dir(scratch_dir())
                .env("CARGO_PROFILE_DEV_DEBUG", "false")
                .arg("--target-dir")
                .arg(&builds)
                .arg("--root")
                .arg(&root)
                .arg(format!("--git=file://{}", tools::workspace().display()));
            run(install.arg(format!("trimtab-{controller}"))).succeeded();
        }
    }
    in_private_network(|| drop(suite::exercise(&suite::cluster(), &root.join("bin"))));
}
