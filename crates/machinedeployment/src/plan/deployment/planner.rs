//! Plans a MachineDeployment.

use kube::ResourceExt;
use trimtab_cluster_api::{
    history::{self, History},
    hold,
    template::Replacing,
};

use super::{
    rollout,
    rollout::Mode,
    sets::{Role, for_rollout, new_set, next_revision, settle_ownership, updated},
    stall::watch_progress,
    status::set_status,
    view::{Plan, SetWithMachines, View},
};
use crate::{
    model::{MachineSet, conditions::Reason, names, owners},
    plan::{
        bounds::Bounds, problem::Problem, restore, template, validation, values::int32,
        writes::Edit,
    },
};

pub fn plan(view: &View) -> Plan {
    let deployment = view.deployment;
    let mut plan = Plan {
        deployment: deployment.clone(),
        ..Plan::default()
    };
    let pause = view.scope.pause(&deployment.metadata, view.cluster);
    let mut problem = None;
    if pause.is_none() && owners::is_deleting(deployment) {
        let to_delete = view
            .sets
            .iter()
            .filter(|(set, _)| !owners::is_deleting(*set) && !owners::is_orphaning(deployment));
        plan.delete
            .extend(to_delete.map(|(set, _)| ((*set).clone(), "its deployment is being deleted")));
        if view.sets.is_empty() {
            owners::set_finalizer(
                &mut plan.deployment.metadata,
                names::DEPLOYMENT_FINALIZER,
                false,
            );
        }
    } else if pause.is_none() {
        problem = plan_active(view, &mut plan).err();
    }
    set_status(view, &mut plan, pause.as_deref(), problem.as_ref());
    plan
}

