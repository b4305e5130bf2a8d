//! A whole control plane, its one Node, and what an operator does to them.

use std::{fs, process::Command};

use trimtab_lab::{kinds::*, network::host, *};

use crate::{
    machine::{self, Machine, WEB_IMAGE},
    registry,
};

pub const DEPLOYMENTS: Kind = Kind::new("apps/v1", "Deployment", "deployments");

pub struct Site {
    pub machine: Machine,
    kcm: Child,
    _scheduler: Child,
    _registry: Child,
    pub cluster: Cluster,
}

impl Site {
    /// The API server keeps no endpoints of its own, so no Pod reaches it until Trimtab has published it.
    pub fn start() -> Self {
        let cluster = Cluster::start_with(Options {
            addresses: vec![host(1)],
            service_range: traffic::SERVICE_RANGE.into(),
            mounts_tokens: true,
            ..Options::default()
        });
        let scheduler = Child::spawn(
            Command::new(tools::find("kube-scheduler"))
                .args(["--leader-elect=false", "--secure-port=0", "--kubeconfig"])
                .arg(cluster.kubeconfig("scheduler")),
        );
        Self {
            _registry: registry::start(),
            kcm: start_kcm(&cluster, "*"),
            machine: Machine::boot(&cluster),
            _scheduler: scheduler,
            cluster,
        }
    }

    pub fn restart_kcm(&mut self, controllers: &str) {
        self.kcm.terminate();
        self.kcm = start_kcm(&self.cluster, controllers);
    }

    /// Installs or upgrades a chart from the registry, and waits for its Pods.
    #[track_caller]
    pub fn deploy(&self, chart: &str, args: &[&str]) {
        self.try_deploy(chart, &registry::chart(chart), args)
            .succeeded();
    }

    /// The same with the last release's chart and image.
    pub fn deploy_released(&self, chart: &str, args: &[&str]) {
        let path = machine::prepared("released").join("charts").join(chart);
        let tag = format!("--set-string=image.tag={}", tools::RELEASED);
        let args = [args, &[&tag, "--set=replicas=1"]].concat();
        self.try_deploy(chart, path.to_str().unwrap(), &args)
            .succeeded();
    }

    pub fn try_deploy(&self, release: &str, source: &str, args: &[&str]) -> Output {
        let upgrade = [
            "upgrade",
            "--install",
            release,
            source,
            "--create-namespace",
            "--plain-http",
        ];
        self.helm(&[&upgrade, args].concat())
    }

    /// Returns once its Pods have gone.
    pub fn uninstall(&self, chart: &str) {
        self.helm(&["uninstall", chart]).succeeded();
        eventually(|| self.images(chart), [""; 0]);
    }

    fn helm(&self, args: &[&str]) -> Output {
        eprintln!("helm {}", args.join(" "));
        let args = [args, &["--namespace=trimtab", "--wait", "--timeout=5m"]].concat();
        helm(Some(&self.cluster), &args, &Value::Null)
    }

    /// The different images of a release's Pods, none of which may have crashed.
    pub fn images(&self, chart: &str) -> Vec<String> {
        let mut images = Vec::new();
        for pod in self
            .cluster
            .select(POD, &format!("app.kubernetes.io/instance={chart}"))
        {
            let status = &pod["status"]["containerStatuses"][0];
            assert_eq!(status["restartCount"].as_u64().unwrap_or(0), 0, "{status}");
            images.push(text(&pod["spec"]["containers"][0]["image"]).to_owned());
        }
        images.sort();
        images.dedup();
        images
    }

    /// Creates the Deployment and the Service `shop/web`, and returns the Service's address.
    pub fn serve(&self) -> std::net::SocketAddr {
        let shop = self.cluster.new_namespace("shop");
        let probe =
            json!({ "tcpSocket": { "port": 8080 }, "periodSeconds": 2, "timeoutSeconds": 10 });
        let container = json!({ "name": "web", "image": WEB_IMAGE, "readinessProbe": probe });
        let spec = json!({
            "replicas": 2,
            "selector": { "matchLabels": { "app": "web" } },
            "template": {
                "metadata": { "labels": { "app": "web" } },
                "spec": { "terminationGracePeriodSeconds": 8, "containers": [container] },
            },
        });
        shop.create(
            DEPLOYMENTS,
            json!({ "metadata": { "name": "web" }, "spec": spec }),
        );
        let service = shop.create(SERVICE, fixtures::service("web"));
        self.rollout("status");
        format!("{}:80", text(&service["spec"]["clusterIP"]))
            .parse()
            .unwrap()
    }

    /// Replaces the Pods of `shop/web`, and returns once the old ones have gone.
    pub fn roll(&self) {
        self.rollout("restart");
        self.rollout("status");
        eventually(|| self.cluster.within("shop").list(POD).len(), 2);
    }

    fn rollout(&self, verb: &str) {
        let args = ["rollout", verb, "deployment/web", "--namespace=shop"];
        self.cluster.kubectl(&args).succeeded();
    }

    /// Runs the release's plugin.
    pub fn plugin(&self, args: &[&str]) -> String {
        let binary = tools::dist("kubectl-trimtab");
        let kubeconfig = self.cluster.kubeconfig("person");
        run(Command::new(binary)
            .args(args)
            .arg("--kubeconfig")
            .arg(kubeconfig))
        .succeeded()
    }
}

fn start_kcm(cluster: &Cluster, controllers: &str) -> Child {
    let ca = scratch_dir().join("ca.crt");
    fs::write(&ca, cluster.authority.pem()).unwrap();
    cluster.controller_manager(controllers, &["--root-ca-file", ca.to_str().unwrap()])
}
