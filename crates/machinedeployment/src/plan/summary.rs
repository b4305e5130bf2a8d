//! The status that deployments and sets have in common.

use std::collections::BTreeMap;

use serde_json::json;
use trimtab_common::conditions::Editor;

use super::{Problem, int32};
use crate::model::{GroupStatus, Machine, VersionCount, json::for_v1beta1, owners};

pub struct Summary<'a> {
    pub machines: &'a [&'a Machine],
    pub wanted: usize,
    pub deleting: bool,
    /// What holds up the creation of Machines.
    pub obstacle: Option<&'a Problem>,
}

/// Sets or clears `Stalled`, which says what a person has to fix.
pub fn report_problem(editor: &mut Editor, problem: Option<&Problem>) {
    match problem {
        Some(problem) => editor.set("Stalled", true, problem.reason, &problem.message),
        None => editor.remove("Stalled"),
    }
}

impl Summary<'_> {
    pub fn count(&self, condition: &str, status: bool) -> usize {
        self.machines
            .iter()
            .filter(|machine| machine.holds(condition) == Some(status))
            .count()
    }

    pub fn available(&self) -> usize {
        self.machines
            .iter()
            .filter(|machine| machine.is_available())
            .count()
    }

    pub fn set_counts(&self, status: &mut GroupStatus) {
        let mut versions = BTreeMap::<_, i32>::new();
        self.machines
            .iter()
            .filter_map(|machine| machine.spec.version.as_ref())
            .for_each(|version| *versions.entry(version).or_default() += 1);
        status.versions = versions
            .into_iter()
            .take(100)
            .map(|(version, count)| VersionCount {
                version: version.clone(),
                replicas: Some(count),
            })
            .collect();
        status.replicas = Some(int32(self.machines.len()));
        status.ready_replicas = Some(int32(self.count("Ready", true)));
        status.available_replicas = Some(int32(self.available()));
        status.up_to_date_replicas = Some(int32(self.count("UpToDate", true)));
        let for_v1beta1 = for_v1beta1(&mut status.deprecated);
        (
            for_v1beta1["readyReplicas"],
            for_v1beta1["availableReplicas"],
        ) = (
            json!(status.ready_replicas),
            json!(status.available_replicas),
        );
    }

    pub fn set_conditions(&self, editor: &mut Editor) {
        let (existing, wanted) = (
            self.machines.len(),
            if self.deleting { 0 } else { self.wanted },
        );
        let mut flag = |kind: &str, holds: bool, message: String| {
            editor.set(
                kind,
                holds,
                &format!("{}{kind}", if holds { "" } else { "Not" }),
                if holds { &message } else { "" },
            );
        };
        let held_up = self
            .obstacle
            .map(|problem| format!(", held up because {}", problem.message))
            .unwrap_or_default();
        flag(
            "ScalingUp",
            existing < wanted,
            format!("from {existing} to {wanted} Machines{held_up}"),
        );
        flag(
            "ScalingDown",
            existing > wanted,
            format!("from {existing} to {wanted} Machines"),
        );
        let is_sick = |machine: &&&Machine| {
            machine.holds("OwnerRemediated") == Some(false)
                && (needs_remediation(machine) || owners::is_deleting(**machine))
        };
        let sick = self.machines.iter().filter(is_sick).count();
        flag(
            "Remediating",
            sick > 0,
            format!("{sick} Machines have failed their health check"),
        );
        flag(
            "Deleting",
            self.deleting,
            format!("{existing} Machines are left"),
        );
        for (kind, of_machine, words) in [
            ("MachinesReady", "Ready", "ready"),
            ("MachinesUpToDate", "UpToDate", "up to date"),
        ] {
            let (good, bad) = (self.count(of_machine, true), self.count(of_machine, false));
            let (status, reason) = match existing {
                0 => (Some(true), "NoReplicas".to_owned()),
                _ if good == existing => (Some(true), of_machine.to_owned()),
                _ if bad > 0 => (Some(false), format!("Not{of_machine}")),
                _ => (None, format!("{of_machine}Unknown")),
            };
            editor.set(
                kind,
                status,
                &reason,
                &if good < existing {
                    format!("{good} of {existing} Machines are {words}")
                } else {
                    String::new()
                },
            );
        }
    }
}

/// A MachineHealthCheck has asked its owner to replace it.
pub fn needs_remediation(machine: &Machine) -> bool {
    machine.holds("HealthCheckSucceeded") == Some(false)
        && machine.holds("OwnerRemediated") == Some(false)
}
