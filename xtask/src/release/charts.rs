//! The charts as packages, and rendered as one-file installs.

use std::{fs, path::Path, process::Command};

use anyhow::ensure;
use serde::Deserialize;
use serde_json::{Value, json};
use trimtab_lab::{name, suite::CONTROLLERS, tools};

use crate::{
    cargo, crds,
    images::{DEFAULT_REGISTRY, VERSION},
};

/// One file for `kubectl apply`.
struct Install {
    file: &'static str,
    chart: &'static str,
    values: &'static [&'static str],
    /// The plural of the CRD that it brings.
    crd: Option<&'static str>,
}

/// Each chart with no values, and the two ways to run that a policy needs.
const INSTALLS: [Install; 6] = [
    Install {
        file: "endpoints",
        chart: "endpoints",
        values: &[],
        crd: Some("endpointpolicies"),
    },
    Install {
        file: "endpoints-annotated",
        chart: "endpoints",
        values: &["--set=mode=annotated"],
        crd: Some("endpointpolicies"),
    },
    Install {
        file: "apiserver-endpoints",
        chart: "apiserver-endpoints",
        values: &[],
        crd: None,
    },
    Install {
        file: "servicecidr-bootstrap",
        chart: "servicecidr-bootstrap",
        values: &[],
        crd: Some("servicecidrpools"),
    },
    Install {
        file: "machinedeployment",
        chart: "machinedeployment",
        values: &[],
        crd: None,
    },
    Install {
        file: "safeguards",
        chart: "machinedeployment",
        values: &["--set=safeguardsOnly=true"],
        crd: Some("rolloutpolicies"),
    },
];

const HEADER: &str = "# Take the way back in the manual before you delete this: kubectl makes none of Helm's checks.\n";

pub fn add(folder: &Path, registry: &str) -> anyhow::Result<()> {
    for chart in CONTROLLERS {
        package(folder, chart, registry)?;
    }
    for install in INSTALLS {
        let objects = install.objects(folder)?;
        fs::write(
            folder.join(format!("trimtab-{}.yaml", install.file)),
            HEADER.to_owned() + &documents(&objects)?,
        )?;
    }
    Ok(fs::write(
        folder.join("trimtab-crds.yaml"),
        documents(&crds::own())?,
    )?)
}

fn helm() -> Command {
    Command::new(tools::find("helm"))
}

fn package(folder: &Path, chart: &str, registry: &str) -> anyhow::Result<()> {
    let scratch = tempfile::tempdir()?;
    let copy = scratch.path().join(chart);
    let source = tools::workspace().join("charts").join(chart);
    cargo::finish(Command::new("cp").arg("-RL").args([&source, &copy]))?;
    let values = copy.join("values.yaml");
    let default = format!("repository: {DEFAULT_REGISTRY}/{chart}");
    let text = fs::read_to_string(&values)?;
    ensure!(
        text.contains(&default),
        "charts/{chart}/values.yaml lacks `{default}`"
    );
    fs::write(
        &values,
        text.replace(&default, &format!("repository: {registry}/{chart}")),
    )?;
    let version = ["--version", VERSION, "--app-version", VERSION];
    cargo::finish(
        helm()
            .arg("package")
            .arg(copy)
            .args(version)
            .arg("--destination")
            .arg(folder),
    )
}

impl Install {
    fn objects(&self, folder: &Path) -> anyhow::Result<Vec<Value>> {
        let mut objects = Vec::new();
        let mut namespace = "kube-system";
        // It may delete any Lease in its namespace, and uses the host's network.
        if self.chart == "apiserver-endpoints" {
            namespace = "trimtab-apiserver";
            let labels = json!({ "pod-security.kubernetes.io/enforce": "privileged" });
            objects.push(json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": namespace, "labels": labels } }));
        }
        let is_brought = |crd: &Value| self.crd.is_some_and(|it| name(crd).starts_with(it));
        objects.extend(crds::own().into_iter().filter(is_brought));

        let release = format!("trimtab-{}", self.chart);
        let mut template = helm();
        template
            .args(["template", &release, "--namespace", namespace])
            .args(self.values);
        let output = template
            .arg(folder.join(format!("{release}-{VERSION}.tgz")))
            .output()?;
        ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        for document in serde_yaml::Deserializer::from_slice(&output.stdout) {
            let mut object = Value::deserialize(document)?;
            for path in ["/metadata/labels", "/spec/template/metadata/labels"] {
                let labels = object.pointer_mut(path).and_then(Value::as_object_mut);
                labels.map(|it| it.remove("app.kubernetes.io/managed-by"));
            }
            objects.extend(Some(object).filter(|it| !it.is_null()));
        }
        Ok(objects)
    }
}

fn documents(objects: &[Value]) -> anyhow::Result<String> {
    let documents: Result<Vec<_>, _> = objects.iter().map(serde_yaml::to_string).collect();
    Ok(documents?.join("---\n"))
}
