//! A MachineSet: which Machines are its own, what they inherit, and which come and go.

use std::cmp::Reverse;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{ResourceExt, core::Selector};
use serde_json::{Value, json};
use trimtab_common::conditions::Editor;

use super::{
    Problem, inherit,
    replicas::{Member, Reserved},
    standing::Claim,
    suffix,
    summary::{self, Summary, needs_remediation},
    template, validation,
};
use crate::model::{
    Cluster, Machine, MachineDeployment, MachineSet, Map, Reference, json::pruned, names, owners,
};

pub struct View<'a> {
    pub set: &'a MachineSet,
    pub deployment: Option<&'a MachineDeployment>,
    pub cluster: Option<&'a Cluster>,
    /// Its own Machines, and those of the namespace that have no controller.
    pub machines: Vec<&'a Machine>,
    pub orphans: Vec<&'a Machine>,
    /// A missing template or a failed preflight check.
    pub obstacle: Option<Problem>,
    pub is_name_taken: &'a dyn Fn(&str) -> bool,
    pub claim: &'a Claim,
    pub now: Timestamp,
}

pub struct Plan {
    /// The set as it should be, its reservations included. Nothing else happens unless this is written.
    pub set: MachineSet,
    /// Machines as they are and as they should be, and why.
    pub edits: Vec<(Machine, Machine, &'static str)>,
    pub create: Vec<Machine>,
    pub delete: Vec<(Machine, &'static str)>,
    /// Whether clones that no Machine and no reservation names may be cleared away.
    pub may_tidy: bool,
}

impl Plan {
    /// Adds to the status that the API server has refused one of the plan's writes.
    pub fn report_refusal(&mut self, stored: &MachineSet, message: String, now: Timestamp) {
        // The plan has removed `Stalled`. Where the stored set has it, setting it again is no transition.
        let before = stored
            .status
            .iter()
            .flat_map(|status| &status.conditions)
            .filter(|it| it.type_ == "Stalled");
        let conditions = &mut self.set.status.get_or_insert_default().conditions;
        conditions.retain(|condition| condition.type_ != "Stalled");
        conditions.extend(before.cloned());
        let mut editor = Editor::new(conditions, stored.metadata.generation, now);
        summary::report_problem(&mut editor, Some(&Problem::new("WriteRefused", message)));
    }
}

/// Machines in the order in which they go. A set that is being replaced gives up unavailable ones before
/// available ones, which the rollout's arithmetic counts on.
pub fn deletion_order<'a>(
    set: &MachineSet,
    machines: &[&'a Machine],
    is_old: bool,
) -> Vec<&'a Machine> {
    let mut ordered = machines.to_vec();
    ordered.sort_by_cached_key(|&machine| {
        let is_healthy = machine.node_name().is_some()
            && ["NodeHealthy", "HealthCheckSucceeded"]
                .iter()
                .all(|it| machine.holds(it) != Some(false));
        let age = match set.spec.deletion.order.as_deref() {
            Some("Oldest") => owners::created(machine),
            Some("Newest") => -owners::created(machine),
            _ => 0,
        };
        (
            !owners::is_deleting(machine),
            !is_marked(machine),
            is_old && machine.is_available(),
            is_healthy,
            age,
            &machine.metadata.name,
        )
    });
    ordered
}

pub fn is_marked(machine: &Machine) -> bool {
    machine.annotations().contains_key(names::DELETE_MACHINE)
}

pub fn members(ordered: &[&Machine]) -> Vec<Member<String>> {
    ordered
        .iter()
        .map(|&machine| Member {
            name: machine.name_any(),
            deleting: owners::is_deleting(machine),
        })
        .collect()
}

pub fn reserved(set: &MachineSet) -> Reserved<String> {
    Reserved {
        creating: set.names(names::CREATING),
        deleting: set.names(names::DELETING),
    }
}

pub fn plan(view: &View) -> Plan {
    let mut plan = Plan {
        set: view.set.clone(),
        edits: Vec::new(),
        create: Vec::new(),
        delete: Vec::new(),
        may_tidy: false,
    };
    let (pause, deleting) = (
        view.claim.pause(&view.set.metadata, view.cluster),
        owners::is_deleting(view.set),
    );
    let problem = match &pause {
        Some(_) => None,
        None if deleting => {
            delete(view, &mut plan);
            None
        }
        None => keep(view, &mut plan).err(),
    };
    let selector = Selector::try_from(plan.set.spec.selector.clone())
        .ok()
        .filter(|selector| !selector.selects_all());
    let (wanted, status) = (
        plan.set.spec.wanted(),
        plan.set.status.get_or_insert_default(),
    );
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
    view.claim
        .report_pause(&view.set.metadata, pause.as_deref(), &mut editor);
    if pause.is_none() {
        summary::report_problem(&mut editor, problem.as_ref());
        summary.set_conditions(&mut editor);
        summary.set_counts(status);
        (status.selector, status.observed_generation) = (
            selector.map(|it| it.to_string()),
            view.set.metadata.generation,
        );
    }
    plan
}

fn delete(view: &View, plan: &mut Plan) {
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

fn keep(view: &View, plan: &mut Plan) -> Result<(), Problem> {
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
        .find(|machine| !view.claim.covers(&machine.metadata))
    {
        return Err(Problem::new(
            "NotHandedOver",
            format!(
                "its Machine {} lacks the watch-filter label or the pause mark",
                other.name_any()
            ),
        ));
    }
    owners::set_finalizer(&mut set.metadata, names::SET_FINALIZER, true);
    if owners::controller(&set.metadata).is_none() {
        owners::add(&mut set.metadata, cluster, false);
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
        matches(it) && !owners::is_deleting(**it) && view.claim.covers(&it.metadata)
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
        .filter(|machine| view.claim.pause(&machine.metadata, None).is_none())
    {
        edit(
            plan,
            machine,
            "its set's template has changed in place",
            inherit_from,
        );
    }
    plan.may_tidy = true;
    scale(view, plan)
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
        plan.edits.push((old, new, reason));
    }
}

fn scale(view: &View, plan: &mut Plan) -> Result<(), Problem> {
    let set = &plan.set;
    let is_old = view
        .deployment
        .is_some_and(|deployment| !template::outdated_by(set, deployment, view.now).is_empty());
    let ordered = deletion_order(set, &view.machines, is_old);
    let mut before = reserved(set);
    // A reserved name that a stranger has taken, or whose Machine was released, is of no more use.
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
    let may_create = set.may_create() && view.obstacle.is_none();
    if !may_create {
        before.creating.clear();
    }
    let mut next = before.next(set.spec.wanted(), &members(&ordered), || {
        names.next().filter(|_| may_create)
    });
    let sick = to_remediate(view, &ordered, &next.deleting);
    if !is_old && view.obstacle.is_none() {
        next.deleting
            .extend(sick.iter().map(|machine| machine.name_any()));
    }
    let is_held_up = view.machines.len() < set.spec.wanted() || !sick.is_empty();

    plan.create = next
        .creating
        .iter()
        .map(|name| new_machine(set, name, view.claim))
        .collect();
    let doomed = ordered
        .iter()
        .filter(|machine| next.deleting.contains(&machine.name_any()));
    plan.delete = doomed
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
    view.obstacle
        .clone()
        .filter(|_| is_held_up)
        .map_or(Ok(()), Err)
}

/// Those marked for it first, then the newest, as many as `maxInFlight` leaves room for.
fn to_remediate<'a>(view: &View, machines: &[&'a Machine], doomed: &[String]) -> Vec<&'a Machine> {
    let is_leaving =
        |machine: &Machine| owners::is_deleting(machine) || doomed.contains(&machine.name_any());
    let (in_flight, mut waiting): (Vec<_>, Vec<_>) = machines
        .iter()
        .copied()
        .filter(|it| needs_remediation(it))
        .partition(|it| is_leaving(it));
    let limit = view.deployment.and_then(|it| {
        validation::amount(
            "",
            it.spec.remediation.max_in_flight.as_ref()?,
            it.spec.group.wanted(),
            true,
        )
        .ok()
    });
    waiting.sort_by_key(|&machine| {
        (
            !machine.annotations().contains_key(names::REMEDIATE_MACHINE),
            Reverse(owners::created(machine)),
        )
    });
    waiting.truncate(limit.map_or(usize::MAX, |limit| limit.saturating_sub(in_flight.len())));
    waiting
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
    machine.spec.deletion.node_deletion.get_or_insert(10);
}

