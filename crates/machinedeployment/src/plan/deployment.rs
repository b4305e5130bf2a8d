//! A MachineDeployment: which sets are its own, what they inherit, their sizes, and its history.

use std::{cmp::Ordering, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};
use serde_json::json;
use trimtab_common::conditions::{self, Editor};

use super::{
    Problem, history, inherit, int32,
    progress::{self, Mark},
    rollout::{self, Bounds, Living, Mode},
    set,
    standing::Claim,
    suffix,
    summary::{self, Summary},
    template, validation,
};
use crate::api::{Cluster, Machine, MachineDeployment, MachineSet, MachineSpec, Map, names, owners};

/// A set and its Machines.
pub type Family<'a> = (&'a MachineSet, Vec<&'a Machine>);

pub struct View<'a> {
    pub deployment: &'a MachineDeployment,
    pub cluster: Option<&'a Cluster>,
    /// Its own sets, oldest first.
    pub sets: Vec<Family<'a>>,
    /// The namespace's sets that have no controller.
    pub orphans: Vec<&'a MachineSet>,
    pub revisions: Vec<&'a ControllerRevision>,
    /// Whether both templates that a spec refers to exist.
    pub find_templates: &'a dyn Fn(&MachineSpec) -> Result<(), Problem>,
    pub is_name_taken: &'a dyn Fn(&str) -> bool,
    pub claim: &'a Claim,
    pub now: Timestamp,
}

