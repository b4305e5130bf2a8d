//! The faults. A round has a loss, and one for the control plane and one for each controller, all at once.

use std::{fmt, thread::sleep, time::Duration};

use clap::ValueEnum;
use fastrand::Rng;
use trimtab_lab::{
    kinds::*,
    proxy::{Fault, Gate, Link},
    suite::CONTROLLERS,
    *,
};

use super::{
    churn,
    losses::Loss,
    objects,
    observer::Observer,
    promise::Trial,
    site::{LONG_LIVED, Site, slow_plugin},
};

const ADMISSION: &str = "admissionregistration.k8s.io/v1";
const POLICY: Kind = Kind::new(
    ADMISSION,
    "ValidatingAdmissionPolicy",
    "validatingadmissionpolicies",
);
const BINDING: Kind = Kind::new(
    ADMISSION,
    "ValidatingAdmissionPolicyBinding",
    "validatingadmissionpolicybindings",
);

#[derive(Clone, Copy, Debug, ValueEnum)]
enum OfCluster {
    KillServer,
    FreezeServer,
    RestartAndCompactEtcd,
    RefuseWrites,
    RecreateObjects,
    FreezeAllServers,
    /// A MachineDeployment that the controller cannot decode.
    UnreadableObject,
    /// Admission strips the owner references from one Service's slices.
    StripOwners,
    /// A hand-made Endpoints that needs hundreds of slices.
    WideEndpoints,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum OfController {
    KillLeader,
    FreezeLeader,
    CutConnections,
    BlackHole,
    /// A standby's watches fall behind, and then it takes over.
    LaggingSuccessor,
    TooManyRequests,
    /// The leader's writes are held back, and arrive when it may have been deposed.
    LateWrites,
    RotateCredentials,
    SlowLease,
    FailingWatches,
    IdleConnections,
    /// The kubeconfig gets other credentials, inline.
    RotateKubeconfig,
    /// The kubeconfig names a plugin that takes 3 s, and whose tokens last 20 s.
    SlowPlugin,
}

/// What is still to be done to the site: a third of the way through the round, and at its end.
#[derive(Default)]
struct Sequel {
    midway: Option<Step>,
    heal: Option<Step>,
}

type Step = Box<dyn FnOnce(&mut Site)>;

impl Sequel {
    fn heal(step: impl FnOnce(&mut Site) + 'static) -> Self {
        Self {
            midway: None,
            heal: Some(Box::new(step)),
        }
    }

    fn midway(self, step: impl FnOnce(&mut Site) + 'static) -> Self {
        Self {
            midway: Some(Box::new(step)),
            ..self
        }
    }
}

pub struct Round {
    loss: Loss,
    of_cluster: OfCluster,
    of_controllers: [OfController; CONTROLLERS.len()],
    length: Duration,
}

impl Round {
    pub fn choose(rng: &mut Rng) -> Self {
        let of_cluster = OfCluster::value_variants();
        let of_controller = OfController::value_variants();
        let losses = Loss::value_variants();
        Self {
            loss: losses[rng.usize(..losses.len())],
            of_cluster: of_cluster[rng.usize(..of_cluster.len())],
            of_controllers: CONTROLLERS.map(|_| of_controller[rng.usize(..of_controller.len())]),
            // Well within a Lease's 15 s, or past them.
            length: Duration::from_secs(if rng.bool() {
                rng.u64(4..9)
            } else {
                rng.u64(18..21)
            }),
        }
    }

    pub fn names(&self) -> impl Iterator<Item = String> {
        self.of_controllers
            .map(|it| format!("{it:?}"))
            .into_iter()
            .chain([format!("{:?}", self.of_cluster), format!("{:?}", self.loss)])
    }

