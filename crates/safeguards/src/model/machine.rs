//! A Machine.

use jiff::Timestamp;
use kube::ResourceExt;
use trimtab_cluster_api::{self as api, conditions::ConditionType, names, progress::Blocker};

use super::Meta;

pub struct Machine {
    pub meta: Meta,
    pub created: Timestamp,
    pub has_node: bool,
    /// Somebody has asked for it to be the first to go.
    pub is_marked: bool,
    pub available_since: Option<Timestamp>,
    /// Why it is not available.
    pub blocker: Option<Box<Blocker>>,
    /// Set if it has failed its health check: what its set says of its replacement.
    pub sickness: Option<Box<Sickness>>,
}

pub struct Sickness {
    /// The health check has asked its set to replace it. A check that finds too many unhealthy Machines does not.
    pub is_due_for_replacement: bool,
    pub message: String,
}

impl From<&api::Machine> for Machine {
    fn from(stored: &api::Machine) -> Self {
        let available = stored.condition(ConditionType::Available);
        let remediation = stored
            .condition(ConditionType::OwnerRemediated)
            .filter(|it| it.status == "False");
        let sickness = || Sickness {
            is_due_for_replacement: remediation.is_some(),
            message: remediation
                .map_or("its health check has not asked for that", |it| &it.message)
                .to_owned(),
        };
        let is_sick = stored.holds(ConditionType::HealthCheckSucceeded) == Some(false);
        Self {
            meta: Meta::of(&stored.metadata),
            created: stored
                .creation_timestamp()
                .map_or(Timestamp::MAX, |it| it.0),
            has_node: stored.node_name().is_some(),
            is_marked: stored.annotations().contains_key(names::DELETE_MACHINE),
            available_since: available
                .filter(|_| stored.is_available())
                .map(|it| it.last_transition_time.0),
            blocker: Blocker::of(stored).map(Box::new),
            sickness: if is_sick {
                Some(Box::new(sickness()))
            } else {
                None
            },
        }
    }
}

impl Machine {
    pub fn is_available(&self) -> bool {
        self.available_since.is_some()
    }

    pub fn is_due_for_replacement(&self) -> bool {
        self.sickness
            .as_ref()
            .is_some_and(|it| it.is_due_for_replacement)
    }
}
