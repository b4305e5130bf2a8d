//! Three API servers, and each replica with its own ways to them, which can be tampered with.

use std::{fs, path::PathBuf, sync::Arc, time::Duration};

use parking_lot::Mutex;
use trimtab_lab::{
    kinds::*,
    network::host,
    proxy::{Balancer, Fault, Meddler},
    suite::CONTROLLERS,
    *,
};

use crate::cargo;

/// Small, so that each Service has several slices.
pub const SLICE_SIZE: &str = "--max-endpoints-per-slice=4";
const ACCOUNTS: &str = "trimtab";
/// Outlasts any run.
pub const LONG_LIVED: Duration = Duration::from_hours(24 * 365);

type Rule = Box<dyn FnMut(&str, &str) -> Fault + Send>;

pub struct Site {
    pub replicas: Vec<Replica>,
    /// A kubeconfig for whatever is not under test, by way of a load balancer.
    pub bystander: PathBuf,
    _garbage_collector: Child,
    _balancer: Balancer,
    pub cluster: Cluster,
}

pub struct Replica {
    pub controller: &'static str,
    pub process: Controller,
    /// Its first choice: a load balancer. With that cut, it goes to its second, a proxy that injects faults.
    pub link: Balancer,
    rule: Arc<Mutex<Rule>>,
    _meddler: Meddler,
    pub credentials: Credentials,
    is_frozen: bool,
    args: Vec<String>,
    /// What its earlier processes have logged.
    history: String,
}

/// Files that hold either a ServiceAccount's token or a client certificate.
pub struct Credentials {
    name: String,
    pub is_token: bool,
    folder: PathBuf,
    kubeconfig: PathBuf,
}

impl Site {
    /// `flags` are for every controller.
    pub fn start(flags: &[&str]) -> Self {
        let cluster = Cluster::start_with(Options {
            addresses: (1..=3).map(host).collect(),
            service_range: "10.96.0.0/28".into(),
            // The observer reads etcd.
            flags: ["--storage-media-type=application/json"]
                .into_iter()
                .chain(super::objects::SERVER_FLAGS)
                .map(String::from)
                .collect(),
            realistic: true,
            ..Options::default()
        });
        provider::install(&cluster, "crds/cluster-api");
        cluster.install_crds("crds");
        cluster
            .new_namespace(ACCOUNTS)
            .create(SERVICE_ACCOUNT, json!({ "metadata": { "name": "plugin" } }));
        let group = format!("--group=system:serviceaccounts:{ACCOUNTS}");
        cluster
            .kubectl(&[
                "create",
                "clusterrolebinding",
                ACCOUNTS,
                "--clusterrole=cluster-admin",
                &group,
            ])
            .succeeded();
        let balancer = Balancer::start(host(100), &backends(&cluster, 0));
        let bystander = cluster.write_kubeconfig(
            &balancer.url(),
            &cluster.credentials("admin", Some("system:masters")),
        );
        let flag = format!("--kubeconfig={}", bystander.display());
        let collector = cluster.controller_manager("garbage-collector-controller", &[&flag]);
        // This one has an instance beside each server.
        let count = |controller| {
            if controller == "apiserver-endpoints" {
                3
            } else {
                2
            }
        };
        let replicas = CONTROLLERS
            .into_iter()
            .flat_map(|it| (0..count(it)).map(move |number| (it, number)));
        let replicas = replicas
            .map(|(controller, number)| Replica::start(&cluster, controller, number, flags))
            .collect();
        let site = Self {
            replicas,
            bystander,
            _garbage_collector: collector,
            _balancer: balancer,
            cluster,
        };
        site.await_recovery();
        site
    }

    /// Waits until every replica is ready and back on its first choice, and each controller has a leader.
    pub fn await_recovery(&self) {
        for replica in &self.replicas {
            replica
                .process
                .wait_until("be ready on its preferred server", || {
                    replica.process.get("/readyz").0 == 200
                        && replica.process.count("trimtab_api_server_position", &[]) == 0
                });
        }
        for controller in CONTROLLERS {
            wait_until(&format!("a leader of {controller}"), || {
                !self.find(controller, true).is_empty()
            });
        }
    }

    pub fn has_ready_replica(&self, controller: &str) -> bool {
        self.replicas.iter().any(|it| {
            it.controller == controller && !it.is_frozen && it.process.get("/readyz").0 == 200
        })
    }

    /// The positions of a controller's replicas that lead, or that do not.
    pub fn find(&self, controller: &str, leading: bool) -> Vec<usize> {
        let fits = |replica: &Replica| {
            replica.controller == controller && replica.process.leads() == leading
        };
        (0..self.replicas.len())
            .filter(|&position| fits(&self.replicas[position]))
            .collect()
    }

    /// Stops each controller's leader in order, and waits for the next.
    pub fn replace_leaders(&mut self) {
        for controller in CONTROLLERS {
            self.find(controller, true)
                .into_iter()
                .for_each(|it| self.replicas[it].restart(Signal::TERM));
        }
        for controller in CONTROLLERS {
            wait_until(&format!("a leader of {controller}"), || {
                !self.find(controller, true).is_empty()
            });
        }
    }

