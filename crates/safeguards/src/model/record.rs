//! What the safeguards remember of a subject, and how that is stored.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::policy::Approval;

/// A subject's record. It has one for as long as it is guarded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    /// The policies that guard it, by name, and what each last asked for.
    pub policies: BTreeMap<String, Approval>,
    /// Those of them that have gone, or no longer select it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved: Option<Approved>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn: Option<Turn>,
    /// Set while its change is allowed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed: Option<Allowed>,
}

/// Somebody's approval of one change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Approved {
    pub change: String,
    /// It passes the windows and the queue.
    pub now: bool,
    /// It was given while a policy was missing, and so does not count on that policy's other gates.
    pub without_policy: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allowed {
    pub change: String,
    pub since: Timestamp,
}

/// A record as each of a deployment's sets holds it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SetRecord {
    /// Rises with each change of the record, so that the newest copy can be told.
    pub serial: u64,
    /// One of this set's Machines has had a Node. A Machine's own status does not travel with `clusterctl move`.
    pub has_joined: bool,
    /// Rises to have the manager try an allowed step again: any write to a set ends its backoff.
    pub retry: u32,
    #[serde(flatten)]
    pub record: Record,
}

impl Approved {
    const NOW: &str = "now";
    const WITHOUT_POLICY: &str = "without-policy";

    /// Reads the annotation: the change, and then a word for each flag.
    pub fn parse(text: &str) -> Option<Self> {
        let words: Vec<_> = text.split_whitespace().collect();
        Some(Self {
            change: (*words.first()?).to_owned(),
            now: words.contains(&Self::NOW),
            without_policy: words.contains(&Self::WITHOUT_POLICY),
        })
    }
}

impl fmt::Display for Approved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.change)?;
        if self.now {
            write!(f, " {}", Self::NOW)?;
        }
        if self.without_policy {
            write!(f, " {}", Self::WITHOUT_POLICY)?;
        }
        Ok(())
    }
}

/// A subject's place among the `maxConcurrent`: from the start of its rollout to the end of its soak.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Turn {
    pub change: String,
    /// The fingerprint of the template that its Machines had before.
    pub from: String,
    /// Set once it has gone back to that: the fingerprint of the template that it gave up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gave_up: Option<String>,
    /// It has been restarted since it went back, which is more than a return.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_restarted: bool,
    /// It was edited after a stall, and holds the others until that edit has rolled out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_correction: bool,
    #[serde(flatten)]
    pub phase: Phase,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "phase")]
pub enum Phase {
    Rolling {
        /// A [`trimtab_cluster_api::progress::ProgressRecord`].
        #[serde(skip_serializing_if = "Option::is_none")]
        progress: Option<String>,
    },
    /// It stays so while it is held too, until it makes progress.
    Stalled {
        progress: String,
        available: usize,
    },
    Soaking {
        finished: Timestamp,
    },
    /// It is back on its earlier template, and keeps the others from trying what it gave up.
    Withdrawn,
}
