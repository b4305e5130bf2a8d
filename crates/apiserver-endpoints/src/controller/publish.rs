//! Keeps the Endpoints and the slices.

use std::time::{Duration, Instant};

use k8s_openapi::api::{coordination::v1::Lease, core::v1::Endpoints};
use kube::ResourceExt;
use tracing::{debug, info};
use trimtab_common::{Writer, events, events::Event, metrics::level};

use super::{checks, context::Context, metrics, state::State};
use crate::{
    model::{
        collections,
        collections::{ENDPOINTS, KUBERNETES},
        mode::Mode,
        warning::Warning,
    },
    plan::{
        members::Decision,
        publish,
        publish::{Instance, Plan},
    },
};

/// How often to look again while time alone may change the list.
const WHILE_PROVISIONAL: Duration = Duration::from_millis(100);
/// How often to look again while the only thing to wait for is the expiry of a Lease, or of evidence of another writer.
const WHILE_SETTLED: Duration = Duration::from_secs(5);

pub async fn publish(context: &Context, writer: &Writer) -> anyhow::Result<Option<Duration>> {
    let mut plan = make_plan(context, writer);
    if !plan.removed.is_empty() && matches!(*context.mode, Mode::Beside { .. }) {
        // Read the Leases before dropping a server. Peers that seem silent may only be behind a watch that has
        // stalled, or a pause of this process.
        let leases = collections::member_leases(context.process.lease_namespace());
        for lease in writer.api().list::<Lease>(&leases).await? {
            context.state.lock().observe_lease(&lease);
        }
        plan = make_plan(context, writer);
    }
    if plan.needs_current_endpoints && !are_endpoints_current(&plan, writer).await? {
        return Ok(Some(WHILE_PROVISIONAL));
    }
    // A dry run would log the same writes ten times a second.
    let is_provisional =
        plan.decision.provisional && (!writer.is_dry_run() || plan.writes.is_empty());
    for entry in plan.removed {
        context
            .state
            .lock()
            .observed
            .conflicts
            .removed_by_us(entry, Instant::now());
    }
    // Either object is worth writing when the other is refused.
    let requests = plan.writes.into_iter().map(|write| writer.write(write));
    for outcome in futures::future::join_all(requests).await {
        outcome?;
    }
    Ok(Some(if is_provisional {
        WHILE_PROVISIONAL
    } else {
        WHILE_SETTLED
    }))
}

/// Whether the API server still has the Endpoints that `plan` was made from.
async fn are_endpoints_current(plan: &Plan, writer: &Writer) -> anyhow::Result<bool> {
    let named = ENDPOINTS.named(&KUBERNETES.name);
    let current = writer.api().list::<Endpoints>(&named).await?;
    Ok(current.first().and_then(ResourceExt::resource_version) == plan.endpoints_version)
}

fn make_plan(context: &Context, writer: &Writer) -> Plan {
    let mut state = context.state.lock();
    let instance = Instance {
        mode: &context.mode,
        lease: &context.own_lease().name,
    };
    let plan = publish::plan(&mut state.observed, &instance, Instant::now());
    checks::start_and_stop(context, &mut state);
    for (label, count) in [
        ("answering", plan.counts.answering),
        ("down", plan.counts.down),
        ("published", plan.counts.published),
    ] {
        metrics::SERVERS
            .with_label_values(&[label])
            .set(level(count));
    }
    report_warnings(&mut state, &plan.decision, writer);
    if matches!(*context.mode, Mode::Beside { .. }) {
        offer_as_fallbacks(context, &plan);
    }
    plan
}

/// An instance usually talks to the server beside it, and must go on writing when that one dies.
fn offer_as_fallbacks(context: &Context, plan: &Plan) {
    let urls = plan
        .answering
        .iter()
        .map(|server| format!("https://{server}"));
    let urls: Vec<_> = urls.filter_map(|url| url.parse().ok()).collect();
    if let Err(error) = context.process.api().add_fallbacks(&urls) {
        debug!("cannot prepare to fail over to the other servers: {error}");
    }
}

/// Sets each warning's gauge, and records an Event when one comes into force.
fn report_warnings(state: &mut State, decision: &Decision, writer: &Writer) {
    let warnings = [
        (
            Warning::AllChecksFailing,
            decision.all_failing,
            &metrics::ALL_FAILING,
        ),
        (
            Warning::TooManyAPIServers,
            decision.over_count,
            &metrics::OVER_COUNT,
        ),
        (
            Warning::UpstreamReconcilerRunning,
            state.observed.upstream.is_running(),
            &metrics::UPSTREAM,
        ),
    ];
    for (warning, in_force, gauge) in warnings {
        let reason: &str = warning.into();
        gauge.set(in_force.into());
        if in_force && state.warned.insert(warning) {
            let uid = state
                .observed
                .endpoints
                .as_ref()
                .and_then(|it| it.uid())
                .unwrap_or_default();
            let about = events::reference(&ENDPOINTS, &KUBERNETES, &uid);
            writer.record(Event::warning(about, reason, warning.message()));
        } else if !in_force && state.warned.remove(&warning) {
            info!("{reason} no longer holds");
        }
    }
}
