//! A Cluster as a subject of the core.

use trimtab_cluster_api::{
    conditions::{ConditionType, Reason},
    names,
    problem::Problem,
    progress::{self, Blocker},
    values::int32,
};
use trimtab_common::Text;

use super::{
    change,
    control_plane::{self, State},
    view::{View, has_rollout, numbers, record_of},
};
use crate::{
    model::{Machine, record::Approved},
    plan::{
        deployment::{self, skew},
        subject::{self, Kind, Overview, Progress, Shortfall, Subject, Work},
        turn,
    },
};

/// None if it is not guarded: no policy has ever selected it, somebody has released it, or it is being deleted.
pub fn observe(view: &View) -> Option<Subject> {
    let cluster = view.cluster;
    let is_released = cluster.annotation(names::RELEASED).is_some();
    if cluster.meta.is_deleting
        || is_released
        || view.stored().is_none() && view.policies.is_empty()
    {
        return None;
    }
    let followed = change::follow(view);
    let change = followed.change.id;
    let mut record = view
        .stored()
        .map(|it| it.record.clone())
        .unwrap_or_default();
    record.turn = record.turn.map(|it| turn::follow_edit(it, &change));
    if let Some(turn) = record.turn.as_mut().filter(|_| followed.has_gone_back) {
        turn::give_up(turn);
    }
    let version = followed.change.version.as_deref();
    Some(Subject {
        key: Kind::Cluster.key(&cluster.meta.key),
        parent: None,
        policies: view.policies.iter().map(|it| it.name().into()).collect(),
        change,
        origin: String::new(),
        work: if followed.has_work {
            Work::Rollout
        } else {
            Work::Nothing
        },
        progress: record
            .turn
            .as_ref()
            .map(|_| measure(view, version, followed.has_work)),
        is_recorded: view.stored().is_some() && view.parts().all(deployment::View::is_recorded),
        approval: cluster
            .annotation(names::APPROVED)
            .and_then(Approved::parse),
        is_rolled_back: is_rolled_back(view),
        order: subject::order(&cluster.annotations),
        deadline: progress::deadline(&cluster.annotations).ok().flatten(),
        pause: pause(view),
        obstacle: view.target().and_then(|it| judge_target(view, &it).err()),
        checked: None,
        unknown_work: unknown_work(view),
        stops_if_stalled: None,
        held_since: view.status().held_since(),
        shortfall: if followed.has_work {
            shortfall(view)
        } else {
            Shortfall::default()
        },
        overview: overview(view),
        record,
    })
}

/// A change of its class would not show in it.
fn unknown_work(view: &View) -> Option<&'static str> {
    let reconciled = view.cluster.condition(ConditionType::TopologyReconciled);
    let has_failed = reconciled.is_some_and(|it| Reason::ReconcileFailed == *it.reason);
    if view.next_version().is_some() {
        Some("it has a version to get")
    } else if view.is_paused() && view.cluster.topology.is_some() {
        Some("it is paused, and may have a change to come")
    } else {
        has_failed.then_some("its topology cannot be reconciled, and may have a change to come")
    }
}

/// Whether nothing but automatic rollbacks is left to roll.
fn is_rolled_back(view: &View) -> bool {
    let mut rolling = view.parts().filter(|it| has_rollout(it)).peekable();
    rolling.peek().is_some()
        && rolling.all(|it| it.is_rolled_back(&record_of(it)))
        && view.target().is_none()
        && control_plane::state(view) != State::Outdated
}

fn judge_target(view: &View, target: &str) -> Result<(), Problem> {
    let release = target[1..].split(['-', '+']).next().unwrap_or_default();
    let numbers: Vec<_> = release.split('.').map(str::parse::<u32>).collect();
    let why = match view.target_refusal {
        _ if view.cluster.topology.is_none() => {
            "the Cluster has no topology, so edit its control plane and its deployments instead"
        }
        _ if numbers.len() != 3 || numbers.iter().any(Result::is_err) => {
            "give a whole version, such as v1.35.0"
        }
        Some(refusal) => refusal,
        None => return Ok(()),
    };
    let message = format!("{} is {target:?}: {why}", names::TARGET_VERSION);
    Err(Problem::new(Reason::InvalidTarget, message))
}

fn pause(view: &View) -> Option<Problem> {
    let (reason, message) = match &view.control_plane {
        _ if view.is_paused() => (Reason::ClusterPaused, "it is paused".into()),
        Err(why) => (
            Reason::Unreadable,
            format!("its control plane cannot be read: {why}"),
        ),
        _ if view.parts().any(|it| !it.is_readable) => (
            Reason::Unreadable,
            "a deployment, a set or a Machine of it cannot be read: the log says which".into(),
        ),
        _ => return None,
    };
    Some(Problem::new(reason, message))
}

