//! Each image, as skopeo reads it and as it runs inside its own root.

use std::{net::UdpSocket, path::PathBuf};

use super::*;

const ARCHITECTURES: [&str; 2] = ["amd64", "arm64"];
const BUNDLE: &str = "etc/ssl/certs/ca-certificates.crt";

/// The image's root, and its configuration. skopeo chooses it from the index, and checks every digest.
fn unpack(controller: &str, architecture: &str) -> (PathBuf, Value) {
    let archive = tools::dist(&format!("trimtab-{controller}.tar"));
    let copy = scratch_dir();
    let mut skopeo = Command::new("skopeo");
    skopeo.args(["--insecure-policy", "--override-arch", architecture, "copy"]);
    skopeo.arg(format!("oci-archive:{}", archive.display()));
    run(skopeo.arg(format!("dir:{}", copy.display()))).succeeded();
    let json = |path: &Path| serde_json::from_slice::<Value>(&fs::read(path).unwrap()).unwrap();
    let blob = |entry: &Value| copy.join(text(&entry["digest"]).trim_start_matches("sha256:"));
    let manifest = json(&copy.join("manifest.json"));
    let root = scratch_dir();
    items(&manifest["layers"]).for_each(|layer| untar(&blob(layer), &root));
    let mut config = json(&blob(&manifest["config"]));
    assert_eq!(config["architecture"], architecture);
    (root, config["config"].take())
}

#[test]
fn each_image_is_small_bare_labelled_and_free_of_its_builder() {
    for controller in CONTROLLERS {
        let name = format!("trimtab-{controller}");
        for architecture in ARCHITECTURES {
            let (root, config) = unpack(controller, architecture);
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
            let mut find = Command::new("find");
            let programs = run(find.current_dir(&root).args(["-type", "f", "-executable"]));
            assert_eq!(programs.succeeded(), format!("./{name}\n"));
            let [binary, bundle] = [&name, BUNDLE].map(|it| fs::read(root.join(it)).unwrap());
            let size = binary.len() + bundle.len();
            assert!(
                size < 20_000_000,
                "{name} has {size} bytes on {architecture}"
            );
            assert!(
                String::from_utf8_lossy(&bundle)
                    .matches("BEGIN CERTIFICATE")
                    .count()
                    > 100
            );
            let content = String::from_utf8_lossy(&binary);
            for folder in [
                tools::workspace().to_owned(),
                std::env::var("CARGO_HOME").unwrap().into(),
            ] {
                let folder = format!("{}/", folder.display());
                assert!(!content.contains(&folder), "{name} names {folder}");
            }
        }
        let for_docker = format!(
            "docker-archive:{}:trimtab.dev/{controller}:{}",
            tools::dist(&format!("{name}.tar")).display(),
            env!("CARGO_PKG_VERSION")
        );
        let copy = format!("dir:{}", scratch_dir().display());
        run(Command::new("skopeo").args(["--insecure-policy", "copy", &for_docker, &copy]))
            .succeeded();
    }
}

#[test]
fn the_arm64_binaries_do_their_jobs_under_emulation() {
    in_private_network(|| {
        let scripts = scratch_dir();
        for controller in CONTROLLERS {
            let name = format!("trimtab-{controller}");
            let binary = unpack(controller, "arm64").0.join(&name);
            let script = format!(
                "#!/bin/sh\nexec qemu-aarch64-static '{}' \"$@\"\n",
                binary.display()
            );
            fs::write(scripts.join(&name), script).unwrap();
            run(Command::new("chmod").arg("+x").arg(scripts.join(name))).succeeded();
        }
        let cluster = suite::cluster();
        let _running = suite::exercise(&cluster, &scripts);
        untar(&tools::dist("kubectl-trimtab-linux-arm64.tar.gz"), &scripts);
        let mut plugin = Command::new("qemu-aarch64-static");
        plugin
            .arg(scripts.join("kubectl-trimtab"))
            .args(["endpoints", "explain", "shop/web"]);
        let explanation = run(plugin.env("KUBECONFIG", cluster.kubeconfig("person"))).succeeded();
        assert!(explanation.contains("it is ready"), "{explanation}");
    });
}

#[test]
fn a_kubeconfig_without_a_ca_is_verified_by_the_images_bundle() {
    let cluster = Cluster::start();
    let root = unpack("endpoints", "amd64").0;
    let mut kubeconfig: Value =
        serde_json::from_slice(&fs::read(cluster.kubeconfig("person")).unwrap()).unwrap();
    kubeconfig["clusters"][0]["cluster"] = json!({ "server": cluster.servers[0].url() });
    fs::write(root.join("kubeconfig"), kubeconfig.to_string()).unwrap();
    let diff = || {
        let mut command = Command::new("unshare");
        command.env_clear().env("PATH", "/usr/bin:/bin");
        command
            .args(["--map-root-user", "--mount", "sh", "-ec", WITH_DEVICES])
            .arg(&root);
        command.args(["unshare", "--root"]).arg(&root);
        run(command.args(["/trimtab-endpoints", "diff", "--kubeconfig=/kubeconfig"]))
    };
    let refusal = diff().stderr;
    assert!(refusal.contains("UnknownIssuer"), "{refusal}");
    // The lab's authority stands in for a public one.
    let bundle = fs::read_to_string(root.join(BUNDLE)).unwrap();
    fs::write(root.join(BUNDLE), bundle + &cluster.authority.pem()).unwrap();
    diff().succeeded();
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
            let (root, config) = unpack(controller, "amd64");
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
