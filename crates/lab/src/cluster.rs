//! A control plane: one etcd, API servers, and on request a kube-controller-manager.

use std::{
    fs::{self, File, TryLockError},
    net::{IpAddr, Ipv4Addr, SocketAddr},
    ops::Deref,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{
    Child, Client, Request, audit, kinds,
    network::{self, free_port},
    pki::{self, Authority},
    scratch_dir, text, tools, traffic,
};

/// What kind of control plane to start.
#[derive(Clone)]
pub struct Options {
    /// `--service-cluster-ip-range`.
    pub service_range: String,
    /// An API server is started at each of these. Any but loopback needs a private network.
    pub addresses: Vec<IpAddr>,
    /// More flags for each API server; a later flag overrides an earlier.
    pub flags: Vec<String>,
    /// Whether etcd syncs to disk, nothing is audited and Go runs with its defaults, as a benchmark needs.
    pub realistic: bool,
    /// Whether admission gives Pods their service account's token, as a kubelet needs.
    pub mounts_tokens: bool,
}

impl Default for Options {
    fn default() -> Self {
        let service_range = "10.96.0.0/16,fd00:96::/108".into();
        Self {
            service_range,
            addresses: vec![Ipv4Addr::LOCALHOST.into()],
            flags: Vec::new(),
            realistic: false,
            mounts_tokens: false,
        }
    }
}

/// A running control plane. It dereferences to an administrator's client of its first server.
pub struct Cluster {
    /// The API servers, in the order of [`Options::addresses`].
    pub servers: Vec<ApiServer>,
    /// The etcd process.
    pub etcd: Child,
    /// The CA of the servers' and the users' certificates.
    pub authority: Authority,
    etcd_ports: [u16; 2],
    options: Options,
    dir: PathBuf,
    audit: audit::Reader,
}

/// One kube-apiserver.
pub struct ApiServer {
    /// Where it listens.
    pub address: SocketAddr,
    /// The process.
    pub process: Child,
    /// An administrator's client of this server.
    pub client: Client,
}

impl ApiServer {
    /// The server's URL.
    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// Waits until `/readyz` passes.
    pub fn wait_ready(&self) {
        let ask = || {
            http::Request::get("/readyz")
                .body(Vec::new())
                .expect("a request")
        };
        self.process.wait_until("be ready", || {
            self.client.send(ask(), Duration::from_secs(2)).is_ok()
        });
    }
}

impl Deref for Cluster {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.servers[0].client
    }
}

impl Cluster {
    /// A dual-stack control plane on loopback.
    pub fn start() -> Self {
        Self::start_with(Options::default())
    }

    /// A control plane to order.
    pub fn start_with(options: Options) -> Self {
        Self::start_preloaded(options, |_| {})
    }

    /// A control plane whose etcd `load` fills, given its URL, before any API server starts.
    pub fn start_preloaded(options: Options, load: impl FnOnce(&str)) -> Self {
        let _turn = await_turn_to_start();
        let dir = scratch_dir();
        let authority = Authority::new("lab");
        let etcd_ports = [free_port(), free_port()];
        // As on a real cluster, the certificate names the Service and not each server's address.
        let serving = authority.issue(
            "kube-apiserver",
            None,
            &[
                "127.0.0.1",
                "localhost",
                "kubernetes.default.svc",
                traffic::KUBERNETES_IP,
            ],
        );
        let (signing_key, verifying_key) = pki::signing_keys();
        for (name, content) in [
            ("ca.crt", authority.pem()),
            ("server.crt", serving.certificate),
            ("server.key", serving.key),
            ("sa.key", signing_key),
            ("sa.pub", verifying_key),
            ("audit.json", audit::policy().to_string()),
        ] {
            fs::write(dir.join(name), content).expect("a scratch file");
        }
        let etcd = start_etcd(&dir, etcd_ports, options.realistic);
        let mut cluster = Self {
            servers: Vec::new(),
            etcd,
            authority,
            etcd_ports,
            options,
            dir,
            audit: audit::Reader::default(),
        };
        load(&cluster.etcd_url());
        for ip in cluster.options.addresses.clone() {
            let port = if ip.is_loopback() { free_port() } else { 6443 };
            let server = cluster.spawn_server(SocketAddr::new(ip, port), &[]);
            // The first fills an empty etcd, and others that raced it could fail their start.
            if cluster.servers.is_empty() {
                server.wait_ready();
            }
            cluster.servers.push(server);
        }
        cluster.servers.iter().for_each(ApiServer::wait_ready);
        let has_default = || !cluster.get(kinds::NAMESPACE, "default").is_null();
        crate::wait_until("the default namespace", has_default);
        cluster
    }

