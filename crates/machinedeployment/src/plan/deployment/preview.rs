//! What `plan` shows: the changes in place, and the steps of a rollout in which nothing fails.

use serde::Serialize;

use super::{
    rollout,
    rollout::{ActiveMachine, Mode, SizedFor},
};
use crate::{
    model::{MachineDeployment, json::pruned},
    plan::{bounds::Bounds, template},
};

pub const MOST_REPLICAS: usize = 10_000;

/// One step of a rollout, and the Machines that there are after it.
#[derive(Serialize)]
pub struct Step {
    pub old: usize,
    pub new: usize,
    pub available: usize,
    pub action: String,
}

pub fn changes_in_place(old: &MachineDeployment, new: &MachineDeployment) -> Vec<String> {
    let mut lines = Vec::new();
    template::changes(
        "spec.template",
        &pruned(&old.spec.group.template),
        &pruned(&new.spec.group.template),
        &mut lines,
    );
    lines.retain(|line| {
        !template::REPLACING
            .iter()
            .any(|field| line.starts_with(&format!("spec.template.spec.{field}")))
    });
    lines
}

/// Runs the planner to its end, with every new machine becoming available before the next step.
pub fn steps(mode: Mode, bounds: Bounds, mut sets: Vec<rollout::Set>) -> Vec<Step> {
    let mut steps = Vec::new();
    for round in 0..MOST_REPLICAS * 4 {
        let resizes = rollout::plan(mode, bounds, &sets);
        let mut actions = Vec::new();
        for resize in &resizes {
            let set = &mut sets[resize.set];
            let verb = if resize.wanted > set.wanted {
                "create"
            } else {
                "delete"
            };
            let age = if set.is_current { "new" } else { "old" };
            actions.push(format!(
                "{verb} {} {age}",
                resize.wanted.abs_diff(set.wanted)
            ));
            set.wanted = resize.wanted;
        }
        for set in &mut sets {
            set.active_machines
                .drain(..set.active_machines.len().saturating_sub(set.wanted));
            set.active_machines
                .resize(set.wanted, ActiveMachine::default());
            set.existing = set.wanted;
            set.sized_for = Some(SizedFor {
                replicas: bounds.replicas,
                most: bounds.replicas + bounds.surge,
            });
        }
        let count = |is_current| {
            sets.iter()
                .filter(|set| set.is_current == is_current)
                .map(|set| set.wanted)
                .sum::<usize>()
        };
        let available = sets.iter().map(|set| set.available_at(set.wanted)).sum();
        if !actions.is_empty() {
            steps.push(Step {
                old: count(false),
                new: count(true),
                available,
                action: actions.join(", "),
            });
        } else if round > 0 {
            break;
        }
        sets.iter_mut()
            .filter(|set| set.is_current)
            .flat_map(|set| &mut set.active_machines)
            .for_each(|machine| machine.available = true);
    }
    steps
}
