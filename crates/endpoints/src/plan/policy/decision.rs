//! What a Service publishes: its policy's present spec if that is in force or Ready, and otherwise the last good one.

use std::sync::Arc;

use tokio::time::Instant;
use trimtab_common::{Key, Text};

use super::{
    checks::CheckJob,
    evaluation::{Evaluation, Switch, evaluate},
    external::AllowedRanges,
    observed::{Observed, Timers},
    pods::PodBackend,
    published::Published,
    status::{Effect, Readiness, Report},
    versions::Versions,
    view::{LastResort, Now, View, earliest},
};
use crate::model::{
    Cluster, Pod, Service,
    policy::{Policy, Rules, Validity},
    policy_status::EndpointPolicyStatus,
    routing::Routing,
};

pub struct Decision<'a> {
    /// None where the policy changes nothing.
    pub routing: Option<Routing>,
    pub report: Report,
    pub switch: Option<Switch>,
    /// The backends of Pods behind the routing, for `explain`.
    pub pods: Vec<(Text, PodBackend<'a>)>,
    pub followups: Vec<Followup>,
    /// When the passing of time alone may change it.
    pub changes_at: Option<Instant>,
}

/// What the next decision needs for one version of the policy.
pub struct Followup {
    pub rules: Arc<Rules>,
    pub checks: Vec<CheckJob>,
    pub timers: Timers,
}

/// `observed` finds what is known for each of the Service's [`Versions`].
pub fn decide<'a, 'b>(
    cluster: &'a Cluster,
    key: &Key,
    observed: impl Fn(&Rules) -> Option<&'b Observed>,
    now: Now,
    allowed: &AllowedRanges,
) -> Decision<'a> {
    let declared = cluster.policies.declared(key).map(|it| &**it);
    let Some(service) = cluster.service(key) else {
        return Decision::without_routing(declared, Readiness::ServiceNotFound);
    };
    if let Some(obstacle) = obstacle_in(service) {
        return Decision::without_routing(declared, obstacle);
    }
    let publishes_unready = service.publish_not_ready;
    let service = service.under_policy();
    let published = Published::of(cluster, &service);
    let nothing_known = Observed::default();
    let no_status = EndpointPolicyStatus::default();
    let mut followups = Vec::new();
    let mut changes_at = None;
    let versions = Versions::of(cluster, &service);
    let mut run = |rules: &Arc<Rules>, is_trial| {
        let view = View {
            cluster,
            service: &service,
            publishes_unready,
            published: &published,
            observed: observed(rules).unwrap_or(&nothing_known),
            now,
            is_trial,
            last_good: versions.in_force.as_deref(),
            last_resort: LastResort::None,
        };
        let status = declared.map_or(&no_status, |it| &it.status);
        let mut evaluation = evaluate(view, rules, status, allowed);
        changes_at = earliest(changes_at, evaluation.changes_at);
        followups.push(Followup {
            rules: rules.clone(),
            checks: std::mem::take(&mut evaluation.checks),
            timers: std::mem::take(&mut evaluation.timers),
        });
        evaluation
    };
    let in_force = versions.in_force.as_ref().map(|it| run(it, false));
    let on_trial = versions.on_trial.as_ref().map(|it| run(it, true));
    let invalid = match declared.map(|it| &it.rules) {
        Some(Validity::Invalid(why)) => Some(Readiness::InvalidSpec(why.clone())),
        _ => None,
    };

    let decision = match (on_trial, in_force) {
        (Some(trial), _) if trial.readiness.holds() => Decision::of(declared, trial),
        (Some(trial), Some(last_good)) => {
            Decision::of(declared, last_good).instead_of(trial.readiness)
        }
        (Some(trial), None) => {
            let mut decision = Decision::without_routing(declared, trial.readiness);
            decision.report.effect = Effect::NotYet;
            decision.report.backends = trial.backends;
            decision
        }
        (None, Some(in_force)) => match invalid {
            Some(invalid) => Decision::of(declared, in_force).instead_of(invalid),
            None => Decision::of(declared, in_force),
        },
        (None, None) => {
            let readiness = invalid.unwrap_or(Readiness::NoReadyEndpoints(Vec::new()));
            without_rules(cluster, &service, &published, allowed, readiness)
        }
    };
    Decision {
        followups,
        changes_at,
        ..decision
    }
}

/// Why a Service cannot have a policy.
pub fn obstacle_in(service: &Service) -> Option<Readiness> {
    if service.can_have_policy() {
        None
    } else if service.is_api_servers() {
        Some(Readiness::ServiceIsReserved)
    } else if service.external_name {
        Some(Readiness::ServiceIsExternalName)
    } else {
        Some(Readiness::ServiceHasSelector)
    }
}

/// For a policy that is invalid or deleted, and of which no good spec is recorded.
fn without_rules<'a>(
    cluster: &Cluster,
    service: &Service,
    published: &Published,
    allowed: &AllowedRanges,
    readiness: Readiness,
) -> Decision<'a> {
    let declared = cluster.policies.declared(&service.key).map(|it| &**it);
    let mut decision = Decision::without_routing(declared, readiness);
    decision.report.effect = Effect::NotYet;
    if cluster.policies.binds(&service.key) {
        let serves = |pod: &Pod| cluster.is_ready(pod);
        decision.routing =
            published.remainder(cluster, service, serves, |ip| allowed.admit(ip).is_ok());
        decision.report.effect = Effect::Remainder;
        decision.report.describe(decision.routing.as_ref());
    }
    decision
}

impl<'a> Decision<'a> {
    fn of(declared: Option<&Policy>, evaluation: Evaluation<'a>) -> Self {
        let mut decision = Self {
            routing: evaluation.routing,
            switch: evaluation.switch,
            pods: evaluation.pods,
            ..Self::without_routing(declared, evaluation.readiness)
        };
        decision.report.effect = Effect::InForce;
        decision.report.backends = evaluation.backends;
        decision.report.describe(decision.routing.as_ref());
        decision
    }

    /// This is the last good spec's decision, and `readiness` says what is wrong with the present spec.
    fn instead_of(mut self, readiness: Readiness) -> Self {
        self.report.readiness = readiness;
        self.report.effect = Effect::LastGood;
        self
    }

    fn without_routing(declared: Option<&Policy>, readiness: Readiness) -> Self {
        Self {
            routing: None,
            report: Report {
                generation: declared.and_then(|it| it.generation),
                active_backend: None,
                active_pod: None,
                ready_endpoints: None,
                backends: Vec::new(),
                readiness,
                effect: Effect::None,
            },
            switch: None,
            pods: Vec::new(),
            followups: Vec::new(),
            changes_at: None,
        }
    }
}
