//! Keeps a finalizer on the templates that guarded sets make their Machines from.
//!
//! Helm and Flux prune the old template in the same step that asks for the new one. Without it a held deployment
//! could neither heal nor grow.

use std::{sync::Arc, time::Duration};

use anyhow::Context as _;
use foldhash::HashSet;
use trimtab_common::{Api, Reconciler, Writer};

use super::{
    context::Context,
    state::{Index, TemplateWork},
};
use crate::model::{
    TemplateKey,
    providers::{self, GROUPS, Kinds, Template},
};

/// Templates are not watched, so one that is missing is looked for again.
const LOOK_AGAIN: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(super) struct TemplateReconciler {
    pub context: Arc<Context>,
}

impl Reconciler for TemplateReconciler {
    type Key = TemplateWork;

    fn keys(&self) -> Vec<TemplateWork> {
        vec![TemplateWork::All]
    }

    async fn reconcile(
        &self,
        work: &TemplateWork,
        writer: &Writer,
    ) -> anyhow::Result<Option<Duration>> {
        if self.context.state.lock().is_suspended {
            return Ok(None);
        }
        let TemplateWork::One(template) = work else {
            let mut differing = HashSet::default();
            let outcome = self.find_differences(writer.api(), &mut differing).await;
            self.enqueue(differing);
            return outcome.map(|()| None);
        };
        let outcome = self.sync(template, writer).await;
        let problem = match &outcome {
            Ok(true) => None,
            Ok(false) => Some(format!(
                "{template} is missing, so no Machine can be made from it"
            )),
            Err(error)
                if error
                    .downcast_ref()
                    .is_some_and(trimtab_common::ApiError::is_conflict) =>
            {
                None
            }
            Err(error) => Some(format!("{template} is not safe from pruning: {error:#}")),
        };
        self.report(template, problem);
        Ok((!outcome?).then_some(LOOK_AGAIN))
    }
}

impl TemplateReconciler {
    fn is_in_use(&self, template: &TemplateKey) -> bool {
        let state = self.context.state.lock();
        state.sets.count(&Index::Template(template.clone())) > 0
    }

    /// Adds or removes the finalizer. False if the template is needed, and is not there or is going.
    pub async fn sync(&self, key: &TemplateKey, writer: &Writer) -> anyhow::Result<bool> {
        let api = writer.api();
        let Some(kind) = self.context.locate(api, &key.kind).await? else {
            return Ok(!self.is_in_use(key));
        };
        let kind = kind.within(&key.key.namespace);
        let template: Option<Template> = api.get(&kind, &key.key.name).await?;
        let is_in_use = self.is_in_use(key);
        // An object that is being deleted takes no new finalizer.
        let Some(template) =
            template.filter(|it| it.is_kept() || it.metadata.deletion_timestamp.is_none())
        else {
            return Ok(!is_in_use);
        };
        if let Some(write) = template.keep(&kind, is_in_use) {
            writer.write(write).await?;
        }
        Ok(true)
    }

    fn report(&self, template: &TemplateKey, problem: Option<String>) {
        let problem = problem.filter(|_| self.is_in_use(template));
        let mut state = self.context.state.lock();
        let before = match problem.clone() {
            Some(problem) => state.template_problems.insert(template.clone(), problem),
            None => state.template_problems.remove(template),
        };
        let was_unchecked = state
            .unchecked_templates
            .as_mut()
            .is_some_and(|it| it.remove(template));
        if before != problem || was_unchecked {
            state.touch_owners(&Index::Template(template.clone()));
        }
    }

    fn enqueue(&self, differing: HashSet<TemplateKey>) {
        let mut state = self.context.state.lock();
        state
            .template_queue
            .sweep(differing.iter().cloned().map(TemplateWork::One));
        if state.unchecked_templates.is_none() {
            state.unchecked_templates = Some(differing);
            state.touch_all();
        }
    }

    /// Finds each template that lacks the finalizer, or has it for a set that went while Trimtab was away.
    async fn find_differences(
        &self,
        api: &Api,
        differing: &mut HashSet<TemplateKey>,
    ) -> anyhow::Result<()> {
        let in_use: HashSet<_> = {
            let state = self.context.state.lock();
            state
                .sets
                .all()
                .flat_map(|it| it.templates_to_keep())
                .collect()
        };
        let is_wanted =
            |group: &str| GROUPS.contains(&group) || in_use.iter().any(|it| it.kind.group == group);
        let kinds = Kinds::discover(api, is_wanted).await?;
        *self.context.kinds.lock() = kinds.clone();
        let mut kept = HashSet::default();
        let mut outcome = Ok(());
        for (kind, collection) in kinds.templates() {
            let note = |key, template: Template| kept.extend(template.is_kept().then_some(key));
            let listed = providers::list(api, kind, self.context.scoped(collection), note).await;
            // One provider's trouble does not stop the others.
            outcome = outcome.and(listed.with_context(|| format!("listing {collection}")));
        }
        differing.extend(in_use.symmetric_difference(&kept).cloned());
        outcome
    }
}
