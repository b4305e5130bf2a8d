//! Kubeconfigs as people have them, with kubectl as the oracle; plugins; and rotation.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf};

use trimtab_lab::proxy::Tunnel;

use super::*;

fn file(content: impl AsRef<[u8]>) -> PathBuf {
    let path = scratch_dir().join("file");
    fs::write(&path, content).unwrap();
    path
}

/// The token of a new ServiceAccount that may do anything.
fn token(cluster: &Cluster, account: &str) -> String {
    cluster
        .within("default")
        .create(SERVICE_ACCOUNT, json!({ "metadata": { "name": account } }));
    let binding = json!({
        "metadata": { "name": account },
        "roleRef": { "kind": "ClusterRole", "name": "cluster-admin" },
        "subjects": [{ "kind": "ServiceAccount", "namespace": "default", "name": account }],
    });
    cluster.create(CLUSTER_ROLE_BINDING, binding);
    cluster.token("default", account)
}

fn read(kubeconfig: &Path) -> Value {
    serde_json::from_slice(&fs::read(kubeconfig).unwrap()).unwrap()
}

#[test]
fn a_kubeconfig_works_exactly_when_it_works_for_kubectl() {
    let lab = Vacant::new("forms");
    let good = token(&lab, "forms");
    let base = read(&lab.write_kubeconfig(&lab.servers[0].url(), &json!({ "token": good })));
    let with = |list: &str, part: &str, patch: Value| {
        let mut config = base.clone();
        config[list][0][part] = merged(config[list][0][part].take(), patch);
        file(config.to_string()).display().to_string()
    };
    let user = |patch| with("users", "user", patch);
    let cluster = |patch| with("clusters", "cluster", patch);
    let authority = text(&base["clusters"][0]["cluster"]["certificate-authority-data"]);
    let wrapped: Vec<_> = authority
        .as_bytes()
        .chunks(64)
        .map(String::from_utf8_lossy)
        .collect();
    let socks = Tunnel::socks5(lab.servers[0].address);
    let http = Tunnel::http(lab.servers[0].address);
    let https = Tunnel::https(lab.servers[0].address, &lab.authority);
    // Nothing listens there, so only the proxy can lead to the server.
    let through = |url: &str| cluster(json!({ "proxy-url": url, "server": "https://127.0.0.1:1" }));
    let no_context = file(r#"{"apiVersion": "v1", "kind": "Config", "current-context": ""}"#);
    for (form, kubeconfig, works) in [
        (
            "a token file that ends in a newline",
            user(json!({ "token": null, "tokenFile": file(format!("{good}\n")) })),
            true,
        ),
        (
            "a good token file beside a bad token",
            user(json!({ "token": "bad", "tokenFile": file(&good) })),
            true,
        ),
        (
            "a bad token file beside a good token",
            user(json!({ "tokenFile": file("bad") })),
            false,
        ),
        (
            "an empty context in the first file",
            format!("{}:{}", no_context.display(), user(json!({}))),
            true,
        ),
        (
            "empty fields of a user",
            user(
                json!({ "client-certificate": "", "client-key-data": "", "tokenFile": "", "username": "", "as": "" }),
            ),
            true,
        ),
        (
            "empty fields of a cluster",
            cluster(json!({ "certificate-authority": "", "proxy-url": "", "tls-server-name": "" })),
            true,
        ),
        (
            "an empty namespace",
            with("contexts", "context", json!({ "namespace": "" })),
            true,
        ),
        (
            "a wrapped CA",
            cluster(json!({ "certificate-authority-data": wrapped.join("\n") })),
            true,
        ),
        ("an HTTP proxy", through(&http.url), true),
        ("an HTTPS proxy", through(&https.url), true),
        ("a SOCKS proxy", through(&socks.url), true),
        (
            "a proxy that is down",
            cluster(json!({ "proxy-url": "http://127.0.0.1:2" })),
            false,
        ),
    ] {
        let attempt = |program: &Path, args: &[&str]| {
            let mut command = Command::new(program);
            command
                .args(args)
                .env_clear()
                .env("HOME", scratch_dir())
                .env("KUBECONFIG", &kubeconfig);
            // The server is on loopback, so this does not apply.
            run(command.env("HTTPS_PROXY", "http://127.0.0.1:1"))
        };
        let kubectl = attempt(
            &tools::find("kubectl"),
            &["get", "--raw", "/api/v1/services"],
        );
        assert_eq!(kubectl.code == 0, works, "kubectl with {form}: {kubectl:?}");
        // 0 and 1 say whether anything differs.
        let trimtab = attempt(Path::new(BINARY), &["diff"]);
        assert_eq!(trimtab.code < 2, works, "{form}: {trimtab:?}");
    }
}

#[test]
fn a_slow_plugin_is_run_again_before_its_token_expires_and_its_output_is_never_logged() {
    let lab = Vacant::new("plugin");
    let runs = file("");
    let broken = scratch_dir().join("broken");
    let plugin = file(format!(
        r#"#!/bin/sh
echo run >> {runs}
sleep 3
if [ -e {broken} ]; then echo s3cret; exit 1; fi
echo '{{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential",
  "status": {{"token": "{token}", "expirationTimestamp": "'$(date -u -d +12sec +%FT%TZ)'"}}}}'
"#,
        runs = runs.display(),
        broken = broken.display(),
        token = token(&lab, "plugin"),
    ));
    fs::set_permissions(&plugin, fs::Permissions::from_mode(0o700)).unwrap();
    let user = json!({ "exec": { "apiVersion": "client.authentication.k8s.io/v1", "command": plugin, "interactiveMode": "Never" } });
    let kubeconfig = lab.write_kubeconfig(&lab.servers[0].url(), &user);
    let trimtab = Controller::start(
        BINARY,
        &kubeconfig,
        &[
            "--leader-elect-namespace=plugin",
            "--log-level=info,trimtab_common=trace",
        ],
    );
    web(&lab.ns, &["10.1.0.1"]);
    let count = || fs::read_to_string(&runs).unwrap().lines().count() as u64;
    wait_until("a second run", || count() >= 2);
    assert!(trimtab.count("trimtab_api_requests_total", &[]) > 5 * count());
    assert!(!trimtab.log().contains("WARN"), "{}", trimtab.log());

    fs::write(&broken, "").unwrap();
    trimtab.wait_for_log("exit status: 1");
    fs::remove_file(&broken).unwrap();
    lab.ns.set_ready("p0", false);
    eventually(|| lab.ns.published("web"), ["10.1.0.1 unready"]);
    assert!(!trimtab.log().contains("s3cret"));
}

