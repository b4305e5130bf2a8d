//! Objects that the watches have set aside: marks them `Stalled`, and holds what depends on them.

use std::time::Duration;

use serde_json::{Value, json};
use trimtab_common::{
    Key, Queue, Reconciler, Write, Writer, events, events::Event, reconciler::WorkerOptions,
    watch::Unreadable,
};

use super::context::Context;
use crate::model::{
    conditions,
    conditions::{ConditionType, Reason},
};

/// The kinds whose own reconcilers remove the condition again.
const MARKED_KINDS: [&str; 2] = ["MachineDeployment", "MachineSet"];

/// No watch event reaches the caches when an object is set aside, so this looks for itself.
pub(super) fn watch_for_unreadable(context: &Context) {
    let queue = Queue::new("unreadable");
    let worker_options = WorkerOptions {
        workers: std::num::NonZeroUsize::MIN,
        resync: Duration::ZERO,
    };
    context.process.reconcile(
        &queue,
        UnreadableReconciler(context.clone()),
        worker_options,
    );
    let process = &context.process;
    let context = context.clone();
    process.spawn(async move {
        let mut known = Vec::new();
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let now = context.process.api().unreadable();
            if now == known {
                continue;
            }
            now.iter().for_each(|object| queue.add(object.key.clone()));
            context.state.lock().sweep_all();
            known = now;
        }
    });
}

struct UnreadableReconciler(Context);

impl Reconciler for UnreadableReconciler {
    type Key = Key;

    fn keys(&self) -> Vec<Key> {
        self.0
            .process
            .api()
            .unreadable()
            .into_iter()
            .map(|object| object.key)
            .collect()
    }

    async fn reconcile(&self, key: &Key, writer: &Writer) -> anyhow::Result<Option<Duration>> {
        for object in writer.api().unreadable() {
            let is_ours = object.key == *key && self.0.state.lock().scope.covers(&object.metadata);
            if is_ours && MARKED_KINDS.contains(&&*object.kind.resource().kind) {
                mark_stalled(&object, writer).await?;
            }
        }
        Ok(None)
    }
}

async fn mark_stalled(object: &Unreadable, writer: &Writer) -> anyhow::Result<()> {
    let Unreadable {
        kind,
        key,
        metadata,
        cause,
        ..
    } = object;
    let revision = metadata.resource_version.as_deref().unwrap_or_default();
    // A list needs no right beyond the watch's.
    let listed: Vec<Value> = writer
        .api()
        .list(&kind.within(&key.namespace).named(&key.name))
        .await?;
    let Some(stored) = listed
        .first()
        .filter(|it| it["metadata"]["resourceVersion"] == revision)
    else {
        return Ok(());
    };
    let before: Vec<conditions::Condition> =
        serde_json::from_value(stored["status"]["conditions"].clone()).unwrap_or_default();
    // The decoder's position moves with every write, this one included.
    let cause = cause.split(" at line ").next().unwrap_or_default();
    let message =
        format!("it cannot be read, so it and its Machines are left as they are: {cause}");
    let mut after = before.clone();
    conditions::Editor::new(&mut after, metadata.generation, jiff::Timestamp::now()).set(
        ConditionType::Stalled,
        true,
        Reason::Unreadable,
        &message,
    );
    if after != before {
        let patch = json!({ "status": { "conditions": after } });
        writer
            .write(Write::patch(kind, key, revision, patch, &message).subresource("status"))
            .await?;
        let about = events::reference(kind, key, metadata.uid.as_deref().unwrap_or_default());
        writer.record(Event::warning(
            about,
            Reason::Unreadable.to_string(),
            message,
        ));
    }
    Ok(())
}