    pub fn expired_watches(&self) -> u64 {
        self.replicas
            .iter()
            .map(|it| {
                it.process
                    .count("trimtab_watch_restarts_total", &[r#"cause="expired""#])
            })
            .sum()
    }

    pub fn save_logs(&self) -> anyhow::Result<PathBuf> {
        let folder = tools::target_dir().join("chaos");
        fs::create_dir_all(&folder)?;
        for replica in &self.replicas {
            fs::write(
                folder.join(format!("{}.log", replica.name())),
                replica.history.clone() + &replica.process.log(),
            )?;
        }
        Ok(folder)
    }
}

/// Every server, beginning with the one at `first`.
fn backends(cluster: &Cluster, first: usize) -> Vec<std::net::SocketAddr> {
    cluster
        .servers
        .iter()
        .cycle()
        .skip(first)
        .take(cluster.servers.len())
        .map(|server| server.address)
        .collect()
}

impl Replica {
    fn start(cluster: &Cluster, controller: &'static str, number: usize, flags: &[&str]) -> Self {
        let link = Balancer::start(host(100), &backends(cluster, number));
        let rule: Arc<Mutex<Rule>> = Arc::new(Mutex::new(Box::new(|_, _| Fault::None)));
        let behind = cluster.write_kubeconfig(
            &cluster.servers[(number + 1) % 3].url(),
            &cluster.credentials("meddler", Some("system:masters")),
        );
        let shared = rule.clone();
        let meddler = Meddler::start(&Client::new(&behind), move |method, url| {
            shared.lock()(method, url)
        });
        let credentials = Credentials::new(
            cluster,
            format!("{controller}-{number}"),
            number.is_multiple_of(2),
        );
        let servers = [
            link.url(),
            meddler.url.clone(),
            cluster.servers[(number + 2) % 3].url(),
        ];
        let mut args = vec![
            format!("--api-server={}", servers.join(",")),
            "--log-level=info,trimtab_common::write=debug".into(),
        ];
        args.extend(flags.iter().map(ToString::to_string));
        match controller {
            "endpoints" => args.push(SLICE_SIZE.into()),
            "apiserver-endpoints" => {
                args.push(format!(
                    "--advertise-address={}",
                    cluster.servers[number].address.ip()
                ));
            }
            _ => {}
        }
        let process = spawn(controller, &credentials, &args);
        Self {
            controller,
            process,
            link,
            rule,
            _meddler: meddler,
            credentials,
            args,
            history: String::new(),
            is_frozen: false,
        }
    }

    pub fn name(&self) -> &str {
        &self.credentials.name
    }

    /// Ends the process with `signal`, and starts another.
    pub fn restart(&mut self, signal: Signal) {
        self.process.signal(signal);
        self.process.wait();
        self.history += &self.process.log();
        self.process = spawn(self.controller, &self.credentials, &self.args);
    }

    pub fn freeze(&mut self, is_frozen: bool) {
        self.is_frozen = is_frozen;
        self.process.signal(if is_frozen {
            Signal::STOP
        } else {
            Signal::CONT
        });
    }

    /// Sets what the meddler does to requests from now on.
    pub fn meddle(&self, rule: impl FnMut(&str, &str) -> Fault + Send + 'static) {
        *self.rule.lock() = Box::new(rule);
    }
}

fn spawn(controller: &str, credentials: &Credentials, args: &[String]) -> Controller {
    let args: Vec<_> = args.iter().map(String::as_str).collect();
    Controller::spawn(
        cargo::binary(&format!("trimtab-{controller}")),
        &credentials.kubeconfig,
        &args,
    )
}

/// A kubeconfig's user whose plugin takes 3 s, and issues a token that lasts 20 s.
pub fn slow_plugin(cluster: &Cluster) -> Value {
    const API_VERSION: &str = "client.authentication.k8s.io/v1";
    let status = json!({ "token": cluster.token(ACCOUNTS, "plugin"), "expirationTimestamp": "%s" });
    let template = json!({ "apiVersion": API_VERSION, "kind": "ExecCredential", "status": status });
    let args = [
        "-c",
        r#"sleep 3; printf "$0" "$(date -u -d +20sec +%FT%TZ)""#,
        &template.to_string(),
    ];
    json!({ "exec": { "apiVersion": API_VERSION, "command": "sh", "args": args, "interactiveMode": "Never" } })
}

impl Credentials {
    fn new(cluster: &Cluster, name: String, is_token: bool) -> Self {
        let folder = scratch_dir();
        let kubeconfig = folder.join("kubeconfig");
        let credentials = Self {
            name,
            is_token,
            folder,
            kubeconfig,
        };
        credentials.renew(cluster, LONG_LIVED);
        credentials.switch_to_files(cluster);
        credentials
    }

    /// Replaces the kubeconfig with one that has this `user`, as the kubelet replaces a mounted Secret.
    pub fn switch_to(&self, cluster: &Cluster, user: &Value) {
        let written = cluster.write_kubeconfig(&cluster.servers[0].url(), user);
        fs::rename(written, &self.kubeconfig).expect("a scratch file");
    }

    pub fn switch_to_files(&self, cluster: &Cluster) {
        let user = if self.is_token {
            json!({ "tokenFile": self.folder.join("token") })
        } else {
            json!({ "client-certificate": self.folder.join("crt"), "client-key": self.folder.join("key") })
        };
        self.switch_to(cluster, &user);
    }

    /// Writes a token that voids the last one, or a certificate that expires after `lifetime`.
    pub fn renew(&self, cluster: &Cluster, lifetime: Duration) {
        let write = |name: &str, content: String| {
            fs::write(self.folder.join(name), content).expect("a scratch file");
        };
        if self.is_token {
            let accounts = cluster.within(ACCOUNTS);
            accounts.delete(SERVICE_ACCOUNT, &self.name);
            accounts.create(
                SERVICE_ACCOUNT,
                json!({ "metadata": { "name": self.name } }),
            );
            write("token", cluster.token(ACCOUNTS, &self.name));
        } else {
            let identity = cluster
                .authority
                .issue_for(&self.name, "system:masters", lifetime);
            write("crt", identity.certificate);
            write("key", identity.key);
        }
    }
}
