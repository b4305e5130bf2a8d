//! Where a stalled rollout goes back to, if its deployment asks for that.

use crate::{
    history::{self, History},
    names,
    template::Replacing,
    values::Map,
};

/// A deployment whose rollout has stalled.
pub struct Stalled<'a> {
    pub history: History<'a>,
    pub annotations: &'a Map,
    pub is_topology_owned: bool,
    /// Its Machines had the present template before this rollout, as when `rollout.after` renews them.
    pub is_renewal: bool,
}

pub struct Rollback {
    pub revision: i64,
    pub template: Replacing,
    /// The value for [`names::ROLLED_BACK`].
    pub mark: String,
}

pub fn is_asked_for(annotations: &Map) -> bool {
    annotations
        .get(names::AUTO_ROLLBACK)
        .is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))
}

/// The value of [`names::ROLLED_BACK`] for a return between two fingerprints.
pub fn mark(from: &str, to: &str) -> String {
    format!("{from},{to}")
}

impl Stalled<'_> {
    /// None if no rollback is asked for. An error says why there is none all the same. Neither of the two templates is
    /// rolled back again, so a tool that reapplies the bad one starts no loop.
    pub fn rollback(&self) -> Result<Option<Rollback>, &'static str> {
        if !is_asked_for(self.annotations) {
            return Ok(None);
        }
        if self.is_topology_owned {
            return Err(
                "It is not rolled back, since its Cluster's topology would put the change back",
            );
        }
        let from = self.history.present.fingerprint();
        let earlier = self.annotations.get(names::ROLLED_BACK);
        if earlier.is_some_and(|pair| pair.contains(&from)) {
            return Err("It has been rolled back once, and is not again");
        }
        // An earlier revision would be a change that nobody has asked for.
        if self.is_renewal {
            return Err("It is not rolled back, since its Machines had this template before");
        }
        let good = self.history.last_good();
        let Some((revision, template)) = good.zip(good.and_then(history::template_of)) else {
            return Err("There is no good revision to return to");
        };
        Ok(Some(Rollback {
            revision: history::number(revision),
            mark: mark(&from, &template.fingerprint()),
            template,
        }))
    }
}
