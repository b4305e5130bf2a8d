//! The custom resource `EndpointPolicy`, as it is stored.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::{CustomResource, CustomResourceExt, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::policy_status::EndpointPolicyStatus;

/// Where the Service of the same name sends its traffic. That Service has no selector.
#[derive(CustomResource, KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "trimtab.dev",
    version = "v1alpha1",
    kind = "EndpointPolicy",
    plural = "endpointpolicies",
    namespaced,
    status = "EndpointPolicyStatus",
    doc = "Chooses the endpoints of the Service of the same name: a leader, one active Pod, a fallback, or hosts outside the cluster.",
    validation = Rule::new("has(self.spec)").message("spec.backends is required"),
    validation = Rule::new("self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')").message("a policy is named like its Service: at most 63 characters, and no dots"),
    printcolumn(name = "Active", type_ = "string", json_path = ".status.activeBackend"),
    printcolumn(name = "Pod", type_ = "string", json_path = ".status.activePod"),
    printcolumn(name = "Endpoints", type_ = "integer", json_path = ".status.readyEndpoints"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("self.backends.map(b, has(b.external) ? size(b.external.hosts) : 0).sum() <= 32").message("a policy has at most 32 hosts in all"))]
pub struct EndpointPolicySpec {
    /// In order of preference. The active backend is the first with minReady ready endpoints, or else the first with any.
    #[schemars(length(min = 1, max = 8))]
    #[x_kube(merge_strategy = ListMerge::Atomic)]
    #[x_kube(validation = Rule::new("self.all(a, self.exists_one(b, b.name == a.name))").message("each backend needs a name of its own"))]
    pub backends: Vec<BackendSpec>,

    /// How long a preferred backend must have had its minReady endpoints before traffic returns to it.
    #[serde(default = "number::<30>")]
    #[schemars(range(min = 0, max = 86400))]
    pub failback_seconds: i32,

    /// With nothing ready in any backend, the last ready endpoints stay ready, for as long as they exist.
    #[serde(default)]
    pub fail_open: bool,
}

/// Pods, or hosts outside the cluster.
#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[x_kube(
    validation = Rule::new("has(self.pods) != has(self.external)").message("a backend has either pods or external"),
    validation = Rule::new("!has(self.pods) || !has(self.pods.maxActive) || self.minReady <= self.pods.maxActive").message("minReady is above maxActive, and so could never be met"),
    validation = Rule::new("!has(self.pods) || !has(self.pods.leaderLease) || self.minReady == 1").message("a Lease has one holder, so minReady must be 1")
)]
pub struct BackendSpec {
    /// How the status and Events call it.
    #[schemars(length(max = 63), regex(pattern = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,

    /// With fewer ready endpoints than this, a later backend that has its own minReady is preferred.
    #[serde(default = "number::<1>")]
    #[schemars(range(min = 1))]
    pub min_ready: i32,

    /// Pods of the policy's namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pods: Option<PodsSpec>,

    /// Hosts outside the cluster. Only addresses within an --external-cidr of the controller are published or checked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external: Option<ExternalSpec>,
}

/// Which Pods take traffic.
#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodsSpec {
    /// The Pods to choose from.
    pub selector: SelectorSpec,

    /// Only the Pod that holds this Lease, which is in the same namespace. The holder must name exactly one selected Pod,
    /// by its name, its host name or its address.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(
        length(max = 253),
        regex(pattern = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$")
    )]
    pub leader_lease: Option<String>,

    /// At most so many Pods. Those chosen stay for as long as they are ready, and the newest revision is next.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub max_active: Option<i32>,

    /// A Pod is ready when these containers are, whatever its others say. Its readiness gates and its Node still count.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 16),
        inner(length(max = 63), regex(pattern = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))
    )]
    pub ready_containers: Vec<String>,

    /// A Pod must have been ready for this long before it takes traffic.
    #[serde(default)]
    #[schemars(range(min = 0, max = 86400))]
    pub min_ready_seconds: i32,

    /// A Pod takes traffic only while it passes this too. If every Pod falls silent at once, those that take traffic stay.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<CheckSpec>,
}

/// A label selector that is not empty.
#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("(has(self.matchLabels) && size(self.matchLabels) > 0) || (has(self.matchExpressions) && size(self.matchExpressions) > 0)").message("the selector is empty, and would select every Pod"))]
pub struct SelectorSpec {
    /// Labels that a Pod must have.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 32, "additionalProperties" = { "type": "string", "maxLength": 63, "pattern": LABEL_VALUE }))]
    pub match_labels: BTreeMap<String, String>,

    /// Requirements that a Pod's labels must meet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub match_expressions: Vec<ExpressionSpec>,
}

const LABEL_VALUE: &str = "^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$";

/// A test of one label.
#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = Rule::new("(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)").message("In and NotIn need values; Exists and DoesNotExist take none"))]
pub struct ExpressionSpec {
    /// The label's key.
    #[schemars(length(max = 317))]
    pub key: String,

    /// How the label is compared with the values.
    pub operator: Operator,

