//! In a dry run, counts the Services that nobody keeps, as after a Helm upgrade or rollback into one.

use std::{sync::Arc, time::Duration};

use foldhash::HashSet;
use parking_lot::Mutex;
use tracing::warn;
use trimtab_common::{Api, command::Leaders, log, metrics::level};

use super::{metrics, state::State};
use crate::NAME;

const PERIOD: Duration = Duration::from_secs(2);
/// kube-controller-manager takes less than this to publish a change, even at its rate limit or across its own failover.
const LEFT_UNDONE: Duration = Duration::from_mins(1);

/// Never returns.
pub async fn report(api: Api, state: Arc<Mutex<State>>) {
    loop {
        tokio::time::sleep(PERIOD).await;
        let dependents = state
            .lock()
            .cluster
            .dependents()
            .map(|it| it.key.clone())
            .collect();
        let mut unkept: HashSet<_> = dependents;
        if !unkept.is_empty()
            && Leaders::read(&api, NAME, None)
                .await
                .is_ok_and(|it| !it.is_empty())
        {
            unkept.clear();
        }
        for own in &state.lock().controller_states {
            let old = own
                .differing
                .iter()
                .filter(|(_, since)| since.elapsed() >= LEFT_UNDONE);
            let misrouted =
                old.filter(|(key, _)| own.records.get(key).is_some_and(|it| it.is_misrouted));
            unkept.extend(misrouted.map(|(key, _)| key.clone()));
        }
        metrics::UNKEPT.set(level(unkept.len()));
        if let Some(first) = unkept.iter().min()
            && let Some(count) = log::admit("unkept")
        {
            warn!(
                "this is a dry run, and nobody keeps the endpoints of {} Services, such as {first}: run Trimtab without --dry-run, or release them{count}",
                unkept.len()
            );
        }
    }
}