fn new_machine(set: &MachineSet, name: &str, claim: &Claim) -> Machine {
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
    claim.mark(&mut machine.metadata);
    machine
}

/// The clone of `template` for `machine`. The set owns it until the Machine does.
pub fn clone_of(
    template: &Value,
    reference: &Reference,
    api_version: &str,
    machine: &Machine,
    set: &MachineSet,
) -> Value {
    let mut clone = Some(template["spec"]["template"].clone())
        .filter(Value::is_object)
        .unwrap_or(json!({}));
    let own: ObjectMeta = serde_json::from_value(clone["metadata"].take()).unwrap_or_default();
    let mut meta = ObjectMeta {
        name: machine.metadata.name.clone(),
        labels: own.labels,
        annotations: own.annotations,
        ..ObjectMeta::default()
    };
    let (labels, annotations) = inherit::inherited(&machine.metadata);
    inherit::apply(&mut meta, &labels, &annotations);
    let origin = [
        (names::CLONED_FROM_NAME, reference.name.clone()),
        (
            names::CLONED_FROM_KIND,
            format!("{}.{}", reference.kind, reference.api_group),
        ),
    ];
    meta.annotations
        .get_or_insert_default()
        .extend(origin.map(|(key, value)| (key.to_owned(), value)));
    owners::add(&mut meta, set, false);
    (clone["apiVersion"], clone["kind"], clone["metadata"]) = (
        api_version.into(),
        reference.cloned_as("").kind.into(),
        pruned(&meta),
    );
    clone
}
