//! What `plan` reads and what it refuses, with `kubectl apply` as the oracle.

use super::*;

const GOOD: &str = "\
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: md
  namespace: NAMESPACE
  labels: {team: a}
spec:
  clusterName: c
  replicas: 3
  paused: false
  selector: {}
  deletion: {order: Oldest}
  rollout:
    after: 2020-01-01T00:00:00Z
    strategy:
      type: RollingUpdate
      rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {rack: a7}
    spec:
      clusterName: c
      version: v1.34.0
      minReadySeconds: 5
      readinessGates: [{conditionType: Warm, polarity: Positive}]
      bootstrap: {dataSecretName: join}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: SimMachineTemplate, name: small}
";

const OTHER: &str =
    "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: other, namespace: NAMESPACE}\n";

/// Runs `plan` on the text, and checks that kubectl agrees on whether it is fit to apply.
#[track_caller]
fn plan_as_kubectl(ns: &Client, text: &str) -> Output {
    let path = scratch_dir().join("manifest.yaml");
    std::fs::write(&path, text.replace("NAMESPACE", ns.namespace())).unwrap();
    let path = path.to_str().unwrap();
    let kubectl = SHARED.kubectl(&["apply", "--dry-run=server", "-f", path]);
    let plan = run(Command::new(BINARY)
        .args(["plan", "-f", path, "--kubeconfig"])
        .arg(SHARED.kubeconfig("person")));
    assert_eq!(
        plan.code == 0,
        kubectl.code == 0,
        "{text}\n{plan:?}\n{kubectl:?}"
    );
    plan
}

#[track_caller]
fn edited(right: &str, wrong: &str) -> String {
    assert!(GOOD.contains(right), "{right}");
    GOOD.replacen(right, wrong, 1)
}

#[test]
fn a_near_miss_in_a_field_is_refused_by_name() {
    let ns = SHARED.new_namespace("near-fields");
    plan_as_kubectl(&ns, GOOD).succeeded();
    for (right, wrong, cause) in [
        ("RollingUpdate", "ondelete", "spec.rollout.strategy.type is"),
        ("Oldest", "oldest", "spec.deletion.order is"),
        ("Positive", "positive", "readinessGates[0].polarity is"),
        ("name: small", "name: Small", "infrastructureRef.name is"),
        (", name: small", "", "infrastructureRef.name is missing"),
        ("NAMESPACE", "Default", "metadata.namespace is"),
        ("NAMESPACE", "defualt", "\"defualt\" does not exist"),
        ("name: md", "name: MD", "metadata.name is"),
        ("team: a", "team: a b", "metadata.labels"),
        ("replicas: 3", "replicas: \"3\"", "spec.replicas is \"3\""),
        ("replicas: 3", "replicas: 3.5", "spec.replicas is 3.5"),
        ("paused: false", "paused: \"false\"", "spec.paused is"),
        ("v1.34.0", "1.34", "spec.template.spec.version is 1.34"),
        ("rack: a7", "rack: 7", "labels.rack is 7"),
        ("rack: a7", "rack: yes", "labels.rack is true"),
        ("Seconds: 5", "Seconds: 5s", "minReadySeconds is"),
        ("maxSurge: 1", "maxSurge: 0.5", "maxSurge is 0.5"),
        ("T00:00:00Z", "", "spec.rollout.after is"),
        ("T00:00:00Z", " 00:00:00+00", "spec.rollout.after is"),
        ("{order: Oldest}", "[Oldest]", "spec.deletion is a list"),
    ] {
        plan_as_kubectl(&ns, &edited(right, wrong)).refused(cause);
    }
}

#[test]
fn a_near_miss_in_a_kind_is_refused_beside_a_good_document() {
    let ns = SHARED.new_namespace("near-kinds");
    for (right, wrong, cause) in [
        (
            "MachineDeployment",
            "machinedeployment",
            "expected MachineDeployment",
        ),
        (
            "MachineDeployment",
            "MachineDeployments",
            "expected MachineDeployment",
        ),
        (
            "MachineDeployment",
            "MachineDeploymnet",
            "no kind \"MachineDeploymnet\"",
        ),
        ("kind:", "Kind:", "object 2: it has no kind"),
        (
            "apiVersion:",
            "apiversion:",
            "object 2: it has no apiVersion",
        ),
        ("cluster.x-k8s.io", "cluster.k8s.io", "has apiVersion"),
        ("v1beta2", "V1beta2", "has apiVersion"),
    ] {
        plan_as_kubectl(&ns, &format!("{GOOD}---\n{}", edited(right, wrong))).refused(cause);
    }
}

#[test]
fn what_kubectl_reads_gives_the_same_plan() {
    let ns = SHARED.new_namespace("kubectls-forms");
    let expected = plan_as_kubectl(&ns, GOOD).succeeded();
    let list = |kind: &str, item: &str| {
        let item = item.trim_end().replace('\n', "\n  ");
        format!(
            "apiVersion: {}\nkind: {kind}\nitems:\n- {item}\n",
            DEPLOYMENT.api_version
        )
    };
    let untyped = &GOOD[GOOD.find("metadata:").unwrap()..];
    for text in [
        format!("{OTHER}---\n\u{feff}{GOOD}"),
        format!("\u{feff}{OTHER}---\n\u{feff}# pool\n{GOOD}").replace('\n', "\r\n"),
        list("MachineDeploymentList", untyped),
        list("MachineDeploymentList", GOOD),
        edited("replicas: 3", "replicas: 3.0"),
        edited("paused: false", "paused: no"),
        edited("paused: false", "paused:"),
        edited("T00:00:00Z", "T02:00:00.5+02:00"),
        format!("{GOOD}status: {{replicas: 9}}\n"),
    ] {
        assert_eq!(plan_as_kubectl(&ns, &text).succeeded(), expected, "{text}");
    }
}

#[test]
fn a_namespace_that_the_input_creates_need_not_exist() {
    let path = scratch_dir().join("manifest.yaml");
    let text =
        format!("apiVersion: v1\nkind: Namespace\nmetadata: {{name: NAMESPACE}}\n---\n{GOOD}");
    std::fs::write(&path, text.replace("NAMESPACE", "yet-to-come")).unwrap();
    let plan = run(Command::new(BINARY)
        .args(["plan", "-f", path.to_str().unwrap(), "--kubeconfig"])
        .arg(SHARED.kubeconfig("person")));
    assert!(plan.succeeded().contains("It is new."));
}
