//! Small conversions that several planners need.

use sha2::{Digest, Sha256};

/// Up to 32 characters that look random, and are the same for any process that starts from `seed`.
pub fn suffix(seed: &str, length: usize) -> String {
    trimtab_common::names::suffix(&Sha256::digest(seed)[..length])
}

pub fn int32(count: usize) -> i32 {
    count.try_into().unwrap_or(i32::MAX)
}

/// The sooner of two requests to look again.
pub fn sooner(
    first: Option<std::time::Duration>,
    second: Option<std::time::Duration>,
) -> Option<std::time::Duration> {
    first.into_iter().chain(second).min()
}
