//! The three objects, in upstream's exact shape, and the bridge slice.

use std::{collections::BTreeMap, net::IpAddr};

use k8s_openapi::api::{core::v1::Endpoints, discovery::v1::EndpointSlice};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use trimtab_common::{Collection, Key, Write, write::Body};

use crate::model::{
    address::Addresses,
    collections::{BRIDGE, ENDPOINTS, KUBERNETES, SERVICES, SLICES},
    published::{in_endpoints, in_slice},
};

const SERVICE_NAME: (&str, &str) = ("kubernetes.io/service-name", "kubernetes");

pub fn create_service(cluster_ip: IpAddr, port: u16) -> Write {
    let service = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": { "name": "kubernetes", "labels": { "component": "apiserver", "provider": "kubernetes" } },
        "spec": {
            "type": "ClusterIP",
            "clusterIP": cluster_ip,
            "ipFamilyPolicy": "SingleStack",
            "sessionAffinity": "None",
            "ports": [{ "name": "https", "protocol": "TCP", "port": 443, "targetPort": port }],
        },
    });
    Write::create(&SERVICES, &KUBERNETES, Body::Json(service), "it is missing")
}

/// What the Endpoints and the slice should say.
pub struct Desired<'a> {
    /// Of one family, and empty only for the bridge.
    pub members: &'a Addresses,
    pub port: u16,
}

impl Desired<'_> {
    pub fn endpoints(&self, current: Option<&Endpoints>) -> Option<Write> {
        let addresses: Vec<_> = self
            .ordered()
            .iter()
            .map(|ip| json!({ "ip": ip }))
            .collect();
        let content = json!({ "subsets": [{ "addresses": addresses, "ports": self.ports() }] });
        let reason = self.reason(current.map(in_endpoints));
        converge(
            &ENDPOINTS,
            &KUBERNETES,
            current,
            &[("endpointslice.kubernetes.io/skip-mirror", "true")],
            content,
            reason,
        )
    }

    pub fn slice(&self, current: Option<&EndpointSlice>) -> Option<Write> {
        self.slice_named(&KUBERNETES, &[SERVICE_NAME], current)
    }

    pub fn bridge(&self, current: Option<&EndpointSlice>) -> Option<Write> {
        if self.members.is_empty() {
            let slice = current.filter(|it| it.metadata.deletion_timestamp.is_none())?;
            let revision = slice.resource_version();
            let reason = "no server that answers is left out of the main slice";
            return Some(Write::delete(
                &SLICES,
                &BRIDGE,
                &slice.uid()?,
                revision.as_deref(),
                reason,
            ));
        }
        let managed_by = (
            "endpointslice.kubernetes.io/managed-by",
            "apiserver-endpoints.trimtab.dev",
        );
        self.slice_named(&BRIDGE, &[SERVICE_NAME, managed_by], current)
    }

    fn slice_named(
        &self,
        key: &Key,
        labels: &[(&str, &str)],
        current: Option<&EndpointSlice>,
    ) -> Option<Write> {
        let family = if self.members.iter().all(IpAddr::is_ipv4) {
            "IPv4"
        } else {
            "IPv6"
        };
        if let Some(slice) = current.filter(|slice| slice.address_type != family) {
            let reason = format!("it should be {family}, and a slice's address type cannot change");
            if slice.metadata.deletion_timestamp.is_some() {
                return None;
            }
            return slice
                .uid()
                .map(|uid| Write::delete(&SLICES, key, &uid, None, reason));
        }
        let endpoints: Vec<_> = self
            .ordered()
            .iter()
            .map(|ip| json!({ "addresses": [ip], "conditions": { "ready": true } }))
            .collect();
        let content =
            json!({ "addressType": family, "endpoints": endpoints, "ports": self.ports() });
        converge(
            &SLICES,
            key,
            current,
            labels,
            content,
            self.reason(current.map(in_slice)),
        )
    }

    /// As text, so `.10` comes before `.2`.
    fn ordered(&self) -> Vec<String> {
        let mut ordered: Vec<_> = self.members.iter().map(ToString::to_string).collect();
        ordered.sort();
        ordered
    }

    fn ports(&self) -> Value {
        json!([{ "name": "https", "protocol": "TCP", "port": self.port }])
    }

    fn reason(&self, listed: Option<Addresses>) -> String {
        let Some(listed) = listed else {
            return format!("it is missing; listing {}", self.ordered().join(", "));
        };
        let added = self
            .members
            .difference(&listed)
            .map(|ip| format!("adding {ip}"));
        let steps: Vec<_> = added
            .chain(
                listed
                    .difference(self.members)
                    .map(|ip| format!("removing {ip}")),
            )
            .collect();
        if steps.is_empty() {
            "its port, labels or shape are wrong".into()
        } else {
            steps.join(", ")
        }
    }
}

/// The write that gives an object exactly these labels and these fields, and leaves the rest.
fn converge<K>(
    kind: &Collection,
    key: &Key,
    current: Option<&K>,
    labels: &[(&str, &str)],
    mut content: Value,
    reason: String,
) -> Option<Write>
where
    K: Resource<DynamicType = ()> + k8s_openapi::serde::Serialize,
{
    let labels: BTreeMap<String, String> = labels
        .iter()
        .map(|&(name, value)| (name.into(), value.into()))
        .collect();
    let Some(current) = current else {
        content["apiVersion"] = K::api_version(&()).into();
        content["kind"] = K::kind(&()).into();
        content["metadata"] = json!({ "name": key.name, "labels": labels });
        return Some(Write::create(kind, key, Body::Json(content), reason));
    };
    let stored = json!(current);
    if *current.labels() == labels
        && content
            .as_object()?
            .iter()
            .all(|(field, value)| stored[field] == *value)
    {
        return None;
    }
    content["metadata"]["labels"] = current
        .labels()
        .keys()
        .map(|key| (key.clone(), Value::Null))
        .collect();
    for (name, value) in labels {
        content["metadata"]["labels"][name] = value.into();
    }
    Some(Write::patch(
        kind,
        key,
        &current.resource_version()?,
        content,
        reason,
    ))
}
