//! An installed chart, and its Pod run as a kubelet would run it.

use base64::{Engine, prelude::BASE64_STANDARD};
use trimtab_lab::network::{configure, host};

use super::*;

pub const NAMESPACE: &str = "trimtab";
const WORKLOADS: [Kind; 2] = [
    Kind::new("apps/v1", "Deployment", "deployments"),
    Kind::new("apps/v1", "DaemonSet", "daemonsets"),
];
const ACCOUNT_FILES: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub struct Release<'a> {
    pub cluster: &'a Cluster,
    chart: &'static str,
}

impl<'a> Release<'a> {
    /// Installs into a namespace that enforces the chart's Pod Security level.
    pub fn install(cluster: &'a Cluster, chart: &'static str, values: &Value) -> Self {
        let level = if chart == "apiserver-endpoints" {
            "privileged"
        } else {
            "restricted"
        };
        let labels = json!({ "pod-security.kubernetes.io/enforce": level });
        let _ = cluster.try_create(
            kinds::NAMESPACE,
            json!({ "metadata": { "name": NAMESPACE, "labels": labels } }),
        );
        let release = Self { cluster, chart };
        release.apply("install", values);
        release
    }

    pub fn upgrade(&self, values: &Value) {
        self.apply("upgrade", values);
    }

    pub fn helm(&self, verb: &str, args: &[&str], values: &Value) -> String {
        let args = [&[verb, self.chart, "--namespace", NAMESPACE], args].concat();
        helm(Some(self.cluster), &args, values).succeeded()
    }

    fn apply(&self, verb: &str, values: &Value) {
        let said = self.helm(verb, &[&format!("charts/{}", self.chart)], values);
        assert!(
            said.contains("NOTES:") && said.to_lowercase().contains("next"),
            "{said}"
        );
        // The namespace's level is enforced on Pods alone.
        let pod = merged(self.pod(), json!({ "metadata": { "name": "probe" } }));
        self.cluster
            .call("POST", &format!("{}?dryRun=All", POD.path(NAMESPACE)), &pod)
            .unwrap();
    }

    pub fn try_uninstall(&self) -> Output {
        let args = ["uninstall", self.chart, "--namespace", NAMESPACE];
        helm(Some(self.cluster), &args, &Value::Null)
    }

    pub fn try_upgrade(&self, flags: &[&str]) -> Output {
        let path = format!("charts/{}", self.chart);
        let args = ["upgrade", self.chart, &path, "--namespace", NAMESPACE];
        helm(Some(self.cluster), &[&args, flags].concat(), &Value::Null)
    }

    /// Runs a subcommand as an administrator.
    pub fn command(&self, args: &[&str]) -> Output {
        let mut command =
            Command::new(tools::target_dir().join(format!("debug/trimtab-{}", self.chart)));
        run(command
            .args(args)
            .arg("--kubeconfig")
            .arg(self.cluster.kubeconfig("admin")))
    }

    pub fn uninstall(self) {
        self.try_uninstall().succeeded();
        let kinds = WORKLOADS.into_iter().chain([
            SERVICE,
            SERVICE_ACCOUNT,
            ROLE,
            CLUSTER_ROLE,
            CLUSTER_ROLE_BINDING,
        ]);
        assert_eq!(
            kinds
                .flat_map(|kind| self.objects(kind))
                .collect::<Vec<_>>(),
            [""; 0]
        );
    }

    pub fn objects(&self, kind: Kind) -> Vec<Value> {
        self.cluster
            .select(kind, &format!("app.kubernetes.io/instance={}", self.chart))
    }

    pub fn user(&self) -> String {
        format!("system:serviceaccount:{NAMESPACE}:trimtab-{}", self.chart)
    }

    pub fn pod(&self) -> Value {
        let mut workloads: Vec<_> = WORKLOADS
            .iter()
            .flat_map(|&kind| self.objects(kind))
            .collect();
        assert_eq!(workloads.len(), 1);
        workloads[0]["spec"]["template"].take()
    }

    /// Writes the keys of each mounted Secret to a scratch folder, and points the arguments there.
    fn mount_secrets(&self, spec: &Value, args: &mut [String]) {
        for volume in items(&spec["volumes"]).filter(|it| it["secret"].is_object()) {
            let source = &volume["secret"];
            let secret = self
                .cluster
                .within(NAMESPACE)
                .get(SECRET, text(&source["secretName"]));
            let folder = scratch_dir();
            for item in items(&source["items"]) {
                let content = BASE64_STANDARD.decode(text(&secret["data"][text(&item["key"])]));
                fs::write(folder.join(text(&item["path"])), content.unwrap()).unwrap();
            }
            let mount = items(&spec["containers"][0]["volumeMounts"])
                .find(|mount| mount["name"] == volume["name"])
                .unwrap();
            for arg in &mut *args {
                *arg = arg.replace(text(&mount["mountPath"]), folder.to_str().unwrap());
            }
        }
    }

    /// Runs the binary with the Pod's arguments and its ServiceAccount's token, on a Node at host 2.
    pub fn start_pod(&self) -> Controller {
        let spec = self.pod()["spec"].take();
        let container = &spec["containers"][0];
        configure(&format!(
            "mount -t tmpfs tmpfs /var/run && mkdir -p {ACCOUNT_FILES}"
        ));
        let token = self
            .cluster
            .token(NAMESPACE, text(&spec["serviceAccountName"]));
        for (name, content) in [
            ("token", &*token),
            ("ca.crt", &self.cluster.authority.pem()),
            ("namespace", NAMESPACE),
        ] {
            fs::write(format!("{ACCOUNT_FILES}/{name}"), content).unwrap();
        }
        let mut args: Vec<_> = items(&container["args"])
            .map(|arg| text(arg).to_owned())
            .collect();
        self.mount_secrets(&spec, &mut args);
        for variable in items(&container["env"]) {
            assert_eq!(
                variable["valueFrom"]["fieldRef"]["fieldPath"],
                "status.hostIP"
            );
            let reference = format!("$({})", text(&variable["name"]));
            args.iter_mut()
                .for_each(|arg| *arg = arg.replace(&reference, &host(2).to_string()));
        }
        // A Pod on the host's network must manage while the `kubernetes` Service leads nowhere.
        let port = if spec["hostNetwork"] == true {
            1
        } else {
            self.cluster.servers[0].address.port()
        };
        let mut command =
            Command::new(tools::target_dir().join(format!("debug/trimtab-{}", self.chart)));
        command.args(args).env_clear().env("HOME", scratch_dir());
        command
            .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
            .env("KUBERNETES_SERVICE_PORT", port.to_string());
        let address = format!("127.0.0.1:{}", container["ports"][0]["containerPort"]);
        Controller::listening_at(&mut command, address)
    }

    /// As [`Self::start_pod`], and waits for its probes to pass.
    pub fn run_pod(&self) -> Controller {
        let container = self.pod()["spec"]["containers"][0].take();
        let controller = self.start_pod();
        for probe in ["livenessProbe", "readinessProbe"] {
            controller.wait_until(probe, || {
                controller.get(text(&container[probe]["httpGet"]["path"])).0 == 200
            });
        }
        controller.wait_until("lead", || controller.leads());
        controller
    }
}
