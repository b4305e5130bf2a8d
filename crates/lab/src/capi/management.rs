//! A management cluster: a control plane, its garbage collector, and the programs with their CRDs and webhooks.

use std::{
    collections::BTreeMap,
    fs,
    ops::Deref,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{
    Child, Cluster, RUNTIME,
    network::{self, free_port},
    pki::Authority,
    scratch_dir, text,
};

/// Only one development provider can run in a network, since it has a fixed port. So that it can serve the webhooks
/// of two management clusters, all share one authority, and its webhooks one port.
static AUTHORITY: LazyLock<Authority> = LazyLock::new(|| Authority::new("webhooks"));
static DEVELOPMENT_PORT: LazyLock<u16> = LazyLock::new(free_port);

/// One of Cluster API's controllers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Program {
    /// The core manager.
    Manager,
    /// The kubeadm bootstrap provider.
    Bootstrap,
    /// The kubeadm control plane provider.
    ControlPlane,
    /// The development provider, whose machines and workload clusters are in its memory.
    Development,
}

impl Program {
    const KUBEADM: [Self; 2] = [Self::Bootstrap, Self::ControlPlane];

    /// Its file's name, and its user's.
    pub fn name(self) -> &'static str {
        match self {
            Self::Manager => "manager",
            Self::Bootstrap => "kubeadm-bootstrap",
            Self::ControlPlane => "kubeadm-control-plane",
            Self::Development => "development",
        }
    }
}

/// The folder that `TRIMTAB_TEST_CAPI` names.
pub fn folder() -> Option<PathBuf> {
    std::env::var_os("TRIMTAB_TEST_CAPI").map(PathBuf::from)
}

/// The path of a file in that folder, which must exist.
pub fn find(file: &str) -> PathBuf {
    let path = folder()
        .expect("TRIMTAB_TEST_CAPI names the folder of Cluster API's programs")
        .join(file);
    assert!(path.exists(), "{} is missing", path.display());
    path
}

/// A running management cluster.
pub struct Management {
    running: BTreeMap<Program, Child>,
    webhook_ports: BTreeMap<Program, u16>,
    certificates: PathBuf,
    docker: String,
    _garbage_collector: Child,
    cluster: Cluster,
}

impl Deref for Management {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Management {
    /// Installs the three providers, and starts the two of kubeadm. `with_manager` installs the manager's CRDs and
    /// webhooks; otherwise Trimtab's CRDs are installed.
    pub fn start(with_manager: bool) -> Self {
        assert!(
            network::is_private(),
            "the development provider opens a port for each cluster"
        );
        let cluster = Cluster::start();
        let certificates = scratch_dir();
        let identity = AUTHORITY.issue("webhooks", None, &["127.0.0.1"]);
        fs::write(certificates.join("tls.crt"), identity.certificate).expect("a scratch file");
        fs::write(certificates.join("tls.key"), identity.key).expect("a scratch file");
        let mut programs = Program::KUBEADM.to_vec();
        if with_manager {
            programs.push(Program::Manager);
        } else {
            cluster.install_crds("crds/cluster-api");
        }
        let mut webhook_ports: BTreeMap<_, _> =
            programs.into_iter().map(|it| (it, free_port())).collect();
        webhook_ports.insert(Program::Development, *DEVELOPMENT_PORT);
        for (program, port) in &webhook_ports {
            install(&cluster, &find(&format!("{}.yaml", program.name())), *port);
        }
        let mut management = Self {
            running: BTreeMap::new(),
            webhook_ports,
            certificates,
            docker: start_docker_stub(),
            _garbage_collector: cluster.controller_manager("garbagecollector", &[]),
            cluster,
        };
        for program in Program::KUBEADM {
            management.run(program, &[]);
        }
        management
    }

    /// Starts `program` with more flags, in place of any earlier run, and waits for its webhooks.
    pub fn run(&mut self, program: Program, flags: &[&str]) {
        self.stop(program);
        let health = format!("127.0.0.1:{}", free_port());
        let mut command = Command::new(find(program.name()));
        command
            .arg("--kubeconfig")
            .arg(self.kubeconfig(program.name()))
            .arg("--webhook-cert-dir")
            .arg(&self.certificates)
            .arg(format!("--webhook-port={}", self.webhook_ports[&program]))
            .args(["--health-addr", &health, "--diagnostics-address=0"])
            .args(flags)
            .env("POD_IP", "127.0.0.1")
            .env("DOCKER_HOST", &self.docker);
        let child = Child::spawn(&mut command);
        child.wait_until("be ready", || {
            network::http_get(&format!("http://{health}/readyz"))
                .is_some_and(|(code, _)| code == 200)
        });
        self.running.insert(program, child);
    }

    /// Kills `program`, if it runs.
    pub fn stop(&mut self, program: Program) {
        self.running.remove(&program);
    }

    /// The process of a running program.
    pub fn process(&self, program: Program) -> &Child {
        &self.running[&program]
    }
}

/// Installs a program's CRDs and webhook configurations, with its local port in place of its Service.
fn install(cluster: &Cluster, manifests: &Path, port: u16) {
    let mut objects: Vec<Value> =
        serde_saphyr::from_multiple(&fs::read_to_string(manifests).expect("manifests"))
            .expect("YAML");
    objects.retain(|it| {
        it["kind"] == "CustomResourceDefinition"
            || text(&it["kind"]).ends_with("WebhookConfiguration")
    });
    let redirect = |config: &mut Value| {
        let url = format!(
            "https://127.0.0.1:{port}{}",
            text(&config["service"]["path"])
        );
        *config = json!({ "url": url, "caBundle": BASE64_STANDARD.encode(AUTHORITY.pem()) });
    };
    for object in &mut objects {
        // `clusterctl init` adds this label, and `clusterctl move` goes by it.
        object["metadata"]["labels"]["clusterctl.cluster.x-k8s.io"] = "".into();
        object
            .pointer_mut("/spec/conversion/webhook/clientConfig")
            .map(redirect);
        for hook in object
            .get_mut("webhooks")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            redirect(&mut hook["clientConfig"]);
        }
    }
    let file = scratch_dir().join("manifests.json");
    fs::write(
        &file,
        json!({ "apiVersion": "v1", "kind": "List", "items": objects }).to_string(),
    )
    .expect("a scratch file");
    cluster.install_crds(&file.to_string_lossy());
}

/// The development provider asks Docker about itself even where it runs no container.
fn start_docker_stub() -> String {
    let listener = RUNTIME
        .block_on(tokio::net::TcpListener::bind(("127.0.0.1", free_port())))
        .expect("a port");
    let address = listener.local_addr().expect("an address");
    let answer = async || {
        (
            [
                ("Api-Version", "1.47"),
                ("Content-Type", "application/json"),
            ],
            "{}",
        )
    };
    RUNTIME.spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    format!("tcp://{address}")
}
