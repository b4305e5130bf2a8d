//! `diff`: what Trimtab would change, less what is merely in flight.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use trimtab_common::{Api, Collection, Key, text::one_line};

use super::{
    differences,
    differences::{Difference, Side},
    lookup,
    snapshot::Snapshot,
};
use crate::{
    plan,
    plan::{Controller, Settings, needs::NeededKinds, outage::GuardSettings},
};

const SECOND_LOOK_AFTER: Duration = Duration::from_secs(2);
/// With differences in more namespaces than this, one read of the whole cluster is cheaper.
const NAMESPACES_READ_SINGLY: usize = 20;

#[derive(Serialize)]
pub struct Report {
    /// The names that were compared: Services, and objects that lack one.
    checked: usize,
    /// Those that differ.
    pub services: Vec<Differing>,
}

#[derive(Serialize)]
pub struct Differing {
    #[serde(flatten)]
    pub service: Key,
    differences: BTreeSet<Difference>,
}

impl Report {
    pub fn summary(&self) -> String {
        format!(
            "{} of {} Services differ",
            self.services.len(),
            self.checked
        )
    }
}

/// The namespace "" stands for all.
pub async fn run(
    api: &Api,
    namespace: &str,
    controllers: &[Controller],
    settings: Settings,
    guard: Option<GuardSettings>,
) -> anyhow::Result<Report> {
    lookup::check_namespace(api, namespace).await?;

    let progress = ProgressBar::no_length().with_style(ProgressStyle::with_template(
        "{spinner} {prefix}: {human_pos} objects, now {msg}",
    )?);
    let read = async |prefix: &'static str, namespaces: &[&str]| {
        progress.set_prefix(prefix);
        progress.set_position(0);
        let tick = |kind: &Collection| {
            progress.inc(1);
            if progress.position() % 100 == 1 {
                progress.set_message(kind.to_string());
            }
            // Without a terminal there is no bar, and a large cluster would give no sign of life.
            if progress.is_hidden() && progress.position().is_multiple_of(10_000) {
                eprintln!("{prefix}: {} objects, now {kind}", progress.position());
            }
        };
        Snapshot::take(api, namespaces, &NeededKinds(controllers), guard, tick).await
    };
    let compare = |Snapshot { cluster, policies }: &Snapshot, key: &Key| -> BTreeSet<_> {
        controllers
            .iter()
            .flat_map(|&controller| {
                differences::of(&plan::plan(controller, cluster, key, settings))
            })
            .chain(cluster.selector_fault(key).map(|fault| Difference {
                kind: "Service",
                fact: fault.to_string(),
                change: Side::Remove,
            }))
            .chain(policies.fault(cluster, key).map(|fact| Difference {
                kind: "EndpointPolicy",
                fact,
                change: Side::Remove,
            }))
            .collect()
    };

    let everything = [namespace];
    let snapshot = read("reading", &everything).await?;
    let keys = snapshot.cluster.keys();
    let mut found: BTreeMap<_, _> = keys
        .iter()
        .map(|key| (key.clone(), compare(&snapshot, key)))
        .collect();
    found.retain(|_, differences| !differences.is_empty());
    drop(snapshot);
    if !found.is_empty() {
        tokio::time::sleep(SECOND_LOOK_AFTER).await;
        let namespaces = Vec::from_iter(
            found
                .keys()
                .map(|key| &*key.namespace)
                .collect::<BTreeSet<_>>(),
        );
        let snapshot = read(
            "looking again",
            if namespaces.len() > NAMESPACES_READ_SINGLY {
                &everything
            } else {
                &namespaces
            },
        )
        .await?;
        found.retain(|key, differences| {
            *differences = &*differences & &compare(&snapshot, key);
            !differences.is_empty()
        });
    }
    progress.finish_and_clear();
    let services = found
        .into_iter()
        .map(|(service, differences)| Differing {
            service,
            differences,
        })
        .collect();
    Ok(Report {
        checked: keys.len(),
        services,
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Differing {
            service,
            differences,
        } in &self.services
        {
            writeln!(f, "{service}")?;
            // The cluster's line for an address or a name, then Trimtab's.
            let mut lines: Vec<_> = differences.iter().collect();
            lines.sort_by_key(|it| (it.kind, it.fact.split(' ').next(), it.change));
            for Difference { kind, fact, change } in lines {
                writeln!(
                    f,
                    "{} {kind:13} {}",
                    if *change == Side::Add { '+' } else { '-' },
                    one_line(fact)
                )?;
            }
        }
        Ok(())
    }
}
