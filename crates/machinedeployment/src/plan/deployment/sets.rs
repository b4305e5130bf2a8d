//! Which sets are a deployment's, and what each takes from it.

use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};
use trimtab_cluster_api::history::{self, History};

use super::{
    rollout,
    rollout::{ActiveMachine, SizedFor},
    view::{SetWithMachines, View},
};
use crate::{
    model::{Cluster, MachineDeployment, MachineSet, Map, names, owners},
    plan::{
        bounds::Bounds, inherit, restore, set, template, validation, values::suffix, writes::Edit,
    },
};

/// Adopts and releases sets, and gives each its hash: to its Machines first, or it would release them.
pub(super) fn settle_ownership(
    view: &View,
    deployment: &MachineDeployment,
    selector: &Selector,
) -> Vec<Edit<MachineSet>> {
    let mut edits = Vec::new();
    let mut edit = |set: &MachineSet, reason: &str, change: &dyn Fn(&mut MachineSet)| {
        let mut new = set.clone();
        change(&mut new);
        edits.push(Edit::update(set.clone(), new, reason));
    };
    let matches = |set: &MachineSet| validation::selects(selector, set.metadata.labels.as_ref());
    for set in view.orphans.iter().filter(|set| {
        matches(set) && !owners::is_deleting(**set) && view.scope.covers(&set.metadata)
    }) {
        edit(
            set,
            "it has no owner, and matches the deployment's selector",
            &|set| {
                restore::recognise(&mut set.metadata, names::SET_FINALIZER, view.now);
                owners::remove::<Cluster>(&mut set.metadata);
                owners::add(&mut set.metadata, deployment, true);
            },
        );
    }
    for (set, machines) in view
        .sets
        .iter()
        .filter(|(set, _)| !owners::is_deleting(*set))
    {
        if !matches(set) {
            edit(
                set,
                "it no longer matches its deployment's selector",
                &|set| {
                    owners::remove::<MachineDeployment>(&mut set.metadata);
                },
            );
        } else if set
            .spec
            .selector
            .match_labels
            .as_ref()
            .is_none_or(|labels| !labels.contains_key(names::TEMPLATE_HASH))
        {
            let hash = set
                .spec
                .template
                .metadata
                .labels
                .get(names::TEMPLATE_HASH)
                .cloned()
                .unwrap_or_else(|| suffix(&set.uid().unwrap_or_default(), 10));
            let all_have_it = machines
                .iter()
                .all(|machine| machine.labels().get(names::TEMPLATE_HASH) == Some(&hash));
            edit(set, "it needs a machine-template-hash", &|set| {
                set.spec
                    .template
                    .metadata
                    .labels
                    .insert(names::TEMPLATE_HASH.into(), hash.clone());
                let selected = set.spec.selector.match_labels.get_or_insert_default();
                if all_have_it {
                    selected.insert(names::TEMPLATE_HASH.into(), hash.clone());
                }
            });
        }
    }
    edits
}

/// A set as the rollout's arithmetic sees it.
pub fn for_rollout((set, machines): &SetWithMachines, is_current: bool) -> rollout::Set {
    let ordered = set::candidates::deletion_order(set, machines, !is_current);
    let reserved = set::reserved(set).outstanding(&set::members(&ordered));
    let active_machines = ordered.iter().filter(|machine| {
        !owners::is_deleting(**machine) && !reserved.deleting.contains(&machine.name_any())
    });
    let active_machines = active_machines.map(|machine| ActiveMachine {
        available: machine.is_available(),
        marked: set::candidates::is_marked(machine),
    });
    rollout::Set {
        is_current,
        wanted: if owners::is_deleting(*set) {
            0
        } else {
            set.spec.wanted()
        },
        existing: machines.len() + reserved.creating.len(),
        active_machines: reserved
            .creating
            .iter()
            .map(|_| ActiveMachine::default())
            .chain(active_machines)
            .collect(),
        sized_for: set
            .number(names::DESIRED_REPLICAS)
            .zip(set.number(names::MAX_REPLICAS))
            .map(|(replicas, most)| SizedFor { replicas, most }),
    }
}

/// One more than any revision of another set or template.
pub(super) fn next_revision(view: &View, current: Option<usize>) -> usize {
    let of_sets = view
        .sets
        .iter()
        .enumerate()
        .filter(|(position, _)| Some(*position) != current)
        .filter_map(|(_, (set, _))| set.number(names::REVISION));
    let present = History::of(view.deployment, &view.revisions).present_name();
    let revisions = view.revisions.iter();
    let others = revisions.filter(|revision| current.is_none() || revision.name_any() != present);
    of_sets
        .chain(others.filter_map(|revision| history::number(revision).try_into().ok()))
        .max()
        .unwrap_or(0)
        + 1
}

