//! Waits until the caches of a kind hold every write made so far.
//!
//! A key waits for its own writes as a rule. That does not cover a former leader's, nor one whose answer was lost.

use std::time::Duration;

use foldhash::HashSet;
use kube::api::ObjectMeta;
use serde::Deserialize;
use trimtab_common::{
    Api, Collection,
    reconciler::Stale,
    watch::{Event, Revision, Source},
};

const POLL_PERIOD: Duration = Duration::from_millis(50);
const POLLS: usize = 20;

#[derive(Deserialize)]
struct Listed {
    metadata: ObjectMeta,
}

/// `has_only` says whether each cached object has one of these UIDs.
pub async fn catch_up(
    api: &Api,
    kind: &Collection,
    has_only: impl Fn(&HashSet<String>) -> bool,
) -> anyhow::Result<()> {
    // Events come in order, so one from after this moment proves it. In a busy fleet one comes at once.
    let now = api.revision_now(&kind.named("none")).await?;
    let has_passed = |revision| api.revision_seen(kind) >= revision;
    if has_passed(now) {
        return Ok(());
    }
    // A quiet kind may send no such event, so its objects are compared.
    let mut uids = HashSet::default();
    let mut newest: Revision = 0;
    let note = |event: Event<Listed>| {
        if let Event::InitApply(Listed { metadata }) = event {
            let revision = metadata.resource_version.and_then(|it| it.parse().ok());
            newest = newest.max(revision.unwrap_or(0));
            uids.extend(metadata.uid);
        }
    };
    Source::json(kind.clone(), |it| it).list(api, note).await?;
    for _ in 0..POLLS {
        if has_passed(now) || has_passed(newest) && has_only(&uids) {
            return Ok(());
        }
        tokio::time::sleep(POLL_PERIOD).await;
    }
    Err(Stale("the API server".into()).into())
}
