//! Providers' kinds: found by their CRDs' contract labels, and watched from when they are first needed.

use std::{sync::Arc, time::Duration};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::core::{ApiResource, GroupVersionKind, Version};
use trimtab_common::{
    Cache, Collection, Key, Text,
    process::WatchHandle,
    proto::{self, Malformed},
    watch::{Event, Source},
};

use super::{
    Keeper,
    state::{State, Term},
};
use crate::{
    cli::Part,
    model::{Contract, External, MachineSpec, Reference, owners},
    plan::Problem,
};

/// As much of a CRD as says where its objects are.
#[derive(Clone, Debug, PartialEq)]
pub struct Crd {
    pub name: String,
    group: String,
    kind: String,
    plural: String,
    /// The contract that it claims, and the API version to use for it.
    contract: Option<(Contract, String)>,
}

/// A kind that is being watched.
pub struct Provider {
    pub collection: Collection,
    /// Filed under the UIDs of the sets that own them.
    pub objects: Cache<External, Text>,
    watch: WatchHandle,
}

/// Protobuf lets the schemas, which are nearly all of a CRD, be stepped over.
pub fn crd_source() -> Source<Crd> {
    Source::protobuf(Collection::of::<CustomResourceDefinition>(), Crd::decode)
}

impl Crd {
    fn decode(message: &[u8]) -> Result<Self, Malformed> {
        let (meta, spec) = (
            proto::message_at(message, 1)?,
            proto::message_at(message, 2)?,
        );
        let labels = proto::fields(meta)
            .flatten()
            .filter(|field| field.number == 11)
            .map(|field| field.pair())
            .collect::<Result<Vec<_>, _>>()?;
        let claims = [
            ("cluster.x-k8s.io/v1beta2", Contract::V1Beta2),
            ("cluster.x-k8s.io/v1beta1", Contract::V1Beta1),
        ];
        let contract = claims.into_iter().find_map(|(key, contract)| {
            let versions = labels
                .iter()
                .find(|label| label.0 == key)?
                .1
                .split('_')
                .filter(|version| !version.is_empty());
            Some((
                contract,
                versions
                    .max_by_key(|version| Version::parse(version).priority())?
                    .to_owned(),
            ))
        });
        let (text, names) = (
            |message, number| proto::string_at(message, number).map(String::from),
            proto::message_at(spec, 3)?,
        );
        Ok(Self {
            name: text(meta, 1)?,
            group: text(spec, 1)?,
            plural: text(names, 1)?,
            kind: text(names, 4)?,
            contract,
        })
    }

    pub fn id(&self) -> (Text, Text) {
        (self.group.as_str().into(), self.kind.as_str().into())
    }
}

pub fn id(reference: &Reference) -> (Text, Text) {
    (
        reference.api_group.as_str().into(),
        reference.kind.as_str().into(),
    )
}

/// Where the objects of `reference`'s kind are, given its CRD.
pub fn locate(reference: &Reference, crd: Option<&Crd>) -> Result<(Collection, Contract), Problem> {
    let crd = crd.ok_or_else(|| {
        Problem::new(
            "ProviderNotFound",
            format!(
                "no CRD defines {}.{}: install its provider",
                reference.kind, reference.api_group
            ),
        )
    })?;
    let (contract, version) = crd.contract.as_ref().ok_or_else(|| {
        Problem::new(
            "ProviderNotFound",
            format!(
                "the CRD {} has neither the label cluster.x-k8s.io/v1beta2 nor cluster.x-k8s.io/v1beta1",
                crd.name
            ),
        )
    })?;
    let resource = ApiResource::from_gvk_with_plural(
        &GroupVersionKind::gvk(&crd.group, version, &crd.kind),
        &crd.plural,
    );
    Ok((Collection::dynamic(resource), *contract))
}

impl Keeper {
    /// Starts to watch the kinds of `references`, and gives each a moment to be listed.
    pub(super) async fn watch_kinds(&self, references: impl IntoIterator<Item = Reference>) {
        let statuses: Vec<_> = references
            .into_iter()
            .filter_map(|reference| self.watch_kind(&reference))
            .collect();
        for mut status in statuses {
            let _ = tokio::time::timeout(
                Duration::from_secs(5),
                status.wait_for(|it| it.synced || it.problem.is_some()),
            )
            .await;
        }
    }

