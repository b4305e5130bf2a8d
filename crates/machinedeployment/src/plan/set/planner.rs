//! Plans a MachineSet.

use kube::{ResourceExt, core::Selector};
use trimtab_cluster_api::hold;

use super::{
    candidates::{deletion_order, is_latest_of_held, to_remediate},
    replicas::{members, reserved},
    view::{Plan, View},
};
use crate::{
    model::{
        Cluster, Machine, MachineSet, Map,
        conditions::{Editor, Reason},
        managed_fields,
        managed_fields::Child,
        names, owners,
    },
    plan::{
        inherit,
        problem::Problem,
        restore,
        scope::Scope,
        summary,
        summary::{Summary, needs_remediation},
        template, validation,
        validation::DEFAULT_NODE_DELETION_TIMEOUT,
        values::suffix,
        writes::Edit,
    },
};

pub fn plan(view: &View) -> Plan {
    let mut plan = Plan {
        set: view.set.clone(),
        edits: Vec::new(),
        create: Vec::new(),
        delete: Vec::new(),
        may_tidy: false,
        requeue_after: None,
    };
    let pause = view.scope.pause(&view.set.metadata, view.cluster);
    let deleting = owners::is_deleting(view.set);
    let problem = match &pause {
        Some(_) => None,
        None if deleting => {
            delete(view, &mut plan);
            None
        }
        None => plan_active(view, &mut plan).err(),
    };
    let selector = Selector::try_from(plan.set.spec.selector.clone())
        .ok()
        .filter(|selector| !selector.selects_all());
    let wanted = plan.set.spec.wanted();
    let status = plan.set.status.get_or_insert_default();
    let summary = Summary {
        machines: &view.machines,
        wanted,
        deleting,
        obstacle: problem.as_ref(),
    };
    let mut editor = Editor::new(
        &mut status.conditions,
        view.set.metadata.generation,
        view.now,
    );
    view.scope
        .report_pause(&view.set.metadata, pause.as_deref(), &mut editor);
    if pause.is_none() {
        summary::report_problem(&mut editor, problem.as_ref());
        summary.set_conditions(&mut editor);
        summary.set_counts(status);
        status.selector = selector.map(|it| it.to_string());
        status.observed_generation = view.set.metadata.generation;
    }
    plan
}

pub fn delete(view: &View, plan: &mut Plan) {
    plan.may_tidy = true;
    for annotation in [names::CREATING, names::DELETING] {
        plan.set.annotations_mut().remove(annotation);
    }
    if !owners::is_orphaning(view.set) {
        plan.delete.extend(
            view.machines
                .iter()
                .filter(|it| !owners::is_deleting(**it))
                .map(|&it| (it.clone(), "its set is being deleted")),
        );
    }
    if view.machines.is_empty() {
        owners::set_finalizer(&mut plan.set.metadata, names::SET_FINALIZER, false);
    }
}

fn plan_active(view: &View, plan: &mut Plan) -> Result<(), Problem> {
    view.scope.check_topology(&view.set.metadata)?;
    validation::check_same_cluster(&view.set.metadata, &view.set.spec.cluster_name)?;
    let mut set = view.set.clone();
    let previous = set.status.as_ref().map(|_| view.machines.len());
    validation::default_group(&mut set.metadata, &mut set.spec, names::SET_NAME, previous);
    let selector = validation::check_group(&set.spec)?;
    let cluster = view
        .cluster
        .ok_or_else(|| Problem::no_cluster(&set.spec.cluster_name))?;
    if let Some(other) = view
        .machines
        .iter()
        .find(|machine| !view.scope.covers(&machine.metadata))
    {
        return Err(Problem::new(
            Reason::NotHandedOver,
            format!(
                "its Machine {} lacks the watch-filter label or the pause mark",
                other.name_any()
            ),
        ));
    }
    restore::recognise(&mut set.metadata, names::SET_FINALIZER, view.now);
    owners::set_finalizer(&mut set.metadata, names::SET_FINALIZER, true);
    match owners::controller(&set.metadata) {
        Some(_) => managed_fields::hand_over(&view.set.metadata, &mut set.metadata, Child::Set),

        None => owners::add(&mut set.metadata, cluster, false),
    }
    plan.set = set;

    // Counts mean nothing until it is settled which Machines are the set's.
    let matches =
        |machine: &Machine| validation::selects(&selector, machine.metadata.labels.as_ref());
    for &machine in view
        .machines
        .iter()
        .filter(|it| !matches(it) && !owners::is_deleting(**it))
    {
        edit(
            plan,
            machine,
            "it no longer matches its set's selector",
            |_, it| {
                owners::remove::<MachineSet>(&mut it.metadata);
            },
        );
    }
    let is_adoptable = |it: &&&Machine| {
        matches(it) && !owners::is_deleting(**it) && view.scope.covers(&it.metadata)
    };
    for &machine in view.orphans.iter().filter(is_adoptable) {
        edit(
            plan,
            machine,
            "it has no owner, and matches the set's selector",
            |set, it| {
                owners::remove::<Cluster>(&mut it.metadata);
                owners::add(&mut it.metadata, set, true);
            },
        );
    }
    if !plan.edits.is_empty() {
        return Ok(());
    }
    for &machine in view
        .machines
        .iter()
        .filter(|machine| view.scope.pause(&machine.metadata, None).is_none())
    {
        edit(
            plan,
            machine,
            "its set's template has changed in place",
            inherit_from,
        );
    }
    await_restored_machines(view, plan)?;
    plan.may_tidy = true;
    scale(view, plan)
}

