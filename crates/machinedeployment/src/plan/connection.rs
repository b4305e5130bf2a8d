//! How the connection to a workload cluster stands.

use strum::{EnumIter, IntoStaticStr};

use super::problem::Problem;
use crate::model::{Cluster, conditions::ConditionType, owners};

/// How the connection to a workload cluster stands.
#[derive(Clone, Debug, PartialEq)]
pub enum Connection {
    /// This process has yet to hear from it, so what is stored stands.
    Connecting,
    Up,
    /// Its kubeconfig Secret does not exist.
    NoSecret(Problem),
    Down(Problem),
}

/// A connection as the metrics count it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum ConnectionSummary {
    Connected,
    /// It is not expected to answer yet, or any more.
    Pending,
    Unreadable,
}

impl Connection {
    pub fn summary(&self, cluster: Option<&Cluster>) -> ConnectionSummary {
        let is_coming_or_going = cluster.is_none_or(|it| {
            it.holds(ConditionType::ControlPlaneInitialized) == Some(false)
                || owners::is_deleting(it)
        });
        match self {
            Self::Up => ConnectionSummary::Connected,
            Self::Connecting => ConnectionSummary::Pending,
            _ if is_coming_or_going => ConnectionSummary::Pending,
            _ => ConnectionSummary::Unreadable,
        }
    }
    pub fn problem(&self) -> Option<&Problem> {
        match self {
            Self::NoSecret(problem) | Self::Down(problem) => Some(problem),
            Self::Connecting | Self::Up => None,
        }
    }
}