    fn watch_kind(
        &self,
        reference: &Reference,
    ) -> Option<tokio::sync::watch::Receiver<trimtab_common::watch::WatchStatus>> {
        let (mut state, id) = (self.state.lock(), id(reference));
        if !state.providers.contains_key(&id) {
            let (collection, contract) =
                locate(reference, state.crds.find(&id).next().map(|crd| &**crd)).ok()?;
            let source = Source::json(collection.within(&self.namespace), move |object| {
                External::read(object, contract)
            });
            let (shared, kind) = (self.state.clone(), id.clone());
            let watch = self
                .process
                .watch_while_held(self.process.api(), source, move |event| {
                    shared.lock().on_external(&kind, event);
                });
            let sets = |it: &External| {
                owners::all(&it.metadata)
                    .filter(|owner| owner.kind == "MachineSet")
                    .map(|it| it.uid.as_str().into())
                    .collect()
            };
            state.providers.insert(
                id.clone(),
                Provider {
                    collection,
                    objects: Cache::indexed(External::key, sets),
                    watch,
                },
            );
        }
        Some(state.providers.get(&id)?.watch.status().clone())
    }
}

impl State {
    fn on_external(&mut self, kind: &(Text, Text), event: Event<External>) {
        let is_listed = matches!(event, Event::InitDone);
        let deltas = self
            .providers
            .get_mut(kind)
            .map(|provider| provider.objects.apply(event))
            .unwrap_or_default();
        for object in deltas.iter().filter_map(|delta| delta.both().last()) {
            let term = Term::Refers(kind.1.clone(), object.key());
            self.wake_all(&term);
            // A control plane matters to its Cluster's sets, and a stray clone to the set that made it.
            self.clusters.find(&term).for_each(|cluster| {
                self.wake(Part::MachineSet, &Term::Cluster(Key::of(&**cluster)))
            });
            let makers = owners::all(&object.metadata).filter(|owner| owner.kind == "MachineSet");
            makers.for_each(|set| {
                self.queue(Part::MachineSet)
                    .add(object.key().sibling(&set.name))
            });
        }
        if is_listed {
            self.sweep_all();
        }
    }

    /// The kind of `reference`, once it has been listed.
    pub fn provider(&self, reference: &Reference) -> Result<&Provider, Problem> {
        let unlisted = || {
            Problem::new(
                "ProviderNotFound",
                format!(
                    "the objects of kind {} have not been listed yet",
                    reference.kind
                ),
            )
        };
        let Some(provider) = self.providers.get(&id(reference)) else {
            return Err(locate(
                reference,
                self.crds.find(&id(reference)).next().map(|crd| &**crd),
            )
            .err()
            .unwrap_or_else(unlisted));
        };
        let status = provider.watch.status().borrow();
        if status.synced {
            Ok(provider)
        } else {
            Err(status
                .problem
                .as_ref()
                .map_or_else(unlisted, |why| Problem::new("ProviderNotFound", why)))
        }
    }

    /// The object that `reference` names, in the namespace of `beside`.
    pub fn external(&self, beside: &Key, reference: &Reference) -> Result<&External, Problem> {
        let object = self
            .provider(reference)?
            .objects
            .get(&beside.sibling(&reference.name));
        object
            .map(Arc::as_ref)
            .ok_or_else(|| Problem::new("DoesNotExist", format!("{reference} does not exist")))
    }

    pub fn find_templates(&self, beside: &Key, spec: &MachineSpec) -> Result<(), Problem> {
        spec.references()
            .try_for_each(|template| match self.external(beside, template) {
                _ if !template.kind.ends_with("Template") => Err(Problem::new(
                    "InvalidSpec",
                    format!("{template} is not of a kind that ends in Template"),
                )),
                Err(Problem {
                    reason: "DoesNotExist",
                    message,
                }) => Err(Problem::new("TemplateNotFound", message)),
                outcome => outcome.map(drop),
            })
    }
}
