//! The file that `explain -f` is given: its policies and Services, unless `kubectl apply` would refuse one.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::util::intstr::IntOrString};
use serde_json::Value;
use trimtab_common::{Api, Key, manifests, names::is_object_name};

use crate::model::{
    Family, PodSource, Selector, Service, ServicePort, TargetPort,
    collections::POLICIES,
    names,
    policy::{Policy, Validity},
    policy_resource::EndpointPolicy,
};

const API_VERSION: &str = "trimtab.dev/v1alpha1";

#[derive(Default)]
pub struct Drafts {
    /// Valid, and never empty.
    pub policies: Vec<Policy>,
    /// One that names no IP family has none.
    pub services: Vec<Service>,
}

impl Drafts {
    /// `namespace` is the value of `-n`.
    pub async fn read(api: &Api, file: &Path, namespace: Option<&str>) -> anyhow::Result<Self> {
        let mut drafts = Self::default();
        for (object, number) in manifests::read(file)?.into_iter().zip(1..) {
            let added = drafts.add(api, object, namespace).await;
            added.with_context(|| format!("object {number}"))?;
        }
        ensure!(!drafts.policies.is_empty(), "it has no EndpointPolicy");
        Ok(drafts)
    }

    async fn add(
        &mut self,
        api: &Api,
        mut object: Value,
        namespace: Option<&str>,
    ) -> anyhow::Result<()> {
        manifests::refuse_near_miss(&object, "EndpointPolicy", API_VERSION)?;
        let is_service = object["kind"] == "Service" && object["apiVersion"] == "v1";
        if !is_service && object["kind"] != "EndpointPolicy" {
            let is_ours = object["apiVersion"]
                .as_str()
                .is_some_and(|it| it.starts_with("trimtab.dev/"));
            let kind = &object["kind"];
            ensure!(
                !is_ours || kind == "RolloutPolicy" || kind == "ServiceCIDRPool",
                "kind is {kind}: expected EndpointPolicy"
            );
            return Ok(());
        }
        refuse_empty_limits(&object)?;
        let key = key_of(&object, namespace, api.namespace())?;
        drop_nulls(&mut object);
        object["metadata"]["namespace"] = (*key.namespace).into();
        if is_service {
            self.services.push(service_from(
                key,
                serde_json::from_slice(&serde_json::to_vec(&object)?)?,
            ));
            return Ok(());
        }
        ensure!(
            self.policies.iter().all(|it| it.key != key),
            "the EndpointPolicy {key} is given twice"
        );
        let resource = decode_strictly(&object).with_context(|| key.to_string())?;
        object["metadata"] = serde_json::json!({ "name": key.name });
        // The server's message names the field. It validates before it looks for an existing object.
        if let Err(error) = api
            .try_create(&POLICIES.within(&key.namespace), &object)
            .await
            && matches!(error.code(), Some(400 | 422))
        {
            bail!("{error}");
        }
        let resource = resource.with_context(|| key.to_string())?;
        let mut policy = Policy::from_resource(EndpointPolicy::new(&key.name, resource.spec));
        if let Validity::Invalid(why) = &policy.rules {
            bail!("{key}: {why}");
        }
        policy.key = key;
        self.policies.push(policy);
        Ok(())
    }
}

fn key_of(object: &Value, flag: Option<&str>, default: &str) -> anyhow::Result<Key> {
    let metadata = &object["metadata"];
    let name = metadata["name"]
        .as_str()
        .context("metadata.name must be a string")?;
    ensure!(
        metadata["namespace"].is_string() || metadata["namespace"].is_null(),
        "metadata.namespace must be a string"
    );
    let own = metadata["namespace"].as_str().filter(|it| !it.is_empty());
    if let (Some(own), Some(flag)) = (own, flag) {
        ensure!(
            own == flag,
            "its namespace is {own:?}, but -n says {flag:?}"
        );
    }
    let namespace = own.or(flag).unwrap_or(default);
    for text in [name, namespace] {
        ensure!(is_object_name(text), "{text:?} cannot be a name");
    }
    Ok(Key::new(namespace, name))
}

/// An unset value of a template leaves one. The API server drops it, and every Pod then takes traffic.
fn refuse_empty_limits(policy: &Value) -> anyhow::Result<()> {
    for backend in policy["spec"]["backends"].as_array().into_iter().flatten() {
        for field in ["leaderLease", "maxActive"] {
            let is_empty = backend["pods"].get(field).is_some_and(Value::is_null);
            ensure!(
                !is_empty,
                "{field} has no value, and would be dropped: give it one, or leave it out"
            );
        }
    }
    Ok(())
}

/// The API server takes a null for a field that is left out.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, it| !it.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Fails on an unknown field: a misspelt `leaderLease` would otherwise show every Pod as chosen.
fn decode_strictly(object: &Value) -> anyhow::Result<serde_json::Result<EndpointPolicy>> {
    let mut ignored = Vec::new();
    let decoded = serde_ignored::deserialize(object, |path| {
        ignored.push(path.to_string().replace(".?", ""));
    });
    match ignored
        .iter()
        .find(|it| !["apiVersion", "kind"].contains(&it.as_str()))
    {
        Some(field) => bail!("unknown field {field:?}"),
        None => Ok(decoded),
    }
}

/// With the API server's defaults.
fn service_from(key: Key, service: core::Service) -> Service {
    let spec = service.spec.unwrap_or_default();
    let annotations = service.metadata.annotations.unwrap_or_default();
    let is = |field: &Option<String>, value| field.as_deref() == Some(value);
    let port_from = |port: core::ServicePort| ServicePort {
        name: port.name.unwrap_or_default().into(),
        protocol: port.protocol.as_deref().unwrap_or("TCP").into(),
        app_protocol: port.app_protocol.map(Into::into),
        target: match port.target_port {
            Some(IntOrString::String(name)) => TargetPort::Name(name.into()),
            Some(IntOrString::Int(number)) => TargetPort::Number(number),
            None => TargetPort::Number(port.port),
        },
    };
    let labels = spec
        .selector
        .iter()
        .flatten()
        .map(|(key, value)| (&**key, &**value));
    Service {
        key,
        source: Selector::equal_to(&labels.collect()).map_or(PodSource::None, PodSource::Spec),
        takes_over: annotations
            .get(names::TAKE_OVER)
            .is_some_and(|it| it == "true"),
        is_internally_local: is(&spec.internal_traffic_policy, "Local"),
        is_externally_local: is(&spec.external_traffic_policy, "Local"),
        external_name: is(&spec.type_, "ExternalName"),
        headless: is(&spec.cluster_ip, "None"),
        families: spec
            .ip_families
            .iter()
            .flatten()
            .filter_map(|it| Family::named(it))
            .collect(),
        publish_not_ready: spec.publish_not_ready_addresses == Some(true),
        ports: spec.ports.into_iter().flatten().map(port_from).collect(),
        ..Service::default()
    }
}
