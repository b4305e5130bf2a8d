//! `cargo install`, outside the checkout.

use super::*;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Installs each controller with the arguments that `source` gives for its crate, and sees it work.
fn install_and_try(name: &str, source: impl FnOnce(&Path) -> Box<dyn Fn(&str) -> Vec<String>>) {
    let root = tools::target_dir().join("install").join(name);
    if !network::is_private() {
        let outside = scratch_dir();
        let source = source(&outside);
        for controller in CONTROLLERS {
            // Unoptimised, and with one folder for all eight builds, to spare time.
            let mut install = cargo(&["install", "--debug", "--force", "--locked"]);
            install
                .current_dir(&outside)
                .env("CARGO_PROFILE_DEV_DEBUG", "false");
            install
                .arg("--target-dir")
                .arg(tools::target_dir().join("install"))
                .arg("--root")
                .arg(&root);
            run(install.args(source(&format!("trimtab-{controller}")))).succeeded();
        }
    }
    in_private_network(|| drop(suite::exercise(&suite::cluster(), &root.join("bin"))));
}

#[test]
fn from_git() {
    install_and_try("git", |_| {
        Box::new(|name| {
            vec![
                "--git".into(),
                format!("file://{}", tools::workspace().display()),
                name.into(),
            ]
        })
    });
}

#[test]
fn from_packages() {
    install_and_try("packages", |outside| {
        let names: Vec<_> = CONTROLLERS
            .iter()
            .chain(&["common"])
            .map(|it| format!("trimtab-{it}"))
            .collect();
        let mut package = cargo(&["package", "--no-verify", "--allow-dirty", "--locked"]);
        run(package.args(names.iter().flat_map(|name| ["--package", name]))).succeeded();
        for name in names {
            untar(
                &tools::target_dir().join(format!("package/{name}-{VERSION}.crate")),
                outside,
            );
        }
        // The shared crate is not in the registry until it is published.
        let common = outside.join(format!("trimtab-common-{VERSION}"));
        let patch = format!(
            "--config=patch.crates-io.trimtab-common.path={}",
            json!(common)
        );
        Box::new(move |name| vec![patch.clone(), format!("--path={name}-{VERSION}")])
    });
}