    /// Kills the server at `position` if it still runs, starts it with more flags, and waits for it.
    pub fn restart_server(&mut self, position: usize, flags: &[&str]) {
        self.servers[position].process.kill();
        self.servers[position] = self.spawn_server(self.servers[position].address, flags);
        self.servers[position].wait_ready();
    }

    /// Kills etcd and starts it again on the same data.
    pub fn restart_etcd(&mut self) {
        self.etcd.kill();
        self.etcd = start_etcd(&self.dir, self.etcd_ports, self.options.realistic);
    }

    /// A copy of etcd's data as it is now.
    pub fn snapshot_etcd(&self) -> PathBuf {
        let snapshot = scratch_dir().join("etcd");
        self.etcd.signal(crate::Signal::STOP);
        crate::run(
            Command::new("cp")
                .arg("-a")
                .arg(self.dir.join("etcd"))
                .arg(&snapshot),
        )
        .succeeded();
        self.etcd.signal(crate::Signal::CONT);
        snapshot
    }

    /// Puts `snapshot` in place of etcd's data, and restarts the API servers, as Kubernetes' procedure says.
    pub fn restore_etcd(&mut self, snapshot: &Path) {
        self.servers.iter().for_each(|server| server.process.kill());
        self.etcd.kill();
        fs::remove_dir_all(self.dir.join("etcd")).expect("etcd's data");
        fs::rename(snapshot, self.dir.join("etcd")).expect("the snapshot");
        self.restart_etcd();
        (0..self.servers.len()).for_each(|position| self.restart_server(position, &[]));
    }

    /// Has admission refuse each `operation` on `resource` for which the CEL expression `when` holds.
    pub fn refuse(&self, resource: &str, operation: &str, when: &str) {
        let kind = |name, plural| kinds::Kind::new("admissionregistration.k8s.io/v1", name, plural);
        let rule = json!({ "apiGroups": ["*"], "apiVersions": ["*"], "operations": [operation], "resources": [resource] });
        let policy = json!({ "matchConstraints": { "resourceRules": [rule] }, "validations": [{ "expression": format!("!({when})") }] });
        let binding = json!({ "policyName": resource, "validationActions": ["Deny"] });
        self.create(
            kind("ValidatingAdmissionPolicy", "validatingadmissionpolicies"),
            json!({ "metadata": { "name": resource }, "spec": policy }),
        );
        self.create(
            kind(
                "ValidatingAdmissionPolicyBinding",
                "validatingadmissionpolicybindings",
            ),
            json!({ "metadata": { "name": resource }, "spec": binding }),
        );
    }

    /// etcd's client URL.
    pub fn etcd_url(&self) -> String {
        format!("http://127.0.0.1:{}", self.etcd_ports[0])
    }

    /// A kubeconfig for `user`, who may do anything and whose requests are audited.
    pub fn kubeconfig(&self, user: &str) -> PathBuf {
        self.write_kubeconfig(
            &self.servers[0].url(),
            &self.credentials(user, Some("system:masters")),
        )
    }