/// Its name follows from what was observed, so a second process, or a second attempt, fails to create it.
pub(super) fn new_set(view: &View, deployment: &MachineDeployment, bounds: Bounds) -> MachineSet {
    let after = template::due_rollout(deployment, view.now);
    let fingerprint = template::fingerprint(&deployment.spec.group.template.spec);
    let prefix: String = format!("{}-", deployment.name_any())
        .chars()
        .take(58)
        .collect();
    let randoms = (0..100).map(|attempt| {
        suffix(
            &format!(
                "{:?} {fingerprint} {after:?} {attempt}",
                deployment.metadata.uid
            ),
            5,
        )
    });
    let random = randoms
        .into_iter()
        .find(|random| !(view.is_name_taken)(&format!("{prefix}{random}")))
        .unwrap_or_default();
    let mut set = MachineSet::new(&format!("{prefix}{random}"), deployment.spec.group.clone());
    set.metadata.namespace = deployment.namespace();
    set.spec.replicas = Some(0);
    set.spec
        .selector
        .match_labels
        .get_or_insert_default()
        .insert(
            names::TEMPLATE_HASH.into(),
            format!("{fingerprint}-{random}"),
        );
    set.annotations_mut().insert(
        names::REVISION.into(),
        next_revision(view, None).to_string(),
    );
    set.annotations_mut()
        .extend(after.map(|after| (names::MADE_AFTER.to_owned(), after.to_string())));
    // So the set is guarded from its first moment, as one that the manager makes is.
    let policies = deployment.annotations().get_key_value(names::POLICIES);
    set.annotations_mut()
        .extend(policies.map(|(key, names)| (key.clone(), names.clone())));
    owners::add(&mut set.metadata, deployment, true);
    owners::set_finalizer(&mut set.metadata, names::SET_FINALIZER, true);
    view.scope.mark(&mut set.metadata);
    updated(&set, deployment, bounds, Role::Current)
}

/// What a set is to its deployment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Current,
    /// A rollout is emptying it.
    Replaced,
    /// It is old, and the rollout that would empty it is held.
    Held,
}

/// `set` with everything that it takes from its deployment in place.
pub(super) fn updated(
    set: &MachineSet,
    deployment: &MachineDeployment,
    bounds: Bounds,
    role: Role,
) -> MachineSet {
    let mut set = set.clone();
    let group = &deployment.spec.group;
    let selected = set.spec.selector.match_labels.get_or_insert_default();
    let mut metadata = group.template.metadata.clone();
    metadata.labels.extend(
        selected
            .get(names::TEMPLATE_HASH)
            .map(|hash| (names::TEMPLATE_HASH.to_owned(), hash.clone())),
    );
    metadata
        .labels
        .insert(names::DEPLOYMENT_NAME.into(), deployment.name_any());
    // A set's selector only ever widens. Narrowed, it would release Machines that have yet to get a label.
    selected.retain(|key, value| metadata.labels.get(key) == Some(value));
    let still_holds = |it: &_| {
        kube::core::Expression::try_from(Clone::clone(it))
            .is_ok_and(|it| it.matches(&metadata.labels))
    };
    set.spec
        .selector
        .match_expressions
        .iter_mut()
        .for_each(|expressions| expressions.retain(still_holds));
    let annotations: Map = deployment
        .annotations()
        .clone()
        .into_iter()
        .filter(|(key, _)| inherit::passes_down(key))
        .collect();
    inherit::apply(&mut set.metadata, &metadata.labels, &annotations);
    template::update_in_place(&mut set.spec.template.spec, &group.template.spec);
    set.spec.template.metadata = metadata;
    set.spec.deletion = group.deletion.clone();
    set.spec.machine_naming = group.machine_naming.clone();
    let sizes = [
        (names::DESIRED_REPLICAS, bounds.replicas),
        (names::MAX_REPLICAS, bounds.replicas + bounds.surge),
    ];
    set.annotations_mut()
        .extend(sizes.map(|(key, count)| (key.to_owned(), count.to_string())));
    let is_frozen = deployment.spec.is_on_delete() && role == Role::Replaced;
    inherit::keep_record(
        set.annotations_mut(),
        names::DISABLE_CREATE,
        if is_frozen {
            "true".into()
        } else {
            String::new()
        },
    );
    if role != Role::Current {
        set.annotations_mut().remove(names::PROGRESS);
    }
    set
}
