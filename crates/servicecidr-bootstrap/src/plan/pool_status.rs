//! A pool's status: whether it could add a block, and if not why.

use jiff::Timestamp;
use trimtab_common::{
    conditions::{self, Editor},
    metrics::level,
};

use super::growth::{AddressSpace, Pool};
use crate::model::{
    ServiceCIDRPool, ServiceCIDRPoolStatus,
    conditions::{ConditionType, Reason},
};

/// Whether a pool could add a block: the reason and the message of its condition `Ready`.
pub struct Readiness {
    pub reason: Reason,
    pub message: String,
}

/// `refusal` is why the API server has refused the pool's last block, if it has.
pub fn readiness(
    object: &ServiceCIDRPool,
    space: &AddressSpace,
    refusal: Option<&String>,
) -> Readiness {
    let because = |reason, message| Readiness { reason, message };
    let pool = match Pool::try_from(object) {
        Ok(pool) => pool,
        Err(why) => return because(Reason::InvalidSpec, why),
    };
    if !space.serves(pool.family()) {
        let message = format!("the cluster has no {} Service range to grow", pool.family());
        return because(Reason::FamilyNotServed, message);
    }
    if space.next_block(&pool, &[]).is_none() {
        let message = format!(
            "no /{} is free in {}: widen spec.cidr, or add another pool",
            pool.block_length, pool.cidr
        );
        return because(Reason::Exhausted, message);
    }
    match refusal {
        Some(why) => because(Reason::BlockRefused, why.clone()),
        None => because(
            Reason::BlockAvailable,
            "a block is free for when it is needed".into(),
        ),
    }
}

impl Readiness {
    fn is_ready(&self) -> bool {
        self.reason == Reason::BlockAvailable
    }

    /// Whether this is a problem that the stored status does not show yet, and so worth an Event.
    pub fn is_new_problem(&self, stored: &ServiceCIDRPoolStatus) -> bool {
        let ready = conditions::find(&stored.conditions, ConditionType::Ready.as_str());
        !self.is_ready() && ready.is_none_or(|it| it.reason != self.reason.as_str())
    }
}

pub fn status(
    pool: &ServiceCIDRPool,
    readiness: &Readiness,
    blocks: usize,
    now: Timestamp,
) -> ServiceCIDRPoolStatus {
    let mut status = ServiceCIDRPoolStatus {
        observed_generation: pool.metadata.generation,
        blocks: Some(level(blocks)),
        ..pool.status.clone().unwrap_or_default()
    };
    let Readiness { reason, message } = readiness;
    let mut editor = Editor::new(&mut status.conditions, pool.metadata.generation, now);
    editor.set(
        ConditionType::Ready.as_str(),
        readiness.is_ready(),
        reason.as_str(),
        message,
    );
    if *reason == Reason::Exhausted {
        editor.set(
            ConditionType::Exhausted.as_str(),
            true,
            Reason::NoFreeBlock.as_str(),
            message,
        );
    } else {
        editor.remove(ConditionType::Exhausted.as_str());
    }
    status
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Addresses, Range, ServiceCIDRPoolSpec};

    #[test]
    fn a_pool_names_the_first_thing_that_stops_it() {
        let default = Range {
            cidrs: vec!["10.96.0.0/24".parse().unwrap()],
            ..Range::default()
        };
        let space = AddressSpace {
            ranges: &[&default],
            addresses: &Addresses::default(),
            reserved: &Vec::new,
        };
        let refusal = "forbidden".to_owned();
        for (cidr, block_prefix_length, refusal, expected) in [
            ("10.97.0.0/16", 24, None, Reason::BlockAvailable),
            ("10.97.0.0/16", 24, Some(&refusal), Reason::BlockRefused),
            ("10.96.0.0/24", 28, Some(&refusal), Reason::Exhausted),
            ("fd00::/64", 112, None, Reason::FamilyNotServed),
            ("10.97.0.0/16", 8, None, Reason::InvalidSpec),
        ] {
            let spec = ServiceCIDRPoolSpec {
                cidr: cidr.into(),
                block_prefix_length,
                grow_at_percent: 80,
            };
            let pool = ServiceCIDRPool::new("p", spec);
            assert_eq!(readiness(&pool, &space, refusal).reason, expected, "{cidr}");
        }
    }
}