    /// A kubeconfig for `user`, who has only the rights of these RBAC rules.
    pub fn restricted_kubeconfig(&self, user: &str, rules: &Value) -> PathBuf {
        self.create(
            kinds::CLUSTER_ROLE,
            json!({ "metadata": { "name": user }, "rules": rules }),
        );
        let binding = json!({
            "metadata": { "name": user },
            "roleRef": { "kind": "ClusterRole", "name": user },
            "subjects": [{ "kind": "User", "name": user }],
        });
        self.create(kinds::CLUSTER_ROLE_BINDING, binding);
        self.write_kubeconfig(&self.servers[0].url(), &self.credentials(user, None))
    }

    /// A token of an existing service account.
    pub fn token(&self, namespace: &str, account: &str) -> String {
        let path = self
            .within(namespace)
            .path(kinds::SERVICE_ACCOUNT, &format!("{account}/token"));
        let request =
            json!({ "apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {} });
        text(&self.call("POST", &path, &request).expect("a token")["status"]["token"]).to_owned()
    }

    /// The `user` entry of a kubeconfig, with a new client certificate.
    pub fn credentials(&self, user: &str, group: Option<&str>) -> Value {
        let identity = self.authority.issue(user, group, &[]);
        json!({
            "client-certificate-data": BASE64_STANDARD.encode(identity.certificate),
            "client-key-data": BASE64_STANDARD.encode(identity.key),
        })
    }

    /// Writes a kubeconfig that trusts this cluster's CA.
    pub fn write_kubeconfig(&self, server: &str, user: &Value) -> PathBuf {
        let named = ["127.0.0.1", "localhost"]
            .iter()
            .any(|host| server.contains(host));
        let mut cluster = json!({ "server": server, "certificate-authority-data": BASE64_STANDARD.encode(self.authority.pem()) });
        if !named {
            cluster["tls-server-name"] = "kubernetes.default.svc".into();
        }
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "clusters": [{ "name": "lab", "cluster": cluster }],
            "users": [{ "name": "lab", "user": user }],
            "contexts": [{ "name": "lab", "context": { "cluster": "lab", "user": "lab" } }],
        });
        let path = scratch_dir().join("kubeconfig");
        fs::write(&path, format!("{config:#}")).expect("a scratch file");
        path
    }

    /// Starts the real kube-controller-manager, as the user `kcm`, with only these controllers.
    pub fn controller_manager(&self, controllers: &str, flags: &[&str]) -> Child {
        let mut command = server_command("kube-controller-manager", self.options.realistic);
        command
            .arg("--kubeconfig")
            .arg(self.kubeconfig("kcm"))
            .arg(format!("--controllers={controllers}"));
        Child::spawn(
            command
                .args(["--leader-elect=false", "--secure-port=0"])
                .args(flags),
        )
    }

    /// Runs kubectl as an administrator.
    pub fn kubectl(&self, args: &[&str]) -> crate::Output {
        let mut command = Command::new(tools::find("kubectl"));
        command
            .current_dir(tools::workspace())
            .envs(tools::FRUGAL)
            .arg("--cache-dir")
            .arg(self.dir.join("kubectl"));
        crate::run(
            command
                .env("NO_PROXY", "*")
                .arg("--kubeconfig")
                .arg(self.kubeconfig("admin"))
                .args(args),
        )
    }

    /// Applies the CRDs at `path`, from the workspace's root, and waits until they are served.
    pub fn install_crds(&self, path: &str) {
        // The server validates them. kubectl would first have it render the whole API's schema.
        self.kubectl(&["apply", "--server-side", "--validate=false", "-f", path])
            .succeeded();
        self.wait_for_crds();
    }

    /// Waits until every CRD is served.
    pub fn wait_for_crds(&self) {
        let is_served = |crd: &Value| crate::condition(crd, "Established")["status"] == "True";
        crate::wait_until("the CRDs to be served", || {
            self.list(kinds::CRD).iter().all(is_served)
        });
    }

    /// Every request that `user` has made.
    pub fn requests(&self, user: &str) -> Vec<Request> {
        assert!(!self.options.realistic, "this cluster has no audit log");
        let logs = self.servers.iter().map(|it| self.audit_log(it.address));
        logs.flat_map(|log| self.audit.requests(&log, user))
            .collect()
    }

