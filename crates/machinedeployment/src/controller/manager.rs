//! Looks out for Cluster API's own manager. Two controllers on one set would make and destroy real machines.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::{
    admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
    coordination::v1::Lease,
};
use parking_lot::Mutex;
use serde_json::Value;
use tracing::{error, info};
use trimtab_common::{Cache, Collection, Key, health::Check, watch::Source};

use super::{Keeper, metrics};

const LEASE: &str = "controller-leader-election-capi";
/// A Lease that has not been renewed for this long is left over from a manager that was removed.
const LEASE_OUTLIVES_BY: jiff::SignedDuration = jiff::SignedDuration::from_mins(10);

/// An object that would show the manager, if it is `in_force`.
struct Sign {
    key: Key,
    in_force: bool,
    renewed: Option<jiff::Timestamp>,
}

struct Lookout {
    keeper: Keeper,
    signs: [(&'static str, Cache<Sign>); 3],
    check: Check,
}

fn sign(object: &Value) -> Sign {
    let text = |pointer| {
        object
            .pointer(pointer)
            .and_then(Value::as_str)
            .unwrap_or_default()
    };
    let mut hooks = object["webhooks"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|hook| hook["name"].as_str());
    // Providers' webhooks are under their own groups, such as infrastructure.cluster.x-k8s.io.
    let is_managers = |hook: &str| {
        ["machine", "machineset", "machinedeployment"]
            .iter()
            .any(|kind| hook.ends_with(&format!(".{kind}.cluster.x-k8s.io")))
    };
    let is_named = [
        "capi-validating-webhook-configuration",
        "capi-mutating-webhook-configuration",
    ]
    .contains(&text("/metadata/name"));
    let in_force = is_named || hooks.any(is_managers) || !text("/spec/holderIdentity").is_empty();
    Sign {
        key: Key::new(text("/metadata/namespace"), text("/metadata/name")),
        in_force,
        renewed: text("/spec/renewTime").parse().ok(),
    }
}

impl Keeper {
    pub(super) fn look_out_for_manager(&self) {
        let signs = [
            "Lease",
            "ValidatingWebhookConfiguration",
            "MutatingWebhookConfiguration",
        ]
        .map(|kind| (kind, Cache::new(|sign: &Sign| sign.key.clone())));
        let lookout = Arc::new(Mutex::new(Lookout {
            keeper: self.clone(),
            signs,
            check: self.process.check("looking for Cluster API's manager"),
        }));
        let kinds = [
            Collection::of::<Lease>().named(LEASE),
            Collection::of::<ValidatingWebhookConfiguration>(),
            Collection::of::<MutatingWebhookConfiguration>(),
        ];
        for (position, kind) in kinds.into_iter().enumerate() {
            self.process.watch(
                Source::json(kind, |object| sign(&object)),
                &lookout,
                move |lookout, event| {
                    lookout.signs[position].1.apply(event);
                    lookout.conclude();
                },
            );
        }
        self.process
            .repeat(Duration::from_secs(10), &lookout, |lookout| {
                lookout.conclude()
            });
    }
}

impl Lookout {
    fn conclude(&self) {
        let is_live = |sign: &&Arc<Sign>| {
            sign.in_force
                && sign.renewed.is_none_or(|time| {
                    jiff::Timestamp::now().duration_since(time) < LEASE_OUTLIVES_BY
                })
        };
        let evidence = self
            .signs
            .iter()
            .find_map(|(kind, signs)| Some(format!("{kind} {}", signs.all().find(is_live)?.key)));
        let mut state = self.keeper.state.lock();
        let problem = evidence.as_ref().filter(|_| state.claim.filter.is_none()).map(|evidence| {
            format!("Cluster API's manager is here ({evidence}), so nothing is written. Remove it, or run beside it with --watch-filter")
        });
        metrics::MANAGER.set(problem.is_some().into());
        if let (true, Some(problem)) = (self.check.report(problem.clone()), problem) {
            error!("{problem}");
        }
        if std::mem::replace(&mut state.claim.beside_manager, evidence.is_some())
            && evidence.is_none()
        {
            info!("Cluster API's manager has gone");
            state.doubts += 1;
            state.sweep_all();
        }
    }
}