fn plan_active(view: &View, plan: &mut Plan) -> Result<(), Problem> {
    view.scope.check_topology(&view.deployment.metadata)?;
    validation::check_same_cluster(
        &view.deployment.metadata,
        &view.deployment.spec.group.cluster_name,
    )?;
    let mut deployment = view.deployment.clone();
    let previous = view
        .sets
        .iter()
        .find_map(|(set, _)| set.number(names::DESIRED_REPLICAS));
    validation::default_group(
        &mut deployment.metadata,
        &mut deployment.spec.group,
        names::DEPLOYMENT_NAME,
        previous,
    );
    let (selector, bounds) =
        validation::check_deployment(&deployment.name_any(), &deployment.spec)?;
    let cluster = view
        .cluster
        .ok_or_else(|| Problem::no_cluster(&deployment.spec.group.cluster_name))?;
    if let Some((other, _)) = view
        .sets
        .iter()
        .find(|(set, _)| !view.scope.covers(&set.metadata))
    {
        return Err(Problem::new(
            Reason::NotHandedOver,
            format!(
                "its set {} lacks the watch-filter label or the pause mark",
                other.name_any()
            ),
        ));
    }
    restore::recognise(
        &mut deployment.metadata,
        names::DEPLOYMENT_FINALIZER,
        view.now,
    );
    owners::set_finalizer(&mut deployment.metadata, names::DEPLOYMENT_FINALIZER, true);
    owners::add(&mut deployment.metadata, cluster, false);
    plan.deployment = deployment.clone();
    plan.bounds = Some(bounds);
    plan.requeue_after = deployment
        .spec
        .rollout
        .after
        .as_ref()
        .and_then(|after| after.0.duration_since(view.now).try_into().ok());

    plan.sets = settle_ownership(view, &deployment, &selector);
    if !plan.sets.is_empty() {
        return Ok(());
    }
    let missing = missing_from_restore(view, bounds);
    if let Some(wait) = restore::wait(&mut plan.deployment.metadata, missing, view.now) {
        plan.requeue_after = Some(wait.ends_in);
        return Err(wait.problem);
    }
    let current = template::current(view.sets.iter().map(|(set, _)| *set), &deployment, view.now);
    plan.is_rolling_out = view
        .sets
        .iter()
        .enumerate()
        .any(|(position, (_, machines))| Some(position) != current && !machines.is_empty());
    let is_held = deployment.spec.paused == Some(true);
    let templates = (view.find_templates)(&deployment.spec.group.template.spec);
    if is_first_step_refused(view, current) {
        plan.is_refused = true;
        return templates.and(roll(view, plan, Mode::Held, bounds, None));
    }
    if current.is_none() && !is_held && templates.is_ok() {
        // It starts empty, so that a create whose answer is lost adds no Machine that the next plan misses.
        plan.sets.push(Edit::create(
            new_set(view, &deployment, bounds),
            "no set matches the template",
        ));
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

/// What a deployment would still lack if it had just been restored.
fn missing_from_restore(view: &View, bounds: Bounds) -> Option<&'static str> {
    let sets = || view.sets.iter().map(|(set, _)| *set);
    let revision = view.deployment.annotation(names::REVISION);
    let has_latest =
        sets().any(|set| set.annotations().get(names::REVISION).map(|it| &**it) == revision);
    if (revision.is_some() && !has_latest)
        || sets().map(|it| it.spec.wanted()).sum::<usize>() < bounds.replicas
    {
        return Some("its sets");
    }
    if sets().any(|set| restore::is_marked(&set.metadata)) {
        return Some("its sets' Machines");
    }
    // A rollout gives up unavailable Machines first, and a restored one is unavailable until its status is back.
    let is_in_rollout = sets().filter(|it| it.spec.wanted() > 0).count() > 1;
    let mut machines = view.sets.iter().flat_map(|(_, machines)| machines);
    (is_in_rollout && machines.any(|it| !it.is_available()))
        .then_some("its Machines to be available")
}

/// Whether the safeguards forbid the new set, or the return to an old one.
fn is_first_step_refused(view: &View, current: Option<usize>) -> bool {
    let Some(current) = current else {
        let template = Replacing::of(&view.deployment.spec.group.template.spec);
        return !hold::admits_new_set(view.sets.iter().map(|(set, _)| *set), &template);
    };
    !is_latest(view, current) && !hold::admits_return(view.sets[current].0)
}

fn is_latest(view: &View, position: usize) -> bool {
    let revision = |set: &MachineSet| set.number(names::REVISION);
    let own = revision(view.sets[position].0);
    view.sets.iter().enumerate().all(|(other, (set, _))| {
        other == position || owners::is_deleting(*set) || revision(set) < own
    })
}

/// The current set's revision. That of a guarded one rises only for a return, since admission refuses any other rise.
fn revision_of(view: &View, current: usize) -> usize {
    let set = view.sets[current].0;
    match set.number(names::REVISION) {
        Some(own) if hold::is_guarded(set) && is_latest(view, current) => own,
        own => next_revision(view, Some(current)).max(own.unwrap_or(0)),
    }
}

/// Numbers, records and resizes the sets, and deletes those that are spent.
pub(super) fn roll(
    view: &View,
    plan: &mut Plan,
    mode: Mode,
    bounds: Bounds,
    current: Option<usize>,
) -> Result<(), Problem> {
    let deployment = plan.deployment.clone();
    let is_held = plan.deployment.spec.paused == Some(true) || plan.is_refused;
    let role = |size: &rollout::Set| match (size.is_current, is_held) {
        (true, _) => Role::Current,
        (false, true) => Role::Held,
        (false, false) => Role::Replaced,
    };
    let sizes: Vec<_> = view
        .sets
        .iter()
        .enumerate()
        .map(|(position, family)| for_rollout(family, Some(position) == current))
        .collect();
    let mut sets: Vec<_> = view
        .sets
        .iter()
        .zip(&sizes)
        .map(|((set, _), size)| updated(set, &deployment, bounds, role(size)))
        .collect();
    let mut stall = Ok(());
    if let Some(current) = current {
        let number = revision_of(view, current);
        for annotations in [
            sets[current].annotations_mut(),
            plan.deployment.annotations_mut(),
        ] {
            annotations.insert(names::REVISION.into(), number.to_string());
        }
        let is_complete = sizes[current].available_at(bounds.replicas) == bounds.replicas
            && sizes.iter().map(|it| it.existing).sum::<usize>() == bounds.replicas;
        // The safeguards keep the history of a deployment that they guard, and watch its progress.
        if !view.deployment.is_guarded() {
            let history = History::of(view.deployment, &view.revisions);
            let record = history.record(number, is_complete && bounds.replicas > 0);
            let is_under_way = !is_complete
                && !is_held
                && (plan.is_rolling_out || !history::is_completed(record.wanted()));
            plan.record = Some(record);
            plan.expired = history.expired();
            stall = watch_progress(
                view,
                plan,
                &sizes,
                current,
                &mut sets[current],
                is_under_way,
            );
        }
        if is_complete && !is_held {
            let is_spent = |(position, (set, _)): &(usize, &SetWithMachines)| {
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
    // Among several sets that are all held, only the safeguards know which may grow.
    let resizes = if plan.is_refused && sets.len() > 1 {
        Vec::new()
    } else {
        rollout::plan(mode, bounds, &sizes)
    };
    save_sets(view, plan, sets, &sizes, &resizes);
    stall
}

fn save_sets(
    view: &View,
    plan: &mut Plan,
    mut sets: Vec<MachineSet>,
    sizes: &[rollout::Set],
    resizes: &[rollout::Resize],
) {
    let unchanged = (0..sets.len()).filter(|set| resizes.iter().all(|resize| resize.set != *set));
    let steps = resizes.iter().map(|it| {
        (
            it.set,
            it.wanted,
            format!(
                "{} to {} replicas: {}",
                sizes[it.set].wanted, it.wanted, it.reason
            ),
        )
    });
    for (position, wanted, reason) in steps
        .chain(unchanged.map(|set| (set, sizes[set].wanted, "its deployment has changed".into())))
    {
        let old = view.sets[position].0;
        sets[position].spec.replicas = Some(int32(wanted));
        if !owners::is_deleting(old)
            && plan
                .delete
                .iter()
                .all(|(to_delete, _)| to_delete.metadata.uid != old.metadata.uid)
        {
            plan.sets.push(Edit::update(
                old.clone(),
                std::mem::take(&mut sets[position]),
                reason,
            ));
        }
    }
}
