//! What the safeguards remember of a subject, and how that is stored.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::policy::{Approval, RepairSpec};

/// A subject's record. It has one for as long as it is guarded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    /// The policies that guard it, by name, and what each last asked for.
    pub policies: BTreeMap<String, Approval>,
    /// Those of them that have gone, or no longer select it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<String>,
    /// What each of them, and of its Cluster's, last asked for besides the gates. Those that ask for nothing are left out.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub safety: BTreeMap<String, Safety>,
    /// It is a deployment whose Cluster is guarded whole.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub follows_cluster: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved: Option<Approved>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn: Option<Turn>,
    /// Set while its change is allowed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed: Option<Allowed>,
    /// When its wait or its soak ends, if time decides that. It is only shown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
}

/// The rules of a policy that apply at rest too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Safety {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<RepairSpec>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub protect: bool,
}

impl Record {
    /// What becomes of the annotation `stored`, from which the approval may have come.
    pub fn approval_annotation(&self, stored: Option<&str>) -> Option<String> {
        stored.and(self.approved.as_ref()).map(Approved::to_string)
    }

    /// Whether a policy that has guarded it is missing.
    pub fn lacks_policy(&self) -> bool {
        !self.missing.is_empty() || self.policies.is_empty() && !self.follows_cluster
    }

    /// The limits on repair, by the name of their policy.
    pub fn brakes(&self) -> impl Iterator<Item = (&str, RepairSpec)> {
        let all = self.safety.iter();
        all.filter_map(|(name, safety)| Some((&**name, safety.repair?)))
    }

    /// Whether a policy of its own protects it.
    pub fn is_protected(&self) -> bool {
        self.safety.values().any(|it| it.protect)
    }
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
    /// The set's `skip-preflight-checks` is Trimtab's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skips_checks: bool,
    #[serde(flatten)]
    pub record: Record,
}

impl Approved {
    const NOW: &str = "now";
    const WITHOUT_POLICY: &str = "without-policy";

    /// An approval of `change`, for a subject with this annotation and this record. To approve a change again, as
    /// `--all` does, takes nothing back.
    pub fn renewed(
        change: String,
        now: bool,
        annotation: Option<&str>,
        record: Option<&Record>,
    ) -> Self {
        let recorded = record.and_then(|it| it.approved.clone());
        let earlier = [annotation.and_then(Self::parse), recorded]
            .into_iter()
            .flatten()
            .find(|it| it.change == change);
        Self {
            now: now || earlier.as_ref().is_some_and(|it| it.now),
            without_policy: earlier.is_some_and(|it| it.without_policy)
                || record.is_some_and(Record::lacks_policy),
            change,
        }
    }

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
    /// Why a check has failed in its soak, for as long as it does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_check: Option<String>,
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
