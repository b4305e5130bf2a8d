//! Watches one ConfigMap or Secret that a resource set names.

use std::sync::Arc;

use trimtab_common::{
    Cache, Key, Text,
    watch::{Event, Source},
};

use crate::{
    controller::{
        context::Context,
        state::{IndexKey, Kind},
    },
    model::{ResourceRef, conditions::Reason, resource_collection},
    plan::{
        Problem,
        resource_set::content::{Lookup, Resource},
    },
};

pub async fn follow(context: Context, namespace: Text, resource: ResourceRef) {
    let (lookups, mut seen) = tokio::sync::watch::channel(Lookup::Pending);
    let own = resource.clone();
    let source = Source::json(
        resource_collection(&resource, &namespace).named(&resource.name),
        move |object: Resource| {
            object
                .summarize(&own)
                .map_or_else(Lookup::Unusable, |summary| Lookup::Found(Arc::new(summary)))
        },
    );
    let missing = Lookup::missing(&resource);
    let mut cache = Cache::new(|_: &Lookup| Key::default());
    let watch = context
        .process
        .watch_while_held(context.process.api(), source, move |event| {
            let is_settled = !matches!(event, Event::Init | Event::InitApply(_));
            cache.apply(event);
            if is_settled {
                lookups.send_replace(cache.all().next().map_or(&missing, |it| it).clone());
            }
        });
    let mut status = watch.status().clone();
    loop {
        tokio::select! {
            Ok(()) = seen.changed() => {}
            Ok(()) = status.changed() => {}
            else => return,
        }
        let lookup = match &status.borrow().problem {
            Some(why) => Lookup::Unusable(Problem::new(Reason::ResourceUnreadable, why)),
            None => seen.borrow().clone(),
        };
        let mut state = context.state.lock();
        if let Some(watch) = state
            .resources
            .get_mut(&(namespace.clone(), resource.clone()))
        {
            watch.lookup = lookup;
        }
        for kind in [Kind::ResourceSet, Kind::Binding] {
            state.enqueue(kind, &IndexKey::Namespace(namespace.clone()));
        }
    }
}