    /// Gives how long it took until each controller was right or unready, if the round is one that checks that.
    pub fn play(
        &self,
        site: &mut Site,
        observer: &Observer,
        rng: &mut Rng,
        bound: Duration,
    ) -> anyhow::Result<Option<Duration>> {
        self.loss.inject(&site.cluster)?;
        let targets = self.of_controllers.iter().zip(CONTROLLERS);
        let mut sequels: Vec<_> = targets
            .map(|(fault, controller)| fault.inject(site, controller, rng.fork()))
            .collect();
        // Last, because the others may need the API; and first to heal, for the same reason.
        sequels.insert(0, self.of_cluster.inject(site, observer, rng));
        // The check would make a short round a long one. A refused write is that object's trouble, and no cause to be unready.
        let is_checked = self.length > Duration::from_secs(15)
            && !matches!(self.of_cluster, OfCluster::RefuseWrites);
        let trial = if is_checked {
            Some(Trial::begin(site))
        } else {
            None
        };
        let ends = std::time::Instant::now() + self.length;
        sleep(self.length / 3);
        sequels
            .iter_mut()
            .filter_map(|sequel| sequel.midway.take())
            .for_each(|step| step(site));
        let is_outage = matches!(self.of_cluster, OfCluster::FreezeAllServers);
        let verdict = trial
            .as_ref()
            .map(|trial| trial.await_verdict(site, observer, is_outage, bound));
        sleep(ends.saturating_duration_since(std::time::Instant::now()));
        sequels
            .into_iter()
            .filter_map(|sequel| sequel.heal)
            .for_each(|step| step(site));
        site.cluster.servers.iter().for_each(ApiServer::wait_ready);
        site.await_recovery();
        self.loss.heal(&site.cluster);
        if let Some(trial) = trial {
            trial.end(site, observer);
        }
        verdict.transpose()
    }
}

impl fmt::Display for Round {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "for {:>3?}: {:?}, {:?}",
            self.length, self.loss, self.of_cluster
        )?;
        CONTROLLERS
            .iter()
            .zip(self.of_controllers)
            .try_for_each(|(name, fault)| write!(f, ", {name} {fault:?}"))
    }
}

impl OfCluster {
    fn inject(self, site: &mut Site, observer: &Observer, rng: &mut Rng) -> Sequel {
        let server = rng.usize(..site.cluster.servers.len());
        match self {
            Self::KillServer => {
                site.cluster.servers[server].process.kill();
                Sequel::heal(move |site| site.cluster.restart_server(server, &[]))
            }
            Self::FreezeServer => {
                site.cluster.servers[server].process.signal(Signal::STOP);
                Sequel::heal(move |site| site.cluster.servers[server].process.signal(Signal::CONT))
            }
            Self::FreezeAllServers => {
                let signal_all = |site: &Site, signal| {
                    site.cluster
                        .servers
                        .iter()
                        .for_each(|it| it.process.signal(signal));
                };
                signal_all(site, Signal::STOP);
                Sequel::heal(move |site| signal_all(site, Signal::CONT))
            }
            Self::UnreadableObject => {
                objects::create_unreadable_deployment(&site.cluster);
                Sequel::heal(|site| {
                    site.cluster
                        .within("default")
                        .delete(DEPLOYMENT, "unreadable");
                })
            }
            Self::StripOwners => {
                objects::strip_owners(&site.cluster);
                Sequel::heal(|site| objects::stop_stripping_owners(&site.cluster))
                    .midway(|site| objects::provoke_stripping(&site.cluster))
            }
            Self::WideEndpoints => {
                objects::create_wide_endpoints(&site.cluster);
                Sequel::heal(|site| site.cluster.within("default").delete(SERVICE, "wide"))
            }
            Self::RestartAndCompactEtcd => {
                // The frozen server's watches are certain to resume from history that has gone.
                site.cluster.servers[server].process.signal(Signal::STOP);
                site.cluster.restart_etcd();
                let observer = observer.clone();
                Sequel::default().midway(move |site| {
                    etcd::compact(&site.cluster.etcd_url(), observer.catch_up());
                    site.cluster.servers[server].process.signal(Signal::CONT);
                })
            }
            Self::RefuseWrites => {
                let endings: String = ('a'..='z')
                    .chain('0'..='9')
                    .filter(|_| rng.bool())
                    .collect();
                let resources = [
                    "endpoints",
                    "endpointslices",
                    "machinesets",
                    "machines",
                    "machines/status",
                    "simmachines",
                    "simconfigs",
                    "servicecidrs",
                ];
                let rule = json!({ "apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": resources });
                let is_allowed = format!(
                    "request.userInfo.username == 'admin' || !request.name.matches('[{endings}]$')"
                );
                let spec = json!({ "matchConstraints": { "resourceRules": [rule] }, "validations": [{ "expression": is_allowed }] });
                site.cluster.create(
                    POLICY,
                    json!({ "metadata": { "name": "chaos" }, "spec": spec }),
                );
                let spec = json!({ "policyName": "chaos", "validationActions": ["Deny"] });
                site.cluster.create(
                    BINDING,
                    json!({ "metadata": { "name": "chaos" }, "spec": spec }),
                );
                Sequel::heal(|site| {
                    [BINDING, POLICY]
                        .into_iter()
                        .for_each(|kind| site.cluster.delete(kind, "chaos"));
                })
            }
            Self::RecreateObjects => {
                let mut rng = rng.fork();
                Sequel::default().midway(move |site| churn::recreate(&site.cluster, &mut rng))
            }
        }
    }
}

