//! The Lease that says whether Services depend on Trimtab. While they do, admission refuses its deletion, and so
//! `helm uninstall`, which begins with that.

use serde_json::{Value, json};
use trimtab_common::{Key, Write};

use super::collections::LEASES;

pub const LEASE: &str = "trimtab-endpoints-in-use";
/// Annotation: how many Services are adopted, or follow a policy.
pub const SERVICES: &str = "trimtab.dev/dependent-services";
/// Annotation: Trimtab keeps every Service, and has not seen kube-controller-manager do so too.
pub const ALL: &str = "trimtab.dev/keeps-all-services";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct InUse {
    pub services: usize,
    pub keeps_all: bool,
}

impl InUse {
    pub fn read(lease: &Value) -> Self {
        let annotations = &lease["metadata"]["annotations"];
        let count = annotations[SERVICES].as_str();
        Self {
            services: count.map_or(0, |it| it.parse().unwrap_or(usize::MAX)),
            keeps_all: !annotations[ALL].is_null(),
        }
    }

    /// Those that apply.
    pub fn annotations(self) -> Value {
        let mut annotations = json!({});
        if self.services > 0 {
            annotations[SERVICES] = self.services.to_string().into();
        }
        if self.keeps_all {
            annotations[ALL] = "true".into();
        }
        annotations
    }

    /// What makes `lease` say this. None if it does.
    pub fn write_over(self, key: &Key, lease: &Value, reason: String) -> Option<Write> {
        if Self::read(lease) == self {
            return None;
        }
        let wanted = self.annotations();
        let patch = json!({ "metadata": { "annotations": { SERVICES: wanted[SERVICES], ALL: wanted[ALL] } } });
        let revision = lease["metadata"]["resourceVersion"].as_str()?;
        Some(Write::patch(&LEASES, key, revision, patch, reason))
    }
}
