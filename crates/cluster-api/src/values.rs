//! What all the kinds share.

use std::{collections::BTreeMap, time::Duration};

use sha2::{Digest, Sha256};

/// The version of Cluster API's kinds that Trimtab reads and writes.
pub const VERSION: &str = "v1beta2";

pub type Map = BTreeMap<String, String>;

/// Fields of a newer Cluster API, carried from a template down to its Machines.
pub type Unknown = BTreeMap<String, serde_json::Value>;

/// The version of Cluster API's contract that a provider's CRD claims.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contract {
    V1Beta1,
    V1Beta2,
}

/// Up to 32 characters that look random, and are the same for any process that starts from `seed`.
pub fn suffix(seed: &str, length: usize) -> String {
    trimtab_common::names::suffix(&Sha256::digest(seed)[..length])
}

/// The version that a Cluster's annotation asks for, with a `v`, unless that is the `present` one.
pub fn target_version(annotation: Option<&str>, present: Option<&str>) -> Option<String> {
    let text = annotation?.trim();
    let target = format!("v{}", text.trim_start_matches(['v', 'V']));
    Some(target).filter(|it| !text.is_empty() && present != Some(it))
}

pub fn int32(count: usize) -> i32 {
    count.try_into().unwrap_or(i32::MAX)
}

/// The sooner of two requests to look again.
pub fn sooner(first: Option<Duration>, second: Option<Duration>) -> Option<Duration> {
    first.into_iter().chain(second).min()
}
