//! Each image, as skopeo reads it and as it runs inside its own root.

use std::{net::UdpSocket, path::PathBuf, sync::Once};

use super::*;

fn build() {
    run(Command::new(env!("CARGO_BIN_EXE_xtask")).arg("images")).succeeded();
}

fn archive(controller: &str) -> PathBuf {
    static BUILT: Once = Once::new();
    if !network::is_private() {
        BUILT.call_once(build);
    }
    tools::target_dir().join(format!("images/trimtab-{controller}.tar"))
}

fn skopeo(args: &[&str]) -> String {
    run(Command::new("skopeo").arg("--insecure-policy").args(args)).succeeded()
}

/// The image's root, and how it is to be run.
fn unpack(controller: &str) -> (PathBuf, Value) {
    let layout = scratch_dir();
    let root = scratch_dir();
    untar(&archive(controller), &layout);
    let json = |path: &str| {
        serde_json::from_slice::<Value>(&fs::read(layout.join(path)).unwrap()).unwrap()
    };
    let manifest = json("manifest.json")[0].take();
    items(&manifest["Layers"]).for_each(|layer| untar(&layout.join(text(layer)), &root));
    (root, json(text(&manifest["Config"]))["config"].take())
}

#[test]
fn each_image_is_small_bare_labelled_and_free_of_its_builder() {
    for controller in CONTROLLERS {
        let path = archive(controller);
        let name = format!("trimtab-{controller}");
        let bytes = fs::read(&path).unwrap();
        assert!(bytes.len() < 20_000_000, "{name} has {} bytes", bytes.len());
        let tag = format!("trimtab.dev/{controller}:{}", env!("CARGO_PKG_VERSION"));
        for source in [
            format!("oci-archive:{}", path.display()),
            format!("docker-archive:{}:{tag}", path.display()),
        ] {
            // A copy checks every digest.
            skopeo(&["copy", &source, &format!("dir:{}", scratch_dir().display())]);
            let config = serde_json::from_str::<Value>(&skopeo(&["inspect", "--config", &source]))
                .unwrap()["config"]
                .take();
            let label =
                |key: &str| text(&config["Labels"][format!("org.opencontainers.image.{key}")]);
            assert_eq!(
                [text(&config["User"]), label("title"), label("version")],
                ["65532:65532", &name, env!("CARGO_PKG_VERSION")]
            );
            assert!(
                ["source", "description", "licenses"]
                    .iter()
                    .all(|key| !label(key).is_empty())
            );
        }
        let root = unpack(controller).0;
        let files =
            run(Command::new("find")
                .current_dir(&root)
                .args(["-type", "f", "-executable"]))
            .succeeded();
        assert_eq!(files, format!("./{name}\n"));
        let content = String::from_utf8_lossy(&bytes);
        for folder in [
            tools::workspace().to_owned(),
            std::env::var("CARGO_HOME").unwrap().into(),
        ] {
            assert!(
                !content.contains(&format!("{}/", folder.display())),
                "{name} names {}",
                folder.display()
            );
        }
    }
}

/// A name server that says of every name that it is at 198.18.0.1.
fn serve_names() {
    let socket = UdpSocket::bind("127.0.0.1:53").unwrap();
    std::thread::spawn(move || {
        let mut buffer = [0; 512];
        while let Ok((length, peer)) = socket.recv_from(&mut buffer) {
            let mut answer = buffer[..length].to_vec();
            answer[2..4].copy_from_slice(&[0x81, 0x80]);
            // The question ends in its type and class, and only type A has an answer.
            if answer.ends_with(&[0, 1, 0, 1]) {
                answer[7] = 1;
                answer.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 198, 18, 0, 1]);
            }
            socket.send_to(&answer, peer).unwrap();
        }
    });
}

/// Gives the root in `$0` the random devices, which the OCI runtime specification promises every container.
const WITH_DEVICES: &str = r#"mkdir -p "$0/dev"
for device in /dev/random /dev/urandom; do touch "$0$device"; mount --bind $device "$0$device"; done
exec "$@""#;

#[test]
fn each_image_does_its_job_inside_its_own_root() {
    // Built here, where Cargo can reach its registry.
    archive(CONTROLLERS[0]);
    in_private_network(|| {
        let cluster = suite::cluster();
        serve_names();
        let ns = cluster.new_namespace("trimtab");
        ns.create(
            kinds::SERVICE_ACCOUNT,
            json!({ "metadata": { "name": "all" } }),
        );
        cluster
            .kubectl(&[
                "create",
                "clusterrolebinding",
                "all",
                "--clusterrole=cluster-admin",
                "--serviceaccount=trimtab:all",
            ])
            .succeeded();
        for controller in CONTROLLERS {
            let (root, config) = unpack(controller);
            // What a kubelet would mount.
            let account = root.join("var/run/secrets/kubernetes.io/serviceaccount");
            fs::create_dir_all(&account).unwrap();
            for (path, content) in [
                (account.join("token"), cluster.token("trimtab", "all")),
                (account.join("ca.crt"), cluster.authority.pem()),
                (account.join("namespace"), "trimtab".into()),
                (root.join("etc/hosts"), "198.18.0.1 in-hosts\n".into()),
                (
                    root.join("etc/resolv.conf"),
                    "nameserver 127.0.0.1\n".into(),
                ),
            ] {
                fs::write(path, content).unwrap();
            }
            let (user, group) = text(&config["User"]).split_once(':').unwrap();
            let start = |server: &str| {
                let mut command = Command::new("unshare");
                command
                    .args(["--mount", "sh", "-ec", WITH_DEVICES])
                    .arg(&root)
                    .env_remove("HOME");
                command
                    .args([
                        "unshare",
                        "--map-user",
                        user,
                        "--map-group",
                        group,
                        "--root",
                    ])
                    .arg(&root);
                command
                    .args(items(&config["Entrypoint"]).map(text))
                    .args(suite::args(controller));
                let running = Controller::from_command(
                    command
                        .env_remove("KUBECONFIG")
                        .args(["--api-server", server]),
                );
                running.wait_ready();
                running
            };
            assert!(start("https://in-hosts:6443").terminate().success());
            let running = start("https://by-dns.test:6443");
            suite::see_it_work(&cluster, controller);
            assert!(running.terminate().success());
        }
    });
}
