//! Looks out for Cluster API's own manager.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::{
    admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
    coordination::v1::Lease,
};
use parking_lot::Mutex;
use tracing::{error, info};
use trimtab_common::{Cache, Collection, health::Check, watch::Source};

use super::{context::Context, metrics};
use crate::plan::manager::{self, Sign};

const LEASE: &str = "controller-leader-election-capi";

struct Lookout {
    context: Context,
    signs: Vec<(Collection, Cache<Sign>)>,
    check: Check,
}

impl Context {
    pub(super) fn look_out_for_manager(&self) {
        let kinds = [
            Collection::of::<Lease>().named(LEASE),
            Collection::of::<ValidatingWebhookConfiguration>(),
            Collection::of::<MutatingWebhookConfiguration>(),
        ];
        let lookout = Arc::new(Mutex::new(Lookout {
            context: self.clone(),
            signs: kinds
                .iter()
                .map(|kind| (kind.clone(), Cache::new(|sign: &Sign| sign.key.clone())))
                .collect(),
            check: self.process.check("looking for Cluster API's manager"),
        }));
        for (position, kind) in kinds.into_iter().enumerate() {
            let source = Source::json(kind, |object| Sign::read(&object));
            self.process.watch(source, &lookout, move |lookout, event| {
                lookout.signs[position].1.apply(event);
                lookout.conclude();
            });
        }
        self.process
            .repeat(Duration::from_secs(1), &lookout, |lookout| {
                lookout.conclude();
            });
    }
}

impl Lookout {
    fn conclude(&self) {
        let now = jiff::Timestamp::now();
        let webhooks_only = self.context.settings.webhooks_only;
        let sign = self.signs.iter().find_map(|(kind, signs)| {
            let live = signs.all().find(|sign| sign.is_live(now))?;
            Some(format!("{} {}", kind.resource().kind, live.key))
        });
        let mut state = self.context.state.lock();
        let evidence = manager::evidence(webhooks_only, sign, state.managers_write.as_ref(), now);
        let advice = if webhooks_only {
            "Pin it to an empty namespace with its --namespace"
        } else {
            "Remove it, keep it with --upstream-manager=webhooks-only, or run beside it with --watch-filter"
        };
        let problem = match &evidence {
            Some(evidence) if state.claim.filter.is_none() => Some(format!(
                "Cluster API's manager is here ({evidence}), so nothing is written. {advice}"
            )),
            _ => None,
        };
        metrics::MANAGER.set(problem.is_some().into());
        let was_here = std::mem::replace(&mut state.claim.beside_manager, evidence.is_some());
        let is_news = self.check.report(problem.clone());
        // Each of the manager's writes names another object, and one line is enough.
        if let Some(problem) = problem
            && is_news
            && !(webhooks_only && was_here)
        {
            error!("{problem}");
        }
        if was_here && evidence.is_none() {
            info!("Cluster API's manager has gone");
            state.doubts += 1;
            state.sweep_all();
        }
    }
}
