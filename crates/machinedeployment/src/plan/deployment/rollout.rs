//! How many Machines each set of a deployment should want.
//!
//! Two promises hold after every plan, whenever the sets get round to it:
//! at most `replicas + surge` Machines exist, those being deleted included; and no Machine is given up
//! that would take the available ones below `replicas - unavailable`.

use crate::plan::bounds::Bounds;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Rolling,
    OnDelete,
    /// `spec.paused`: only scaling goes on.
    Held,
}

/// A Machine that is not yet on its way out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ActiveMachine {
    pub available: bool,
    /// It has the delete-machine annotation.
    pub marked: bool,
}

/// One set.
#[derive(Clone, Debug, Default)]
pub struct Set {
    pub is_current: bool,
    pub wanted: usize,
    /// Machines that exist or are reserved, those being deleted included.
    pub existing: usize,
    /// In the order in which the set would delete them.
    pub active_machines: Vec<ActiveMachine>,
    pub sized_for: Option<SizedFor>,
}

/// The deployment's size when a set was last sized.
#[derive(Clone, Copy, Debug)]
pub struct SizedFor {
    pub replicas: usize,
    /// Replicas plus surge.
    pub most: usize,
}

/// A new size for the set at that position.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resize {
    pub set: usize,
    pub wanted: usize,
    pub reason: &'static str,
}

impl Set {
    /// The places that it holds, or may yet fill.
    fn occupied(&self) -> usize {
        self.wanted.max(self.existing)
    }

    /// The Machines that stay if it wants `wanted`.
    fn kept(&self, wanted: usize) -> &[ActiveMachine] {
        &self.active_machines[self.active_machines.len().saturating_sub(wanted)..]
    }

    pub fn available_at(&self, wanted: usize) -> usize {
        self.kept(wanted)
            .iter()
            .filter(|machine| machine.available)
            .count()
    }

    /// What goes if it wants one fewer than `wanted`. A place that is not filled yet counts as unavailable.
    fn next_to_go(&self, wanted: usize) -> Option<ActiveMachine> {
        match wanted {
            0 => None,
            _ if wanted > self.active_machines.len() => Some(ActiveMachine::default()),
            _ => Some(self.kept(wanted)[0]),
        }
    }
}

struct Planner<'a> {
    bounds: Bounds,
    sets: &'a [Set],
    wanted: Vec<usize>,
    reasons: Vec<&'static str>,
}

/// Plans for `sets`, oldest first. Shrinking comes first in the result, and growth never counts on it.
pub fn plan(mode: Mode, bounds: Bounds, sets: &[Set]) -> Vec<Resize> {
    let mut planner = Planner {
        bounds,
        sets,
        wanted: sets.iter().map(|set| set.wanted).collect(),
        reasons: vec![""; sets.len()],
    };
    let gave_up_marked = planner.give_up_marked();
    match (mode, sets.iter().position(|set| set.is_current)) {
        (Mode::Rolling, Some(current)) => planner.roll(current),
        (Mode::OnDelete, Some(current)) => planner.follow_deletions(current),
        (_, current) => planner.scale_only(current, gave_up_marked),
    }
    let resizes = (0..sets.len()).map(|set| Resize {
        set,
        wanted: planner.wanted[set],
        reason: planner.reasons[set],
    });
    let mut resizes: Vec<_> = resizes
        .filter(|resize| resize.wanted != sets[resize.set].wanted)
        .collect();
    resizes.sort_by_key(|resize| resize.wanted > sets[resize.set].wanted);
    resizes
}

