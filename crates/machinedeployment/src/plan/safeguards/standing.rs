//! One deployment, judged by itself.

use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use trimtab_common::Key;

use super::{
    change::{self, Division, Work},
    policy::Binding,
    turn,
    view::{View, earliest},
    windows::{self, WindowState},
};
use crate::{
    model::{
        Machine, conditions,
        conditions::{ConditionType, Reason},
        gate::{PausedBy, Phase, Turn},
        names,
    },
    plan::{deployment::stall, problem::Problem, scope},
};

pub struct Standing<'a> {
    pub(super) key: Key,
    pub(super) order: i64,
    pub(super) policies: Vec<Binding<'a>>,
    /// Its annotation names just these policies, and its pause is as they left it.
    pub(super) is_taken_over: bool,
    pub(super) has_first_machines: bool,
    /// Nothing may be done to it or its sets.
    pub(super) freeze: Option<Problem>,
    pub(super) work: Work,
    /// Empty where there is neither work nor a turn.
    pub(super) change: String,
    pub(super) turn: Option<Turn>,
    pub(super) is_stalled: bool,
    /// What holds its work, whatever the other deployments do.
    pub(super) hold: Option<Problem>,
    pub(super) held_since: Option<Timestamp>,
    /// Unhealthy Machines of old sets, which nobody replaces once there is a new set.
    pub(super) unhealed: usize,
    pub(super) soak_ends: Option<Timestamp>,
    pub(super) changes_at: Option<Timestamp>,
}

impl<'a> Standing<'a> {
    pub fn of(view: &View<'a>) -> Self {
        let deployment = view.deployment;
        let sets = Division::of(view);
        let freeze = freeze(view);
        let has_first_machines = sets.has_first_machines(freeze.is_some());
        let turn = deployment
            .turn()
            .map(|it| turn::follow_edit(it, change::id(deployment, view.now)));
        let work = sets.work(
            has_first_machines,
            turn.as_ref().is_some_and(|it| it.gave_up.is_some()),
        );
        let held = deployment.condition(ConditionType::RolloutHeld);
        let mut standing = Self {
            key: Key::of(deployment),
            order: order(view).unwrap_or_default(),
            policies: view.policies.clone(),
            is_taken_over: deployment
                .policies()
                .eq(view.policies.iter().map(|it| it.name))
                && !change::is_unchecked(deployment, view.now),
            has_first_machines,
            freeze,
            work,
            change: String::new(),
            turn: None,
            is_stalled: false,
            hold: None,
            held_since: held
                .filter(|it| it.status == "True")
                .map(|it| it.last_transition_time.0),
            unhealed: 0,
            soak_ends: None,
            changes_at: deployment
                .spec
                .rollout
                .after
                .as_ref()
                .map(|it| it.0)
                .filter(|it| *it > view.now),
        };
        if let Some(turn) = turn {
            standing.go_on_with(turn, view, &sets);
        }
        if standing.work != Work::Nothing || standing.turn.is_some() {
            standing.change = change::id(deployment, view.now);
        }
        if sets.current.is_some() {
            let is_unhealthy = |it: &&Machine| {
                it.holds(ConditionType::HealthCheckSucceeded) == Some(false)
                    && it.metadata.deletion_timestamp.is_none()
            };
            standing.unhealed = sets.old_machines().filter(is_unhealthy).count();
        }
        standing.hold = standing.pass_own_gates(view).err();
        standing
    }

    fn go_on_with(&mut self, turn: Turn, view: &View, sets: &Division) {
        let (phase, changes_at) = match turn.phase {
            // Nobody is rolling it, so its deadline does not run.
            Phase::Rolling { .. } if self.freeze.is_some() => {
                (Some(Phase::Rolling { progress: None }), None)
            }
            _ if self.freeze.is_some() => (Some(turn.phase.clone()), None),
            _ => turn::advance(view, sets, self.work, &turn),
        };
        self.changes_at = earliest(self.changes_at, changes_at);
        match phase {
            Some(Phase::Rolling { .. } | Phase::Stalled { .. }) => {
                // The last new Machine may yet fail, and only an unpaused deployment is seen to stall.
                if self.work == Work::Nothing {
                    self.work = Work::Rollout;
                }
                let conditions = view.deployment.conditions();
                self.is_stalled = matches!(phase, Some(Phase::Stalled { .. }))
                    || view.is_run_here
                        && conditions::holds(conditions, ConditionType::Stalled) == Some(true);
            }
            Some(Phase::Soaking { .. }) => self.soak_ends = changes_at,
            Some(Phase::Withdrawn) | None => {}
        }
        self.turn = phase.map(|phase| Turn { phase, ..turn });
    }

    /// Whether it holds all those after it.
    pub(super) fn has_failed(&self) -> bool {
        self.is_stalled || self.has_gone_back()
    }

    pub(super) fn has_gone_back(&self) -> bool {
        self.turn.as_ref().is_some_and(|it| it.gave_up.is_some())
    }

    pub(super) fn phase(&self) -> Option<&Phase> {
        self.turn.as_ref().map(|it| &it.phase)
    }

