//! The types and the reasons of the conditions that Trimtab sets.

use strum::IntoStaticStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
pub enum ConditionType {
    Ready,
    /// Of a pool, and present only while it is true.
    Exhausted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
pub enum Reason {
    // Of a ServiceCIDR.
    Ready,
    Terminating,
    // Of a pool.
    BlockAvailable,
    BlockRefused,
    Exhausted,
    FamilyNotServed,
    InvalidSpec,
    NoFreeBlock,
}

impl ConditionType {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

impl Reason {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}
