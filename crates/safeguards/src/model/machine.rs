//! A Machine.

use jiff::Timestamp;
use kube::ResourceExt;
use trimtab_cluster_api::{
    self as api, Reference,
    conditions::{ConditionType, Reason},
    names,
    progress::Blocker,
};
use trimtab_common::Text;

use super::Meta;

#[allow(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct Machine {
    pub meta: Meta,
    pub cluster_name: Text,
    pub created: Timestamp,
    pub has_node: bool,
    /// Its Node is not ready, though its health check may have yet to give up on it.
    pub is_node_down: bool,
    /// Somebody has asked for it to be the first to go.
    pub is_marked: bool,
    pub is_repair_allowed: bool,
    pub available_since: Option<Timestamp>,
    /// Why it is not available.
    pub blocker: Option<Box<Blocker>>,
    /// Set if it has failed its health check: what its owner says of its replacement.
    pub sickness: Option<Box<Sickness>>,
    /// Set if it is part of the control plane.
    pub control_plane: Option<Box<ControlPlaneMember>>,
}

pub struct Sickness {
    pub since: Timestamp,
    /// The health check has asked its owner to replace it. A check that finds too many unhealthy Machines does not.
    pub is_due_for_replacement: bool,
    /// Its owner does not mean to for now.
    pub is_put_off: bool,
    /// Its owner has tried, and has met an error such as a refusal.
    pub is_tried: bool,
    pub message: String,
}

pub struct ControlPlaneMember {
    pub version: Option<Text>,
    pub infrastructure: Reference,
    /// As its provider says, if that does.
    pub is_up_to_date: Option<bool>,
    /// Why it is not.
    pub message: String,
    pub certificates_expire: Option<Timestamp>,
}

impl From<&api::Machine> for Machine {
    fn from(stored: &api::Machine) -> Self {
        let available = stored.condition(ConditionType::Available);
        let has_node = stored.node_name().is_some();
        let node_ready = stored.condition(ConditionType::NodeReady);
        Self {
            meta: Meta::of(&stored.metadata),
            cluster_name: stored.spec.cluster_name.as_str().into(),
            created: stored
                .creation_timestamp()
                .map_or(Timestamp::MAX, |it| it.0),
            has_node,
            is_node_down: has_node && node_ready.is_some_and(|it| it.status != "True"),
            is_marked: stored.annotations().contains_key(names::DELETE_MACHINE),
            is_repair_allowed: stored.annotations().contains_key(names::REPAIR_ALLOWED),
            available_since: available
                .filter(|_| stored.is_available())
                .map(|it| it.last_transition_time.0),
            blocker: Blocker::of(stored).map(Box::new),
            sickness: Sickness::of(stored).map(Box::new),
            control_plane: ControlPlaneMember::of(stored).map(Box::new),
        }
    }
}

impl Sickness {
    fn of(stored: &api::Machine) -> Option<Self> {
        let is_false = |kind| stored.condition(kind).filter(|it| it.status == "False");
        let check = is_false(ConditionType::HealthCheckSucceeded)?;
        let remediation = is_false(ConditionType::OwnerRemediated);
        let put_off = [Reason::RemediationDeferred, Reason::CannotBeRemediated];
        Some(Self {
            since: check.last_transition_time.0,
            is_due_for_replacement: remediation.is_some(),
            is_tried: remediation.is_some_and(|it| Reason::InternalError == *it.reason),
            is_put_off: remediation.is_some_and(|it| put_off.iter().any(|why| *why == *it.reason)),
            message: remediation
                .map_or("its health check has not asked for that", |it| &it.message)
                .to_owned(),
        })
    }
}

impl ControlPlaneMember {
    fn of(stored: &api::Machine) -> Option<Self> {
        if !stored.is_control_plane() {
            return None;
        }
        let up_to_date = stored.condition(ConditionType::UpToDate);
        let status = stored.status.as_ref();
        Some(Self {
            version: api::template::Replacing::of(&stored.spec)
                .version
                .map(Text::from),
            infrastructure: stored.spec.infrastructure_ref.clone(),
            is_up_to_date: stored.holds(ConditionType::UpToDate),
            message: up_to_date.map(|it| it.message.clone()).unwrap_or_default(),
            certificates_expire: status
                .and_then(|it| it.certificates_expiry_date.as_ref())
                .map(|it| it.0),
        })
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