#[test]
fn a_kubeconfig_that_is_rotated_is_read_again() {
    let lab = Vacant::new("rotated");
    let written = |account| {
        lab.write_kubeconfig(
            &lab.servers[0].url(),
            &json!({ "token": token(&lab, account) }),
        )
    };
    let kubeconfig = written("before");
    let trimtab = Controller::start(BINARY, &kubeconfig, &["--leader-elect-namespace=rotated"]);
    web(&lab.ns, &["10.1.0.1"]);
    fs::rename(written("after"), &kubeconfig).unwrap();
    lab.delete(CLUSTER_ROLE_BINDING, "before");
    lab.ns.set_ready("p0", false);
    eventually(|| lab.ns.published("web"), ["10.1.0.1 unready"]);
    trimtab.wait_for_log("the kubeconfig has changed");
    trimtab.wait_ready();
}

#[test]
fn a_new_authority_in_the_kubeconfig_is_trusted() {
    let lab = Vacant::new("authority");
    let good = lab.kubeconfig("authority");
    let mut config = read(&good);
    let cluster = &mut config["clusters"][0]["cluster"];
    *cluster = json!({ "server": cluster["server"], "certificate-authority": file(pki::Authority::new("old").pem()) });
    let kubeconfig = file(config.to_string());
    let trimtab = Controller::spawn(BINARY, &kubeconfig, &["--leader-elect-namespace=authority"]);
    trimtab.wait_for_log("invalid peer certificate");
    fs::rename(good, &kubeconfig).unwrap();
    web(&lab.ns, &["10.1.0.1"]);
}