impl Planner<'_> {
    fn resize(&mut self, set: usize, wanted: usize, reason: &'static str) {
        if wanted != self.wanted[set] {
            self.wanted[set] = wanted;
            self.reasons[set] = reason;
        }
    }

    fn total(&self) -> usize {
        self.wanted.iter().sum()
    }

    /// Available Machines that stay whether or not this plan's growth gets written.
    fn sure_to_stay(&self, set: usize) -> usize {
        self.sets[set].available_at(self.wanted[set].min(self.sets[set].wanted))
    }

    /// Grows `set` towards `goal` as far as `limit` places in all allow.
    fn grow(&mut self, set: usize, goal: usize, limit: usize, reason: &'static str) {
        let occupied = self
            .sets
            .iter()
            .zip(&self.wanted)
            .map(|(set, wanted)| set.occupied().max(*wanted))
            .sum();
        let is_losing_marked = self.wanted[set] < self.sets[set].active_machines.len()
            && self.sets[set].active_machines[0].marked;
        if goal > self.wanted[set] && !is_losing_marked {
            self.resize(
                set,
                goal.min(self.wanted[set] + limit.saturating_sub(occupied)),
                reason,
            );
        }
    }

    /// Replicas that were given up come out of marked Machines, whichever set has them: cluster-autoscaler
    /// has drained exactly those. Returns how many did.
    fn give_up_marked(&mut self) -> usize {
        let before = self
            .sets
            .iter()
            .filter_map(|set| set.sized_for)
            .map(|it| it.replicas)
            .min();
        let mut given_up = 0;
        for (position, set) in self.sets.iter().enumerate() {
            let leaving_anyway = set.active_machines.len().saturating_sub(set.wanted);
            let marked = set.active_machines[leaving_anyway..]
                .iter()
                .filter(|machine| machine.marked)
                .count();
            let fewer = marked.min(
                before
                    .unwrap_or(0)
                    .saturating_sub(self.bounds.replicas + given_up),
            );
            if fewer > 0 {
                self.resize(
                    position,
                    set.wanted.min(set.active_machines.len()) - fewer,
                    "it has Machines that are marked for deletion",
                );
                given_up += fewer;
            }
        }
        given_up
    }

    /// 1. Bring the current set towards `replicas`, within the surge.
    /// 2. Shrink old sets by what the current one has made up for, unavailable Machines first.
    /// 3. If that is stuck on nothing but a mark, break the deadlock.
    fn roll(&mut self, current: usize) {
        let Bounds { replicas, .. } = self.bounds;
        self.resize(
            current,
            self.wanted[current].min(replicas),
            "it has more than the deployment's replicas",
        );
        self.grow(
            current,
            replicas,
            self.bounds.most(),
            "there is room within maxSurge",
        );

        let sets = self.sets;
        let least = self.bounds.least_available();
        let old = || (0..sets.len()).filter(|&set| set != current);
        // A template that never works earns nothing here, so its rollout stalls.
        let unproven = self.wanted[current] - self.sure_to_stay(current);
        let mut budget = self.total().saturating_sub(least + unproven);
        let available: usize = (0..sets.len()).map(|set| self.sure_to_stay(set)).sum();
        let mut spare = available.saturating_sub(least);
        while budget > 0 {
            let choices =
                old().filter_map(|set| Some((set, sets[set].next_to_go(self.wanted[set])?)));
            let affordable = choices.filter(|(_, machine)| !machine.available || spare > 0);
            let Some((set, machine)) =
                affordable.min_by_key(|(_, machine)| (machine.available, !machine.marked))
            else {
                break;
            };
            let step = self.wanted[set]
                .saturating_sub(sets[set].active_machines.len())
                .clamp(1, budget);
            let reason = if machine.available {
                "enough Machines stay available"
            } else {
                "it has unavailable Machines"
            };
            self.resize(set, self.wanted[set] - step, reason);
            budget -= step;
            spare -= usize::from(machine.available);
        }

        let is_still = sets
            .iter()
            .zip(&self.wanted)
            .all(|(set, wanted)| *wanted == set.wanted && set.existing == set.wanted);
        let is_stuck = |&set: &usize| {
            sets[set].available_at(sets[set].wanted) < sets[set].wanted
                && sets[set]
                    .active_machines
                    .first()
                    .is_some_and(|it| it.marked)
        };
        if is_still
            && unproven == 0
            && budget > 0
            && let Some(set) = old().find(is_stuck)
        {
            self.resize(
                set,
                self.wanted[set] - 1,
                "a marked Machine stands before its unavailable ones",
            );
        }
    }

    /// Old sets follow their Machines down, and the current set fills the gap with no surge.
    fn follow_deletions(&mut self, current: usize) {
        let replicas = self.bounds.replicas;
        let old = || (0..self.sets.len()).filter(move |&set| set != current);
        let order: Vec<_> = old().chain([current]).collect();
        for &set in &order[..order.len() - 1] {
            self.resize(
                set,
                self.wanted[set].min(self.sets[set].active_machines.len()),
                "some of its Machines were deleted",
            );
        }
        for set in order {
            let excess = self.total().saturating_sub(replicas);
            self.resize(
                set,
                self.wanted[set].saturating_sub(excess),
                "the deployment has fewer replicas",
            );
        }
        self.grow(
            current,
            replicas,
            replicas,
            "it fills the gap to the deployment's replicas",
        );
    }

    /// Follows a change of replicas without moving the rollout on.
    fn scale_only(&mut self, current: Option<usize>, gave_up_marked: usize) {
        const SCALED: &str = "the deployment was scaled";
        let sets = self.sets;
        let Bounds { replicas, .. } = self.bounds;
        let most = self.bounds.most();
        let active: Vec<_> = (0..sets.len())
            .filter(|&set| self.wanted[set] > 0)
            .collect();
        let Some(largest) = active
            .iter()
            .copied()
            .max_by_key(|&set| self.wanted[set])
            .or(current)
            .or(sets.len().checked_sub(1))
        else {
            return;
        };
        let complete = current.filter(|&set| {
            self.wanted[set] == replicas && sets[set].available_at(replicas) == replicas
        });
        let was_scaled = |set: &usize| {
            sets[*set]
                .sized_for
                .is_some_and(|before| before.replicas != replicas + gave_up_marked)
        };
        if active.len() <= 1 {
            self.resize(largest, self.wanted[largest].min(replicas), SCALED);
        } else if let Some(complete) = complete {
            active
                .iter()
                .filter(|&&set| set != complete)
                .for_each(|&set| self.resize(set, 0, "the current set is complete"));
        } else if active.iter().any(was_scaled) {
            let mut goals = self.wanted.clone();
            for set in active.iter().copied().filter(was_scaled) {
                let before = sets[set].sized_for.map_or(0, |it| it.most).max(1);
                goals[set] = (self.wanted[set] * most + before / 2) / before;
            }
            goals[largest] = most.saturating_sub(goals.iter().sum::<usize>() - goals[largest]);
            for &set in &active {
                let excess = goals.iter().sum::<usize>().saturating_sub(most);
                goals[set] = goals[set].saturating_sub(excess);
                self.resize(
                    set,
                    self.wanted[set].min(goals[set]),
                    "it keeps its share of the deployment",
                );
            }
            active.iter().for_each(|&set| {
                self.grow(
                    set,
                    goals[set],
                    most,
                    "it keeps its share of the deployment",
                );
            });
        }
        self.grow(
            largest,
            self.wanted[largest] + replicas.saturating_sub(self.total()),
            most,
            SCALED,
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A set from its Machines in deletion order: `A`vailable, `u`navailable, `M`arked, `d`eleting.
    fn set(wanted: usize, machines: &str, sized_for: SizedFor) -> Set {
        let active_machines = machines
            .chars()
            .filter(|it| *it != 'd')
            .map(|it| ActiveMachine {
                available: it != 'u',
                marked: it == 'M',
            })
            .collect();
        Set {
            is_current: false,
            wanted,
            existing: machines.len(),
            active_machines,
            sized_for: Some(sized_for),
        }
    }

    #[test]
    fn upstreams_reports_and_other_hard_cases() {
        use Mode::*;
        // Replicas, surge, unavailable; the replicas before; the old set; the current one; their new sizes.
        #[rustfmt::skip]
        let cases = [
            ("#340: a deleting Machine holds its place", Rolling, (3, 1, 0), 3, (2, "dAA"), (1, "A"), [2, 1]),
            ("#3417: gone before its successor", Rolling, (3, 0, 1), 3, (2, "dAA"), (0, ""), [2, 0]),
            ("#3417: and then replaced", Rolling, (3, 0, 1), 3, (2, "AA"), (0, ""), [2, 1]),
            ("#8987: a slow drain holds no other back", Rolling, (3, 2, 0), 3, (2, "dAA"), (2, "AA"), [1, 2]),
            ("#13020: a broken template stalls", Rolling, (3, 1, 0), 3, (3, "uuu"), (1, "u"), [3, 1]),
            ("#12815: no flipping", OnDelete, (3, 0, 0), 3, (2, "AAA"), (1, "A"), [2, 1]),
            ("#8629: a held deployment scales", Held, (2, 1, 0), 1, (0, ""), (1, "A"), [0, 2]),
            ("#3568: and does not roll", Held, (3, 1, 0), 3, (2, "A"), (1, "A"), [2, 1]),
            ("autoscaler#8494: marked in the old set", Rolling, (3, 1, 0), 4, (3, "MAA"), (2, "uA"), [2, 2]),
            ("autoscaler#8494: marked in the new set", Rolling, (3, 1, 0), 4, (3, "AAA"), (2, "Mu"), [3, 1]),
            ("autoscaler#8494: while held", Held, (3, 1, 0), 4, (3, "AAA"), (2, "MA"), [3, 1]),
            ("a mark is not grown over", Rolling, (3, 3, 0), 3, (3, "AAA"), (1, "Mu"), [3, 1]),
            ("unavailable Machines go first", Rolling, (3, 1, 0), 3, (3, "uAA"), (1, "A"), [2, 1]),
            ("a mark before them is no deadlock", Rolling, (3, 1, 0), 3, (3, "MuA"), (1, "A"), [2, 1]),
            ("in proportion, up", Held, (15, 3, 0), 10, (8, "AAAAAAAA"), (5, "uuuuu"), [11, 7]),
            ("in proportion, down", Held, (5, 3, 0), 10, (8, "AAAAAAAA"), (5, "uuuuu"), [5, 3]),
            ("to zero", Held, (0, 3, 0), 10, (8, "AAAAAAAA"), (5, "uuuuu"), [0, 0]),
            ("on delete: the gap is filled", OnDelete, (3, 0, 0), 3, (2, "AA"), (0, ""), [2, 1]),
            ("on delete: old sets give way", OnDelete, (2, 0, 0), 3, (2, "AA"), (1, "A"), [1, 1]),
        ];
        for (case, mode, (replicas, surge, unavailable), before, old, new, expected) in cases {
            let sized_for = SizedFor {
                replicas: before,
                most: before + surge,
            };
            let sets = [
                set(old.0, old.1, sized_for),
                Set {
                    is_current: true,
                    ..set(new.0, new.1, sized_for)
                },
            ];
            let mut sizes = [old.0, new.0];
            plan(
                mode,
                Bounds {
                    replicas,
                    surge,
                    unavailable,
                },
                &sets,
            )
            .iter()
            .for_each(|resize| sizes[resize.set] = resize.wanted);
            assert_eq!(sizes, expected, "{case}");
        }
    }
}
