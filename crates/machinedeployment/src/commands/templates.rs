//! Reads providers' templates, and says what differs inside two of them.

use anyhow::anyhow;
use serde_json::Value;
use tokio::sync::OnceCell;
use trimtab_cluster_api::template::{self, Replacing};
use trimtab_common::{Api, Collection, Key, Write, write::Body};

use super::list::list;
use crate::{
    model::{Crd, Reference},
    plan::providers,
};

pub(super) struct Templates<'a> {
    api: &'a Api,
    crds: OnceCell<Vec<Crd>>,
}

impl<'a> Templates<'a> {
    pub(super) fn new(api: &'a Api) -> Self {
        Self {
            api,
            crds: OnceCell::new(),
        }
    }

    /// None if it does not exist.
    pub(super) async fn read(
        &self,
        namespace: &str,
        template: &Reference,
    ) -> anyhow::Result<Option<Value>> {
        let kind = self.locate(template).await?.within(namespace);
        Ok(self.api.get(&kind, &template.name).await?)
    }

    async fn locate(&self, template: &Reference) -> anyhow::Result<Collection> {
        let crds = self.crds.get_or_try_init(|| list(self.api, Crd::source()));
        let crd = crds.await?.iter().find(|it| it.id == template.group_kind());
        let (kind, _) = providers::locate(template, crd).map_err(|it| anyhow!(it.message))?;
        Ok(kind)
    }

    /// The write that makes a template anew, if it is being deleted. Only a finalizer keeps such a template, as after
    /// a prune and a `helm rollback`, and a deletion cannot be undone.
    pub(super) async fn renewal(
        &self,
        namespace: &str,
        template: &Reference,
    ) -> anyhow::Result<Option<Write>> {
        let found = self.read(namespace, template).await?;
        let Some(mut object) = found.filter(|it| it["metadata"]["deletionTimestamp"].is_string())
        else {
            return Ok(None);
        };
        if let Some(metadata) = object["metadata"].as_object_mut() {
            let kept = ["name", "labels", "annotations", "ownerReferences"];
            metadata.retain(|field, _| kept.contains(&&**field));
        }
        Ok(Some(Write::create(
            &self.locate(template).await?,
            &Key::new(namespace, &template.name),
            Body::Json(object),
            "it was pruned, and its deployment names it again",
        )))
    }

    /// A line for each field that differs, with the new template that has it. What cannot be read is a line too, since the change can be approved without.
    pub(super) async fn differences(
        &self,
        namespace: &str,
        old: &Replacing,
        new: &Replacing,
    ) -> Vec<(Reference, String)> {
        let infrastructure = (&old.infrastructure_ref, &new.infrastructure_ref);
        let bootstrap = Option::zip(
            old.bootstrap.config_ref.as_ref(),
            new.bootstrap.config_ref.as_ref(),
        );
        let mut lines = Vec::new();
        for (old, new) in bootstrap.into_iter().chain([infrastructure]) {
            if old == new {
                continue;
            }
            let found = match (
                self.content(namespace, old).await,
                self.content(namespace, new).await,
            ) {
                (Ok(before), Ok(after)) => compare(&before, &after),
                (Err(why), _) | (_, Err(why)) => vec![why],
            };
            lines.extend(found.into_iter().map(|line| (new.clone(), line)));
        }
        lines
    }

    /// A line for each field that `template` sets, and that a provider's `machine` has otherwise.
    pub(super) async fn departures(
        &self,
        namespace: &str,
        machine: &Reference,
        template: &Reference,
    ) -> Vec<String> {
        let mut lines = Vec::new();
        match (
            self.content(namespace, machine).await,
            self.content(namespace, template).await,
        ) {
            (Ok(old), Ok(new)) => template::changes(
                "spec.template.spec",
                &old,
                &new["template"]["spec"],
                &mut lines,
            ),
            (Err(why), _) | (_, Err(why)) => lines.push(why),
        }
        // The provider fills in fields of its own.
        lines.retain(|it| !it.ends_with("-> (none)"));
        lines
            .iter()
            .map(|it| format!("{}: {it}", template.kind))
            .collect()
    }

    async fn content(&self, namespace: &str, template: &Reference) -> Result<Value, String> {
        match self.read(namespace, template).await {
            Ok(Some(mut object)) => Ok(object["spec"].take()),
            Ok(None) => Err(format!("{} does not exist", template.name)),
            Err(error) => Err(format!("{} cannot be read: {error:#}", template.name)),
        }
    }
}

fn compare(before: &Value, after: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    template::changes("spec", before, after, &mut lines);
    if lines.is_empty() {
        lines.push("only its name differs".into());
    }
    lines
}