    /// Whether the present change is an automatic rollback, which needs no approval.
    pub(super) fn is_rolled_back(&self, view: &View) -> bool {
        let pair = |turn: &Turn| Some(format!("{},{}", turn.gave_up.as_ref()?, turn.from));
        self.turn
            .as_ref()
            .and_then(pair)
            .is_some_and(|pair| view.deployment.annotation(names::ROLLED_BACK) == Some(&pair))
    }

    fn pass_own_gates(&mut self, view: &View) -> Result<(), Problem> {
        if self.work == Work::Nothing {
            return Ok(());
        }
        let deployment = view.deployment;
        let key = &self.key;
        if deployment.paused_by() == PausedBy::SomebodyElse {
            let message = format!(
                "somebody else has set spec.paused: `rollout resume {key}` leaves it to the policy"
            );
            return Err(Problem::new(Reason::PausedBySomebodyElse, message));
        }
        if let Some(freeze) = &self.freeze {
            return Err(freeze.clone());
        }
        if self.work != Work::Rollout {
            return Ok(());
        }
        for Binding { name, rules } in &view.policies {
            rules.map_err(|why| {
                Problem::new(
                    Reason::InvalidPolicy,
                    format!("RolloutPolicy {name} allows nothing: {why}"),
                )
            })?;
        }
        order(view)?;
        if matches!(self.phase(), Some(Phase::Stalled { .. }))
            && stall::wants_rollback(deployment)
            && scope::is_topology_owned(&deployment.metadata)
        {
            let message = "it has stalled, and its topology would put a rollback back: correct the Cluster or its ClusterClass";
            return Err(Problem::new(Reason::ProgressDeadlineExceeded, message));
        }
        if let Some((name, _)) = view.rules().find(|(_, rules)| rules.needs_approval)
            && deployment.annotation(names::APPROVED) != Some(&self.change)
            && !self.is_rolled_back(view)
        {
            let message = format!(
                "RolloutPolicy {name} needs approval of change {}: run `rollout approve {key}`",
                self.change
            );
            return Err(Problem::new(Reason::AwaitingApproval, message));
        }
        self.pass_windows(view)?;
        self.stop_before_rollout_after(view)
    }

    /// When that time passes the manager sees another change, and no edit announces it.
    fn stop_before_rollout_after(&mut self, view: &View) -> Result<(), Problem> {
        const MARGIN: Duration = Duration::from_secs(5);
        let after = view.deployment.spec.rollout.after.as_ref().map(|it| it.0);
        let Some(stops) = after
            .filter(|it| *it > view.now)
            .and_then(|it| it.checked_sub(MARGIN).ok())
        else {
            return Ok(());
        };
        if stops > view.now {
            self.changes_at = earliest(self.changes_at, Some(stops));
            return Ok(());
        }
        Err(Problem::new(
            Reason::Queued,
            "spec.rollout.after is about to pass, which makes a new change",
        ))
    }

    fn pass_windows(&mut self, view: &View) -> Result<(), Problem> {
        let mut last_to_open = None;
        for (name, rules) in view.rules() {
            match windows::state(&rules.windows, view.now) {
                WindowState::Always => {}
                WindowState::OpenUntil(closes) => {
                    self.changes_at = earliest(self.changes_at, Some(closes));
                }
                WindowState::ClosedUntil(opens) => {
                    last_to_open = last_to_open.max(Some((opens, name)));
                }
            }
        }
        let Some((opens, name)) = last_to_open else {
            return Ok(());
        };
        self.changes_at = earliest(self.changes_at, Some(opens));
        Err(Problem::new(
            Reason::OutsideWindow,
            format!("the next window of RolloutPolicy {name} opens at {opens}"),
        ))
    }
}

fn order(view: &View) -> Result<i64, Problem> {
    let Some(text) = view.deployment.annotation(names::ROLLOUT_ORDER) else {
        return Ok(0);
    };
    text.trim().parse().map_err(|_| {
        Problem::new(
            Reason::InvalidAnnotation,
            format!("{} is {text:?}: give a whole number", names::ROLLOUT_ORDER),
        )
    })
}

fn freeze(view: &View) -> Option<Problem> {
    let deployment = view.deployment;
    if !view.is_readable {
        return Some(Problem::new(
            Reason::Unreadable,
            "its Cluster, a set or a Machine cannot be read: the log says which",
        ));
    }
    let Some(cluster) = view.cluster else {
        return Some(Problem::no_cluster(&deployment.spec.group.cluster_name));
    };
    if cluster.spec.paused == Some(true) {
        return Some(Problem::new(
            Reason::ClusterPaused,
            format!("the Cluster {} has spec.paused", cluster.name_any()),
        ));
    }
    deployment
        .annotation(names::PAUSED)
        .filter(|mark| *mark != names::PAUSED_FOR_MANAGER)
        .map(|_| {
            Problem::new(
                Reason::PausedBySomebodyElse,
                format!("it has the annotation {}", names::PAUSED),
            )
        })
}
