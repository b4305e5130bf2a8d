//! Watches the objects that show whether Cluster API's own manager is at work.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::{
    admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
    coordination::v1::Lease,
};
use parking_lot::Mutex;
use tracing::{error, info};
use trimtab_common::{Cache, Collection, health::Check, upstream::Transition, watch::Source};
use trimtab_safeguards::Safeguards;

use crate::{
    controller::{context::Context, metrics},
    plan::{upstream, upstream::ManagerObject},
};

const LEASE: &str = "controller-leader-election-capi";

struct ManagerDetector {
    context: Context,
    objects: Vec<(Collection, Cache<ManagerObject>)>,
    check: Check,
    safeguards: Option<Safeguards>,
}

pub fn watch_for_manager(context: &Context, safeguards: Option<Safeguards>) {
    let kinds = [
        Collection::of::<Lease>().named(LEASE),
        Collection::of::<ValidatingWebhookConfiguration>(),
        Collection::of::<MutatingWebhookConfiguration>(),
    ];
    let detector = Arc::new(Mutex::new(ManagerDetector {
        context: context.clone(),
        objects: kinds
            .iter()
            .map(|kind| {
                (
                    kind.clone(),
                    Cache::new(|object: &ManagerObject| object.key.clone()),
                )
            })
            .collect(),
        check: context.process.check("looking for Cluster API's manager"),
        safeguards,
    }));
    for (position, kind) in kinds.into_iter().enumerate() {
        let source = Source::json(kind, |object| ManagerObject::read(&object));
        context
            .process
            .watch(source, &detector, move |detector, event| {
                detector.objects[position].1.apply(event);
                detector.evaluate();
            });
    }
    context
        .process
        .repeat(Duration::from_secs(1), &detector, |detector| {
            detector.evaluate();
        });
}

impl ManagerDetector {
    fn evaluate(&self) {
        let now = jiff::Timestamp::now();
        let webhooks_only = self.context.settings.webhooks_only;
        let object = self.objects.iter().find_map(|(kind, objects)| {
            let live = objects.all().find(|object| object.is_live(now))?;
            Some(format!("{} {}", kind.resource().kind, live.key))
        });
        let mut state = self.context.state.lock();
        let evidence =
            upstream::evidence(webhooks_only, object, state.managers_write.as_ref(), now);
        let problem = match &evidence {
            Some(evidence) if state.scope.filter.is_none() => {
                Some(upstream::advice(evidence, webhooks_only))
            }
            _ => None,
        };
        metrics::MANAGER.set(problem.is_some().into());
        // The process then promises to write nothing at all.
        if let Some(safeguards) = &self.safeguards {
            safeguards.suspend(problem.is_some());
        }
        state.scope.beside_manager = evidence.is_some();
        let described = evidence
            .as_ref()
            .map(|it| format!("Cluster API's manager ({it})"));
        self.context.process.report_upstream(described);
        let transition = state.upstream.update(evidence);
        let is_new_problem = self.check.report(problem.clone());
        // Each of the manager's writes names another object, and one line is enough.
        if let Some(problem) = problem
            && is_new_problem
            && (!webhooks_only || transition == Transition::Appeared)
        {
            error!("{problem}");
        }
        if transition == Transition::Left {
            info!("Cluster API's manager has gone");
            state.invalidations += 1;
            state.sweep_all();
        }
    }
}