fn await_restored_machines(view: &View, plan: &mut Plan) -> Result<(), Problem> {
    let missing = (view.machines.len() < plan.set.spec.wanted()).then_some("its Machines");
    let Some(wait) = restore::wait(&mut plan.set.metadata, missing, view.now) else {
        return Ok(());
    };
    plan.requeue_after = Some(wait.ends_in);
    Err(wait.problem)
}

fn edit(
    plan: &mut Plan,
    machine: &Machine,
    reason: &'static str,
    change: impl FnOnce(&MachineSet, &mut Machine),
) {
    // The status is not the set's to change, and is most of a Machine's size.
    let old = Machine {
        metadata: machine.metadata.clone(),
        spec: machine.spec.clone(),
        status: None,
    };
    let mut new = old.clone();
    change(&plan.set, &mut new);
    if (
        new.labels(),
        new.annotations(),
        new.owner_references(),
        &new.spec,
    ) != (
        old.labels(),
        old.annotations(),
        old.owner_references(),
        &old.spec,
    ) {
        plan.edits.push(Edit::update(old, new, reason));
    }
}

fn scale(view: &View, plan: &mut Plan) -> Result<(), Problem> {
    let set = &plan.set;
    let is_old = view
        .deployment
        .is_some_and(|deployment| !template::outdated_by(set, deployment, view.now).is_empty());
    let ordered = deletion_order(set, &view.machines, is_old);
    let mut before = reserved(set);
    // A reserved name that another Machine has taken, or whose Machine was released, is of no more use.
    before.creating.retain(|name| !(view.is_name_taken)(name));
    let seed = format!("{:?} {:?}", set.metadata.uid, set.metadata.resource_version);
    let names = (0..1000).filter_map(|number| {
        validation::machine_name(
            &set.spec,
            &set.name_any(),
            &suffix(&format!("{seed} {number}"), 5),
        )
        .ok()
    });
    let mut taken: std::collections::BTreeSet<_> = before.creating.iter().cloned().collect();
    let mut names = names.filter(|name| !(view.is_name_taken)(name) && taken.insert(name.clone()));
    let creation = view.check_creation();
    let may_create = set.may_create() && creation.is_ok();
    if !may_create {
        before.creating.clear();
    }
    let mut next = before.next(set.spec.wanted(), &members(&ordered), || {
        if may_create { names.next() } else { None }
    });
    let unhealthy = to_remediate(view.deployment, &ordered, &next.deleting);
    let heals = !is_old || view.deployment.is_some_and(|it| is_latest_of_held(set, it));
    if heals && creation.is_ok() {
        next.deleting
            .extend(unhealthy.iter().map(|machine| machine.name_any()));
    }
    let kept: Vec<_> = ordered
        .iter()
        .filter(|machine| !hold::admits_deletion(set, machine))
        .map(|machine| machine.name_any())
        .collect();
    next.deleting.retain(|name| !kept.contains(name));
    let is_held_up = view.machines.len() < set.spec.wanted() || !unhealthy.is_empty();

    plan.create = next
        .creating
        .iter()
        .map(|name| new_machine(set, name, view.scope))
        .collect();
    let to_delete = ordered
        .iter()
        .filter(|machine| next.deleting.contains(&machine.name_any()));
    plan.delete = to_delete
        .map(|&it| {
            (
                it.clone(),
                if needs_remediation(it) {
                    "it has failed its health check"
                } else {
                    "its set has too many"
                },
            )
        })
        .collect();
    inherit::keep_record(
        plan.set.annotations_mut(),
        names::CREATING,
        next.creating.join(","),
    );
    inherit::keep_record(
        plan.set.annotations_mut(),
        names::DELETING,
        next.deleting.join(","),
    );
    if is_held_up { creation } else { Ok(()) }
}

fn inherit_from(set: &MachineSet, machine: &mut Machine) {
    let template = &set.spec.template;
    let mut labels = Map::from([(
        names::SET_NAME.to_owned(),
        validation::as_label(&set.name_any()),
    )]);
    labels.extend(
        set.labels()
            .get_key_value(names::DEPLOYMENT_NAME)
            .map(|(key, value)| (key.clone(), value.clone())),
    );
    labels.extend(template.metadata.labels.clone());
    let mut annotations = template.metadata.annotations.clone();
    annotations.retain(|key, _| inherit::passes_down(key));
    inherit::apply(&mut machine.metadata, &labels, &annotations);
    template::update_in_place(&mut machine.spec, &template.spec);
    machine
        .spec
        .deletion
        .node_deletion
        .get_or_insert(DEFAULT_NODE_DELETION_TIMEOUT);
}

fn new_machine(set: &MachineSet, name: &str, scope: &Scope) -> Machine {
    let mut machine = Machine::new(name, set.spec.template.spec.clone());
    machine
        .metadata
        .namespace
        .clone_from(&set.metadata.namespace);
    machine.spec.infrastructure_ref = machine.spec.infrastructure_ref.cloned_as(name);
    machine.spec.bootstrap.config_ref = machine
        .spec
        .bootstrap
        .config_ref
        .map(|template| template.cloned_as(name));
    inherit_from(set, &mut machine);
    owners::add(&mut machine.metadata, set, true);
    owners::set_finalizer(&mut machine.metadata, names::MACHINE_FINALIZER, true);
    scope.mark(&mut machine.metadata);
    machine
}
