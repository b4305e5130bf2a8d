//! Where a provider's objects are.

use trimtab_common::Collection;

use super::Problem;
use crate::model::{Contract, Crd, Reference, conditions::Reason};

/// Where the objects of `reference`'s kind are, given its CRD.
pub fn locate(reference: &Reference, crd: Option<&Crd>) -> Result<(Collection, Contract), Problem> {
    let crd = crd.ok_or_else(|| {
        Problem::new(
            Reason::ProviderNotFound,
            format!(
                "no CRD defines {}.{}: install its provider",
                reference.kind, reference.api_group
            ),
        )
    })?;
    let (contract, version) = crd.contract.as_ref().ok_or_else(|| {
        Problem::new(
            Reason::ProviderNotFound,
            format!(
                "the CRD {} has neither the label cluster.x-k8s.io/v1beta2 nor cluster.x-k8s.io/v1beta1",
                crd.name
            ),
        )
    })?;
    Ok((crd.collection(version), *contract))
}