/// Each Machine, and whether it is as the Cluster's change wants it.
pub(super) fn machines<'v, 'a>(
    view: &'v View<'a>,
    version: Option<&'v str>,
) -> impl Iterator<Item = (&'a Machine, bool)> + 'v {
    let of_control_plane = view.control_plane_machines.iter().map(move |&machine| {
        let is_new = machine.control_plane.as_ref().is_some_and(|it| {
            it.is_up_to_date != Some(false)
                && version.is_none_or(|wanted| it.version.as_deref() == Some(wanted))
        });
        (machine, is_new)
    });
    let workers = view.parts().flat_map(|part| {
        let current = part
            .current()
            .filter(|_| skew::awaited_version(part).is_none());
        part.sets.iter().flat_map(move |family| {
            let is_new = current.is_some_and(|it| it.is(family));
            family
                .machines
                .iter()
                .map(move |&machine| (machine, is_new))
        })
    });
    of_control_plane.chain(workers)
}

fn measure(view: &View, version: Option<&str>, has_work: bool) -> Progress {
    let members = &view.control_plane_machines;
    let replicas = view.control_plane().and_then(|it| it.replicas);
    let replicas = replicas
        .filter(|_| !members.is_empty())
        .unwrap_or(members.len());
    let is_finished = !has_work
        && view.control_plane().is_none_or(|it| it.is_observed)
        && members.len() == replicas
        && members.iter().all(|it| it.is_available())
        && view.parts().all(deployment::View::is_finished);
    let all = || machines(view, version);
    if is_finished {
        return Progress::Finished {
            available_since: all().filter_map(|(it, _)| it.available_since).max(),
        };
    }
    let available = all()
        .filter(|(it, is_new)| *is_new && it.is_available())
        .count();
    let left = all().filter(|(_, is_new)| !is_new).count();
    let is_on_delete = |it: &deployment::View| {
        it.deployment.is_on_delete && it.current().is_some() && has_rollout(it)
    };
    Progress::UnderWay {
        size: replicas
            + view
                .parts()
                .map(|it| it.deployment.bounds.replicas)
                .sum::<usize>(),
        score: i64::from(int32(available)) - i64::from(int32(left)),
        available,
        waits_for_a_person: view.parts().any(is_on_delete) && blocker(view).is_none(),
    }
}

/// The Machine that its turn waits for.
pub(super) fn blocker(view: &View) -> Option<Blocker> {
    let members = view
        .control_plane_machines
        .iter()
        .filter(|it| !it.is_available());
    let first = members.min_by_key(|it| (it.created, &it.meta.key));
    let of_control_plane = first.and_then(|it| it.blocker.as_deref().cloned());
    of_control_plane.or_else(|| view.parts().find_map(deployment::View::blocker))
}

fn shortfall(view: &View) -> Shortfall {
    let members = view.control_plane_machines.iter();
    let sick = members.filter(|it| it.sickness.is_some() && !it.meta.is_deleting);
    let mut sum = Shortfall {
        unhealed: sick.count(),
        missing: 0,
    };
    for part in view.parts().map(deployment::shortfall) {
        sum.unhealed += part.unhealed;
        sum.missing += part.missing;
    }
    sum
}

pub(super) fn overview(view: &View) -> Overview {
    let cluster = view.cluster;
    let asked = view.control_plane().and_then(|it| it.version.as_deref());
    let of_members = view.control_plane_machines.iter();
    let of_members = of_members.filter_map(|it| it.control_plane.as_ref()?.version.as_deref());
    let running = of_members.chain(view.parts().filter_map(deployment::View::version));
    let version = running
        .min_by_key(|it| numbers(it))
        .or(cluster.version())
        .or(asked);
    let of_parts = view
        .parts()
        .filter_map(|it| it.deployment.template.version.as_deref());
    let highest = of_parts.chain(asked).max_by_key(|it| numbers(it));
    let target = view
        .target()
        .or(cluster.version().or(highest).map(String::from));

    let templates = view
        .parts()
        .flat_map(|it| it.deployment.template.references());
    let references = templates.chain(&cluster.control_plane);
    let mut groups: Vec<Text> = references.map(|it| it.api_group.as_str().into()).collect();
    groups.extend(cluster.infrastructure_group.clone());
    groups.sort();
    groups.dedup();

    let key = &cluster.meta.key;
    let pools = view
        .pools
        .iter()
        .map(|it| format!("MachinePool {}", key.sibling(it)));
    let is_hosted = view
        .control_plane()
        .is_some_and(|it| it.machine_template.is_none())
        && view.control_plane_machines.is_empty();
    let is_out_of_reach = is_hosted || control_plane::state(view) == State::NotHoldable;
    let control_plane = is_out_of_reach.then_some(format!("the control plane of {key}"));
    Overview {
        cluster_name: key.name.clone(),
        version: version.map(Text::from),
        target: target.filter(|it| Some(&**it) != version).map(Text::from),
        deployments: view.deployments.len(),
        groups,
        uncovered: pools.chain(control_plane).collect(),
        is_left_behind: view.parts().any(skew::is_left_behind),
    }
}
