//! Reads the policies' statuses.

use kube::ResourceExt;
use trimtab_common::{
    Api, ApiError,
    watch::{Event, Source},
};

use crate::model::policy::{POLICIES, PolicyStatus, RolloutPolicy};

/// Each policy's name and stored status. A cluster without the CRD has none.
pub async fn policy_statuses(api: &Api) -> Result<Vec<(String, PolicyStatus)>, ApiError> {
    let mut all = Vec::new();
    let keep = |event: Event<RolloutPolicy>| {
        if let Event::InitApply(policy) = event {
            all.push((policy.name_any(), policy.status.unwrap_or_default()));
        }
    };
    let source = Source::objects(POLICIES.clone()).optional();
    source.list(api, keep).await.map(|()| all)
}
