//! Hands input to this crate's decoders, for `fuzz/`. None of them may panic.

use super::{policy::Policy, windows};
use crate::model::record::Approved;

/// An approval, or a RolloutPolicy as JSON.
pub fn text(text: &str) {
    Approved::parse(text);
    if let Ok(stored) = serde_json::from_str(text)
        && let Ok(rules) = Policy::new(stored).rules
    {
        windows::state(&rules.windows, jiff::Timestamp::UNIX_EPOCH);
    }
}
