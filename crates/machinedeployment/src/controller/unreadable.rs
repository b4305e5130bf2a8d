//! Objects that the watches have set aside: marks them `Stalled`, and holds what depends on them.

use std::time::Duration;

use serde_json::{Value, json};
use trimtab_common::{
    Key, Pass, Queue, Reconciler, Write, conditions,
    events::{self, Event},
    reconciler::Pace,
    watch::Unreadable,
};

use super::{context::Context, state::Kind};
use crate::{
    model::owners::Object,
    plan::unreadable::{Described, depends_on},
};

const REASON: &str = "Unreadable";
/// The kinds whose own reconcilers remove the condition again.
const MARKED_KINDS: [&str; 2] = ["MachineDeployment", "MachineSet"];

impl Context {
    /// Whether `object` must be left as it is until something else can be read.
    pub(super) fn is_held<K: Object>(&self, object: &K, cluster_name: &str) -> bool {
        let kind = K::kind(&());
        let object = Described {
            kind: &kind,
            meta: object.meta(),
        };
        self.process.api().unreadable().iter().any(|other| {
            let other = Described {
                kind: &other.kind.resource().kind,
                meta: &other.metadata,
            };
            depends_on(object, cluster_name, other)
        })
    }

    /// No watch event reaches the caches when an object is set aside, so this looks for itself.
    pub(super) fn look_out_for_unreadable(&self) {
        let queue = Queue::new("unreadable");
        let pace = Pace {
            workers: std::num::NonZeroUsize::MIN,
            resync: Duration::ZERO,
        };
        self.process
            .reconcile(&queue, UnreadableReconciler(self.clone()), pace);
        let context = self.clone();
        self.process.spawn(async move {
            let mut known = Vec::new();
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                let now = context.process.api().unreadable();
                if now == known {
                    continue;
                }
                now.iter().for_each(|object| queue.add(object.key.clone()));
                let state = context.state.lock();
                for kind in Kind::ALL {
                    state.queue(kind).sweep(state.keys(kind));
                }
                known = now;
            }
        });
    }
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

    async fn reconcile(&self, key: &Key, pass: &Pass) -> anyhow::Result<Option<Duration>> {
        for object in pass.api().unreadable() {
            let is_ours = object.key == *key && self.0.state.lock().claim.covers(&object.metadata);
            if is_ours && MARKED_KINDS.contains(&&*object.kind.resource().kind) {
                mark_stalled(&object, pass).await?;
            }
        }
        Ok(None)
    }
}

async fn mark_stalled(object: &Unreadable, pass: &Pass) -> anyhow::Result<()> {
    let Unreadable {
        kind,
        key,
        metadata,
        cause,
        ..
    } = object;
    let revision = metadata.resource_version.as_deref().unwrap_or_default();
    // A list needs no right beyond the watch's.
    let listed: Vec<Value> = pass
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
    conditions::Editor::new(&mut after, metadata.generation, jiff::Timestamp::now())
        .set("Stalled", true, REASON, &message);
    if after != before {
        let patch = json!({ "status": { "conditions": after } });
        pass.write(Write::patch(kind, key, revision, patch, &message).subresource("status"))
            .await?;
        let about = events::reference(kind, key, metadata.uid.as_deref().unwrap_or_default());
        pass.record(Event::warning(about, REASON, message));
    }
    Ok(())
}