    /// Every change that `user` has tried to make, Leases and Events aside.
    pub fn writes(&self, user: &str) -> Vec<Request> {
        let mut requests = self.requests(user);
        requests.retain(Request::is_write);
        requests
    }

    /// Checks that `user` has made requests, and that none of them is `unwanted`.
    #[track_caller]
    pub fn assert_no_request(&self, user: &str, unwanted: impl Fn(&Request) -> bool) {
        let mut requests = self.requests(user);
        assert!(!requests.is_empty(), "the audit log has nothing of {user}");
        requests.retain(unwanted);
        assert_eq!(requests, []);
    }

    fn audit_log(&self, address: SocketAddr) -> PathBuf {
        self.dir.join(format!("audit-{address}.log"))
    }

    fn spawn_server(&self, address: SocketAddr, flags: &[&str]) -> ApiServer {
        let mut command = server_command("kube-apiserver", self.options.realistic);
        command.current_dir(&self.dir).args([
            &format!("--etcd-servers={}", self.etcd_url()),
            &format!("--bind-address={}", address.ip()),
            &format!("--advertise-address={}", address.ip()),
            &format!("--secure-port={}", address.port()),
            &format!("--service-cluster-ip-range={}", self.options.service_range),
            "--endpoint-reconciler-type=none",
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--client-ca-file=ca.crt",
            "--service-account-signing-key-file=sa.key",
            "--service-account-key-file=sa.pub",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--authorization-mode=RBAC",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            // Otherwise a server that is told to stop waits a minute for open watches.
            "--shutdown-watch-termination-grace-period=1s",
        ]);
        if !self.options.mounts_tokens {
            command.arg("--disable-admission-plugins=ServiceAccount");
        }
        if !self.options.realistic {
            command
                .arg("--audit-policy-file=audit.json")
                .arg("--audit-log-path")
                .arg(self.audit_log(address));
        }
        let process = Child::spawn(command.args(&self.options.flags).args(flags));
        let admin = self.credentials("admin", Some("system:masters"));
        let client = Client::new(&self.write_kubeconfig(&format!("https://{address}"), &admin));
        ApiServer {
            address,
            process,
            client,
        }
    }
}

/// Lets only a few control planes start at once, among all processes. A start takes seconds of CPU time, so a
/// crowd of them would miss their deadlines together, and starve the tests that are under way.
fn await_turn_to_start() -> File {
    let folder = tools::target_dir().join("lab");
    fs::create_dir_all(&folder).expect("a folder in target/");
    // One more than there are cores, since a start also waits.
    let turns = std::thread::available_parallelism().map_or(1, usize::from) + 1;
    loop {
        for turn in 0..turns {
            let file =
                File::create(folder.join(format!("start-{turn}.lock"))).expect("a lock file");
            match file.try_lock() {
                Ok(()) => return file,
                Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(error)) => panic!("{}: {error}", folder.display()),
            }
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

fn server_command(program: &str, realistic: bool) -> Command {
    let mut command = Command::new(tools::find(program));
    if !realistic {
        command.envs(tools::FRUGAL);
    }
    command
}

fn start_etcd(dir: &Path, ports: [u16; 2], realistic: bool) -> Child {
    let [client, peer] = ports.map(|port| format!("http://127.0.0.1:{port}"));
    let mut command = server_command("etcd", realistic);
    command.arg("--data-dir").arg(dir.join("etcd"));
    command.args([
        "--listen-client-urls",
        &client,
        "--advertise-client-urls",
        &client,
        "--listen-peer-urls",
        &peer,
    ]);
    command.args([
        "--quota-backend-bytes=8589934592",
        "--heartbeat-interval=50",
        "--election-timeout=250",
    ]);
    let etcd = Child::spawn(command.args((!realistic).then_some("--unsafe-no-fsync")));
    etcd.wait_until("be healthy", || {
        network::http_get(&format!("{client}/health")).is_some_and(|(code, _)| code == 200)
    });
    etcd
}