impl OfController {
    fn inject(self, site: &mut Site, controller: &str, mut rng: Rng) -> Sequel {
        let leader = wait_for("a leader", || rng.choice(site.find(controller, true)));
        let other = rng.choice(site.find(controller, false)).unwrap_or(leader);
        let gate = Gate::default();
        gate.shut(true);
        let held = gate.clone();
        match self {
            Self::KillLeader => {
                site.replicas[leader].restart(Signal::KILL);
                Sequel::default()
            }
            Self::FreezeLeader => {
                site.replicas[leader].freeze(true);
                Sequel::heal(move |site| site.replicas[leader].freeze(false))
            }
            Self::SlowLease => divert(site, leader, Link::Cut, gate, |_, url| {
                if url.contains("/leases") {
                    Fault::Delay(Duration::from_millis(1500))
                } else {
                    Fault::None
                }
            }),
            Self::FailingWatches => divert(site, leader, Link::Cut, gate, move |_, url| {
                if url.contains("watch=true") && rng.bool() {
                    Fault::Refuse(500, 0)
                } else {
                    Fault::None
                }
            }),
            Self::IdleConnections => {
                let address = site.replicas[leader].process.address();
                let idle: Vec<_> = (0..200)
                    .flat_map(|_| std::net::TcpStream::connect(address))
                    .collect();
                Sequel::heal(move |_| drop(idle))
            }
            Self::CutConnections => divert(site, leader, Link::Cut, gate, |_, _| Fault::LoseAnswer),
            Self::BlackHole => divert(site, leader, Link::Silent, gate, move |_, _| {
                Fault::HoldRequest(held.clone())
            }),
            Self::LaggingSuccessor => {
                // Each kind has a cache of its own in the server, so some lag while others do not.
                let lags = move |_: &str, url: &str| {
                    let is_held =
                        url.contains("watch=true") && (url.contains("/pods?") || rng.bool());
                    if is_held {
                        Fault::Hold(held.clone())
                    } else {
                        Fault::None
                    }
                };
                divert(site, other, Link::Cut, gate, lags)
                    .midway(move |site| site.replicas[leader].restart(Signal::TERM))
            }
            Self::TooManyRequests => divert(site, leader, Link::Cut, gate, move |_, url| {
                if url != "/readyz" && rng.bool() {
                    Fault::Refuse(429, 1)
                } else {
                    Fault::None
                }
            }),
            Self::LateWrites => divert(site, leader, Link::Cut, gate, move |method, _| {
                if method == "GET" {
                    Fault::None
                } else {
                    Fault::HoldRequest(held.clone())
                }
            }),
            Self::RotateKubeconfig => {
                let credentials = &site.replicas[leader].credentials;
                credentials.switch_to(
                    &site.cluster,
                    &site.cluster.credentials("inline", Some("system:masters")),
                );
                credentials.renew(&site.cluster, LONG_LIVED);
                back_to_files(leader)
            }
            Self::SlowPlugin => {
                site.replicas[leader]
                    .credentials
                    .switch_to(&site.cluster, &slow_plugin(&site.cluster));
                back_to_files(leader)
            }
            Self::RotateCredentials => {
                let replica = &mut site.replicas[leader];
                if !replica.credentials.is_token {
                    // A certificate cannot be voided, so the process starts on one that is about to expire.
                    replica
                        .credentials
                        .renew(&site.cluster, Duration::from_secs(5));
                    replica.restart(Signal::TERM);
                    replica.process.wait_for_log("uses API server");
                }
                replica.credentials.renew(&site.cluster, LONG_LIVED);
                Sequel::default()
            }
        }
    }
}

fn back_to_files(replica: usize) -> Sequel {
    Sequel::heal(move |site| {
        site.replicas[replica]
            .credentials
            .switch_to_files(&site.cluster);
    })
}

/// Breaks a replica's link, which sends it to its meddler, until the round ends and `gate` opens.
fn divert(
    site: &Site,
    replica: usize,
    link: Link,
    gate: Gate,
    rule: impl FnMut(&str, &str) -> Fault + Send + 'static,
) -> Sequel {
    site.replicas[replica].meddle(rule);
    site.replicas[replica].link.set(link);
    Sequel::heal(move |site| {
        site.replicas[replica].meddle(|_, _| Fault::None);
        gate.shut(false);
        site.replicas[replica].link.set(Link::Open);
    })
}