#[derive(Default)]
pub struct Plan {
    pub deployment: MachineDeployment,
    /// Sets as they are, if they exist, and as they should be, and why. In order.
    pub sets: Vec<(Option<MachineSet>, MachineSet, String)>,
    pub delete: Vec<(MachineSet, &'static str)>,
    pub record: Option<(Option<ControllerRevision>, ControllerRevision)>,
    pub expired: Vec<ControllerRevision>,
    /// The Machine that a stalled rollout waits for, and its reason in a word.
    pub blocker: Option<(String, String)>,
    /// What was rolled back, for an Event.
    pub rolled_back: Option<String>,
    pub again: Option<Duration>,
    bounds: Option<Bounds>,
    is_rolling_out: bool,
}

pub fn plan(view: &View) -> Plan {
    let deployment = view.deployment;
    let mut plan = Plan { deployment: deployment.clone(), ..Plan::default() };
    let pause = view.claim.pause(&deployment.metadata, view.cluster);
    let mut problem = None;
    if pause.is_none() && owners::is_deleting(deployment) {
        let doomed = view
            .sets
            .iter()
            .filter(|(set, _)| !owners::is_deleting(*set) && !owners::is_orphaning(deployment));
        plan.delete.extend(doomed.map(|(set, _)| ((*set).clone(), "its deployment is being deleted")));
        if view.sets.is_empty() {
            owners::set_finalizer(&mut plan.deployment.metadata, names::DEPLOYMENT_FINALIZER, false);
        }
    } else if pause.is_none() {
        problem = keep(view, &mut plan).err();
    }
    set_status(view, &mut plan, pause.as_deref(), problem.as_ref());
    plan
}

fn keep(view: &View, plan: &mut Plan) -> Result<(), Problem> {
    validation::check_same_cluster(&view.deployment.metadata, &view.deployment.spec.group.cluster_name)?;
    let mut deployment = view.deployment.clone();
    let previous = view.sets.iter().find_map(|(set, _)| set.number(names::DESIRED_REPLICAS));
    validation::default_group(
        &mut deployment.metadata,
        &mut deployment.spec.group,
        names::DEPLOYMENT_NAME,
        previous,
    );
    let (selector, bounds) = validation::check_deployment(&deployment.name_any(), &deployment.spec)?;
    let cluster = view.cluster.ok_or_else(|| {
        Problem::new(
            "ClusterNotFound",
            format!("the Cluster {} does not exist", deployment.spec.group.cluster_name),
        )
    })?;
    if let Some((other, _)) = view.sets.iter().find(|(set, _)| !view.claim.covers(&set.metadata)) {
        return Err(Problem::new(
            "NotHandedOver",
            format!("its set {} lacks the watch-filter label or the pause mark", other.name_any()),
        ));
    }
    owners::set_finalizer(&mut deployment.metadata, names::DEPLOYMENT_FINALIZER, true);
    owners::add(&mut deployment.metadata, cluster, false);
    (plan.deployment, plan.bounds) = (deployment.clone(), Some(bounds));
    plan.again = deployment
        .spec
        .rollout
        .after
        .as_ref()
        .and_then(|after| after.0.duration_since(view.now).try_into().ok());

    plan.sets = settle_ownership(view, &deployment, &selector);
    if !plan.sets.is_empty() {
        return Ok(());
    }
    let current = template::current(view.sets.iter().map(|(set, _)| *set), &deployment, view.now);
    plan.is_rolling_out = view
        .sets
        .iter()
        .enumerate()
        .any(|(position, (_, machines))| Some(position) != current && !machines.is_empty());
    let (is_held, templates) =
        (deployment.spec.paused == Some(true), (view.find_templates)(&deployment.spec.group.template.spec));
    if current.is_none() && !is_held && templates.is_ok() {
        // It starts empty, so that a create whose answer is lost adds no Machine that the next plan misses.
        plan.sets.push((None, new_set(view, &deployment, bounds), "no set matches the template".into()));
        return Ok(());
    }
    // Without its templates a set cannot grow, so no other gives way to it.
    let mode = match deployment.spec.is_on_delete() {
        _ if is_held || templates.is_err() => Mode::Held,
        true => Mode::OnDelete,
        false => Mode::Rolling,
    };
    templates.and(roll(view, plan, mode, bounds, current))
}

/// Numbers, records and resizes the sets, and deletes those that are spent.
fn roll(
    view: &View,
    plan: &mut Plan,
    mode: Mode,
    bounds: Bounds,
    current: Option<usize>,
) -> Result<(), Problem> {
    let (deployment, is_held) = (plan.deployment.clone(), plan.deployment.spec.paused == Some(true));
    let sizes: Vec<_> = view
        .sets
        .iter()
        .enumerate()
        .map(|(position, family)| size_up(family, Some(position) == current))
        .collect();
    let mut sets: Vec<_> = view
        .sets
        .iter()
        .zip(&sizes)
        .map(|((set, _), size)| updated(set, &deployment, bounds, size.is_current))
        .collect();
    let mut stall = Ok(());
    if let Some(current) = current {
        let number =
            next_revision(view, Some(current)).max(sets[current].number(names::REVISION).unwrap_or(0));
        for annotations in [sets[current].annotations_mut(), plan.deployment.annotations_mut()] {
            annotations.insert(names::REVISION.into(), number.to_string());
        }
        let is_complete = sizes[current].available_at(bounds.replicas) == bounds.replicas
            && sizes.iter().map(|it| it.existing).sum::<usize>() == bounds.replicas;
        let existing =
            view.revisions.iter().copied().find(|revision| revision.name_any() == history::name(&deployment));
        let record = history::record(&deployment, existing, number, is_complete && bounds.replicas > 0);
        let is_under_way =
            !is_complete && !is_held && (plan.is_rolling_out || !history::is_completed(&record));
        (plan.record, plan.expired) =
            (Some((existing.cloned(), record)), history::expired(&deployment, &view.revisions));
        stall = watch_progress(view, plan, &sizes, current, &mut sets[current], is_under_way);
        if is_complete && !is_held {
            let is_spent = |(position, (set, _)): &(usize, &Family)| {
                *position != current && set.spec.wanted() == 0 && !owners::is_deleting(*set)
            };
            plan.delete.extend(
                view.sets
                    .iter()
                    .enumerate()
                    .filter(is_spent)
                    .map(|(_, (set, _))| ((*set).clone(), "it is old and empty")),
            );
        }
    }
    let resizes = rollout::plan(mode, bounds, &sizes);
    let unchanged = (0..sets.len()).filter(|set| resizes.iter().all(|resize| resize.set != *set));
    let steps = resizes.iter().map(|it| {
        (it.set, it.wanted, format!("{} to {} replicas: {}", sizes[it.set].wanted, it.wanted, it.reason))
    });
    for (position, wanted, reason) in
        steps.chain(unchanged.map(|set| (set, sizes[set].wanted, "its deployment has changed".into())))
    {
        let old = view.sets[position].0;
        sets[position].spec.replicas = Some(int32(wanted));
        if !owners::is_deleting(old)
            && plan.delete.iter().all(|(doomed, _)| doomed.metadata.uid != old.metadata.uid)
        {
            plan.sets.push((Some(old.clone()), std::mem::take(&mut sets[position]), reason));
        }
    }
    stall
}

/// Adopts and releases sets, and gives each its hash: to its Machines first, or it would release them.
fn settle_ownership(
    view: &View,
    deployment: &MachineDeployment,
    selector: &Selector,
) -> Vec<(Option<MachineSet>, MachineSet, String)> {
    let mut edits = Vec::new();
    let mut edit = |set: &MachineSet, reason: &str, change: &dyn Fn(&mut MachineSet)| {
        let mut new = set.clone();
        change(&mut new);
        edits.push((Some(set.clone()), new, reason.to_owned()));
    };
    let matches = |set: &MachineSet| validation::selects(selector, set.metadata.labels.as_ref());
    for set in view
        .orphans
        .iter()
        .filter(|set| matches(set) && !owners::is_deleting(**set) && view.claim.covers(&set.metadata))
    {
        edit(set, "it has no owner, and matches the deployment's selector", &|set| {
            owners::remove::<Cluster>(&mut set.metadata);
            owners::add(&mut set.metadata, deployment, true);
        });
    }
    for (set, machines) in view.sets.iter().filter(|(set, _)| !owners::is_deleting(*set)) {
        if !matches(set) {
            edit(set, "it no longer matches its deployment's selector", &|set| {
                owners::remove::<MachineDeployment>(&mut set.metadata);
            });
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
            let all_have_it =
                machines.iter().all(|machine| machine.labels().get(names::TEMPLATE_HASH) == Some(&hash));
            edit(set, "it needs a machine-template-hash", &|set| {
                set.spec.template.metadata.labels.insert(names::TEMPLATE_HASH.into(), hash.clone());
                set.spec
                    .selector
                    .match_labels
                    .get_or_insert_default()
                    .extend(all_have_it.then(|| (names::TEMPLATE_HASH.to_owned(), hash.clone())));
            });
        }
    }
    edits
}

/// A set as the rollout's arithmetic sees it.
pub fn size_up((set, machines): &Family, is_current: bool) -> rollout::Set {
    let ordered = set::deletion_order(set, machines, !is_current);
    let reserved = set::reserved(set).outstanding(&set::members(&ordered));
    let living = ordered.iter().filter(|machine| {
        !owners::is_deleting(**machine) && !reserved.deleting.contains(&machine.name_any())
    });
    let living =
        living.map(|machine| Living { available: machine.is_available(), marked: set::is_marked(machine) });
    rollout::Set {
        is_current,
        wanted: if owners::is_deleting(*set) { 0 } else { set.spec.wanted() },
        existing: machines.len() + reserved.creating.len(),
        living: reserved.creating.iter().map(|_| Living::default()).chain(living).collect(),
        sized_for: set.number(names::DESIRED_REPLICAS).zip(set.number(names::MAX_REPLICAS)),
    }
}

/// One more than any revision of another set or template.
fn next_revision(view: &View, current: Option<usize>) -> usize {
    let of_sets = view
        .sets
        .iter()
        .enumerate()
        .filter(|(position, _)| Some(*position) != current)
        .filter_map(|(_, (set, _))| set.number(names::REVISION));
    let others = view
        .revisions
        .iter()
        .filter(|revision| current.is_none() || revision.name_any() != history::name(view.deployment));
    of_sets.chain(others.filter_map(|revision| history::number(revision).try_into().ok())).max().unwrap_or(0)
        + 1
}

/// Its name follows from what was observed, so a second process, or a second attempt, fails to create it.
fn new_set(view: &View, deployment: &MachineDeployment, bounds: Bounds) -> MachineSet {
    let (after, fingerprint) = (
        template::due_rollout(deployment, view.now),
        template::fingerprint(&deployment.spec.group.template.spec),
    );
    let prefix: String = format!("{}-", deployment.name_any()).chars().take(58).collect();
    let randoms = (0..100).map(|attempt| {
        suffix(&format!("{:?} {fingerprint} {after:?} {attempt}", deployment.metadata.uid), 5)
    });
    let random = randoms
        .into_iter()
        .find(|random| !(view.is_name_taken)(&format!("{prefix}{random}")))
        .unwrap_or_default();
    let mut set = MachineSet::new(&format!("{prefix}{random}"), deployment.spec.group.clone());
    (set.metadata.namespace, set.spec.replicas) = (deployment.namespace(), Some(0));
    set.spec
        .selector
        .match_labels
        .get_or_insert_default()
        .insert(names::TEMPLATE_HASH.into(), format!("{fingerprint}-{random}"));
    set.annotations_mut().insert(names::REVISION.into(), next_revision(view, None).to_string());
    set.annotations_mut().extend(after.map(|after| (names::MADE_AFTER.to_owned(), after.to_string())));
    owners::add(&mut set.metadata, deployment, true);
    owners::set_finalizer(&mut set.metadata, names::SET_FINALIZER, true);
    view.claim.mark(&mut set.metadata);
    updated(&set, deployment, bounds, true)
}

/// `set` with everything that it takes from its deployment in place.
fn updated(set: &MachineSet, deployment: &MachineDeployment, bounds: Bounds, is_current: bool) -> MachineSet {
    let (mut set, group) = (set.clone(), &deployment.spec.group);
    let selected = set.spec.selector.match_labels.get_or_insert_default();
    let mut metadata = group.template.metadata.clone();
    metadata.labels.extend(
        selected.get(names::TEMPLATE_HASH).map(|hash| (names::TEMPLATE_HASH.to_owned(), hash.clone())),
    );
    metadata.labels.insert(names::DEPLOYMENT_NAME.into(), deployment.name_any());
    // A set's selector only ever widens. Narrowed, it would release Machines that have yet to get a label.
    selected.retain(|key, value| metadata.labels.get(key) == Some(value));
    let still_holds = |it: &_| {
        kube::core::Expression::try_from(Clone::clone(it)).is_ok_and(|it| it.matches(&metadata.labels))
    };
    set.spec.selector.match_expressions.iter_mut().for_each(|expressions| expressions.retain(still_holds));
    let annotations: Map =
        deployment.annotations().clone().into_iter().filter(|(key, _)| inherit::passes_down(key)).collect();
    inherit::apply(&mut set.metadata, &metadata.labels, &annotations);
    template::update_in_place(&mut set.spec.template.spec, &group.template.spec);
    (set.spec.template.metadata, set.spec.deletion, set.spec.machine_naming) =
        (metadata, group.deletion.clone(), group.machine_naming.clone());
    let sizes =
        [(names::DESIRED_REPLICAS, bounds.replicas), (names::MAX_REPLICAS, bounds.replicas + bounds.surge)];
    set.annotations_mut().extend(sizes.map(|(key, count)| (key.to_owned(), count.to_string())));
    let is_frozen = deployment.spec.is_on_delete() && !is_current && deployment.spec.paused != Some(true);
    inherit::keep_record(
        set.annotations_mut(),
        names::DISABLE_CREATE,
        if is_frozen { "true".into() } else { String::new() },
    );
    if !is_current {
        set.annotations_mut().remove(names::PROGRESS);
    }
    set
}

/// Keeps the current set's progress mark, and fails once the deadline has passed.
fn watch_progress(
    view: &View,
    plan: &mut Plan,
    sizes: &[rollout::Set],
    current: usize,
    set: &mut MachineSet,
    is_under_way: bool,
) -> Result<(), Problem> {
    let stored = set.annotations_mut().remove(names::PROGRESS);
    let Some(deadline) = progress::deadline(view.deployment)?.filter(|_| is_under_way) else { return Ok(()) };
    let all: Vec<_> = view.sets.iter().flat_map(|(_, machines)| machines).copied().collect();
    let blocker = progress::blocker(&view.sets[current].1, &all);
    if blocker.is_none() && view.deployment.spec.is_on_delete() {
        return Ok(());
    }
    let score = |size: &rollout::Set| {
        if size.is_current {
            int32(size.available_at(size.wanted))
        } else {
            -int32(size.wanted + size.existing)
        }
    };
    let rollout =
        format!("{}/{}", set.number(names::REVISION).unwrap_or(0), plan.deployment.spec.group.wanted());
    let mark = Mark { rollout, score: sizes.iter().map(score).map(i64::from).sum(), since: view.now }
        .or_stored(stored.as_ref());
    set.annotations_mut().insert(names::PROGRESS.into(), mark.to_string());
    if let Some(left) = mark.time_left(deadline, view.now) {
        plan.again = Some(plan.again.map_or(left, |other| other.min(left)));
        return Ok(());
    }
    let of_set = || {
        set.status
            .as_ref()
            .and_then(|status| conditions::find(&status.conditions, "Stalled"))
            .map(|it| it.message.clone())
    };
    let cause = blocker
        .as_ref()
        .map(|(machine, _, why)| format!("waiting for Machine {}: {why}", machine.name_any()))
        .or_else(of_set);
    let message = format!(
        "no progress for {}: {}",
        humantime::format_duration(deadline),
        cause.unwrap_or("no Machine can be replaced within the bounds".into())
    );
    plan.blocker =
        Some(blocker.map_or((String::new(), "NoMachine".into()), |(machine, reason, _)| {
            (machine.name_any(), reason)
        }));
    let outcome = roll_back(view, plan).unwrap_or_default();
    Err(Problem::new("ProgressDeadlineExceeded", format!("{message}{outcome}")))
}

/// Returns to the last good revision if that is asked for, and says what came of it. Neither of the two
/// templates is rolled back again, so a tool that reapplies the bad one starts no loop.
fn roll_back(view: &View, plan: &mut Plan) -> Option<String> {
    let deployment = &mut plan.deployment;
    deployment
        .annotations()
        .get(names::AUTO_ROLLBACK)
        .filter(|value| value.trim().eq_ignore_ascii_case("true"))?;
    let from = template::fingerprint(&deployment.spec.group.template.spec);
    if deployment.annotations().get(names::ROLLED_BACK).is_some_and(|pair| pair.contains(&from)) {
        return Some(". It has been rolled back once, and is not again".into());
    }
    let good = history::last_good(deployment, &view.revisions).and_then(|it| {
        Some((history::number(it), history::restore(&deployment.spec.group.template.spec, it)?))
    });
    let Some((number, spec)) = good else { return Some(". There is no good revision to return to".into()) };
    if let Err(problem) = (view.find_templates)(&spec) {
        return Some(format!(". It cannot return to revision {number}: {}", problem.message));
    }
    deployment
        .annotations_mut()
        .insert(names::ROLLED_BACK.into(), format!("{from},{}", template::fingerprint(&spec)));
    deployment.spec.group.template.spec = spec;
    plan.rolled_back = Some(format!("returning to revision {number}"));
    None
}

fn set_status(view: &View, plan: &mut Plan, pause: Option<&str>, problem: Option<&Problem>) {
    let (meta, spec) = (&view.deployment.metadata, &plan.deployment.spec);
    let machines: Vec<_> = view.sets.iter().flat_map(|(_, machines)| machines).copied().collect();
    let stalled_set =
        view.sets.iter().find_map(|(set, _)| conditions::find(&set.status.as_ref()?.conditions, "Stalled"));
    let of_set = stalled_set.map(|condition| Problem::new("MachineSetStalled", &condition.message));
    let problem = problem.or(of_set.as_ref());
    let summary = Summary {
        machines: &machines,
        wanted: spec.group.wanted(),
        deleting: meta.deletion_timestamp.is_some(),
        obstacle: problem,
    };
    let status = plan.deployment.status.get_or_insert_default();
    let mut editor = Editor::new(&mut status.group.conditions, meta.generation, view.now);
    view.claim.report_pause(meta, pause, &mut editor);
    if pause.is_some() {
        return;
    }
    summary::report_problem(&mut editor, problem);
    summary.set_conditions(&mut editor);
    if spec.paused == Some(true) {
        editor.set(
            "RolloutPaused",
            true,
            "SpecPaused",
            "spec.paused holds only the rollout: scaling and healing go on",
        );
    } else {
        editor.remove("RolloutPaused");
    }
    let outdated = summary.count("UpToDate", false);
    if plan.is_rolling_out || outdated > 0 {
        editor.set("RollingOut", true, "RollingOut", &format!("{outdated} Machines are not up to date"));
    } else {
        editor.set("RollingOut", false, "NotRollingOut", "");
    }
    match plan.bounds.map(Bounds::least_available) {
        Some(least) if summary.available() >= least => editor.set("Available", true, "Available", ""),
        Some(least) => editor.set(
            "Available",
            false,
            "NotAvailable",
            &format!("{} Machines are available, and {least} are needed", summary.available()),
        ),
        None if summary.deleting => editor.set("Available", false, "Deleting", "it is being deleted"),
        None => editor.set("Available", None, "Stalled", problem.map_or("", |problem| &problem.message)),
    }
    summary.set_counts(&mut status.group);
    let for_v1beta1 = &mut status.group.deprecated.get_or_insert(json!({}))["v1beta1"];
    for_v1beta1["updatedReplicas"] = json!(status.group.up_to_date_replicas);
    for_v1beta1["unavailableReplicas"] = json!(summary.wanted.saturating_sub(summary.available()));
    let selector =
        Selector::try_from(spec.group.selector.clone()).ok().filter(|selector| !selector.selects_all());
    (status.group.selector, status.group.observed_generation) =
        (selector.map(|it| it.to_string()), meta.generation);
    status.phase = Some(match machines.len().cmp(&summary.wanted) {
        Ordering::Less => "ScalingUp".into(),
        Ordering::Equal => "Running".into(),
        Ordering::Greater => "ScalingDown".into(),
    });
}