    /// For `In` and `NotIn`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 63), regex(pattern = LABEL_VALUE)))]
    pub values: Vec<String>,
}

#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

/// Hosts outside the cluster.
#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExternalSpec {
    /// IP addresses or DNS names. A name is resolved every 5 s, and gives at most 8 addresses of each family.
    #[schemars(length(min = 1, max = 32), inner(length(max = 254)))]
    #[x_kube(
        validation = Rule::new("self.all(h, isIP(h) || h.matches('^([A-Za-z0-9_-]{1,63}[.])*[A-Za-z0-9_-]*[A-Za-z_-][A-Za-z0-9_-]*[.]?$'))").message("a host is an IP address or a DNS name, without a scheme or a port"),
        validation = Rule::new("self.all(h, !isIP(h) || ip(h).isGlobalUnicast())").message("a loopback, link-local, multicast or unspecified address cannot be an endpoint")
    )]
    pub hosts: Vec<String>,

    /// The hosts' port for each port of the Service. One that is not given here is the Service's targetPort.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["name".into()]))]
    pub ports: Vec<ExternalPort>,

    /// How each address is checked. With no check, every address is ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[x_kube(validation = Rule::new("(!has(self.tcpSocket) || type(self.tcpSocket.port) == int) && (!has(self.httpGet) || type(self.httpGet.port) == int) && (!has(self.grpc) || type(self.grpc.port) == int)").message("an outside host has no named ports: give a number"))]
    pub check: Option<CheckSpec>,
}

/// Where one port of the Service leads on the hosts.
#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExternalPort {
    /// The name of the Service's port. Leave it out for a port that has none.
    #[serde(default)]
    #[schemars(length(max = 63))]
    pub name: String,

    /// The port on the hosts.
    #[schemars(range(min = 1, max = 65535))]
    pub port: i32,
}

/// A check, as in a container's probe.
#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("[has(self.tcpSocket), has(self.httpGet), has(self.grpc)].exists_one(given, given)").message("a check has one of tcpSocket, httpGet and grpc"))]
pub struct CheckSpec {
    /// Passes if a connection opens, and the reply has what is expected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tcp_socket: Option<TcpSocket>,

    /// Passes on a status from 200 to 399. It sends no credentials, follows no redirect and reads no body.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http_get: Option<HttpGet>,

    /// Passes if the gRPC health service says SERVING. As in a probe, it uses no TLS.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grpc: Option<Grpc>,

    /// The time from one check to the next.
    #[serde(default = "number::<2>")]
    #[schemars(range(min = 1, max = 3600))]
    pub period_seconds: i32,

    /// A check that takes longer has failed.
    #[serde(default = "number::<1>")]
    #[schemars(range(min = 1, max = 60))]
    pub timeout_seconds: i32,

    /// So many failures in a row make an address unready.
    #[serde(default = "number::<2>")]
    #[schemars(range(min = 1, max = 100))]
    pub failure_threshold: i32,

    /// So many passes in a row make it ready.
    #[serde(default = "number::<1>")]
    #[schemars(range(min = 1, max = 100))]
    pub success_threshold: i32,
}

/// A TCP check.
#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = Rule::new("!has(self.send) || has(self.expect)").message("send needs expect, or any reply would pass"))]
pub struct TcpSocket {
    /// The port to connect to: a number, or the name of a Pod's TCP port.
    #[schemars(schema_with = "port_or_name")]
    pub port: IntOrString,

    /// Text to send. Whoever can read the policy or its Service's endpoints can read this, so keep secrets out.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 1024))]
    pub send: String,

    /// Text that the first 16 KiB of the reply must contain. A lower-case word does not count within a host name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub expect: Option<String>,
}

/// A gRPC check.
#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grpc {
    /// The port to connect to: a number, or the name of a Pod's TCP port.
    #[schemars(schema_with = "port_or_name")]
    pub port: IntOrString,

    /// The service to ask about. Default: the server as a whole.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 256))]
    pub service: String,
}

/// An HTTP check.
#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HttpGet {
    /// The port to connect to: a number, or the name of a Pod's TCP port.
    #[schemars(schema_with = "port_or_name")]
    pub port: IntOrString,

    /// The path, with any query. It begins with a slash.
    #[serde(default = "root_path")]
    #[schemars(length(max = 1024), regex(pattern = r"^/[!-~]*$"))]
    pub path: String,

    /// As in a probe, HTTPS verifies no certificate.
    #[serde(default)]
    pub scheme: Scheme,
}

#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Scheme {
    #[default]
    Http,
    Https,
}

fn number<const N: i32>() -> i32 {
    N
}

fn port_or_name(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({
        "x-kubernetes-int-or-string": true,
        "minimum": 1,
        "maximum": 65535,
        "maxLength": 15,
        "pattern": "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$",
    })
}

fn root_path() -> String {
    "/".into()
}

/// The definition of EndpointPolicy.
pub fn crd() -> serde_json::Value {
    serde_json::json!(EndpointPolicy::crd())
}
