//! Hands input to this crate's decoders, for `fuzz/`. None of them may panic.

use super::{checks::Check, policy::Policy, windows};
use crate::model::{Cluster, ControlPlane, policy::CheckSpec, record::Approved};

/// An approval, a check's query, or as JSON a RolloutPolicy, a Cluster or a control plane.
pub fn text(text: &str) {
    Approved::parse(text);
    let _ = Check::parse(&CheckSpec {
        name: String::new(),
        query: text.into(),
    });
    let _ = serde_json::from_str::<Cluster>(text).map(|it| it.target());
    let _ = serde_json::from_str::<ControlPlane>(text);
    if let Ok(stored) = serde_json::from_str(text)
        && let Ok(rules) = Policy::new(stored).rules
    {
        windows::state(&rules.windows, jiff::Timestamp::UNIX_EPOCH);
    }
}
