//! Who leads a controller, as its Leases say.

use std::fmt;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use serde::Serialize;

use crate::{Api, ApiError, Collection, Key, leader::LeaderState, text::one_line};

/// The live leader of each installation of one controller.
#[derive(Serialize)]
pub struct Leaders(Vec<Leader>);

#[derive(Debug, PartialEq, Serialize)]
struct Leader {
    lease: String,
    identity: String,
    /// None if the Lease does not say.
    mode: Option<String>,
    /// Why upstream counts as running too.
    upstream: Option<String>,
}

/// The Leases called `name` in `namespace`, or wherever the user may look.
pub async fn find_leases(
    api: &Api,
    name: &str,
    namespace: Option<&str>,
) -> Result<Vec<Lease>, ApiError> {
    let leases = Collection::of::<Lease>().named(name);
    match api.list(&leases.within(namespace.unwrap_or(""))).await {
        Err(error) if namespace.is_none() && error.code() == Some(403) => {
            api.list(&leases.within(api.namespace())).await
        }
        outcome => outcome,
    }
}

impl Leaders {
    /// Reads them as [`find_leases`] does.
    pub async fn read(api: &Api, name: &str, namespace: Option<&str>) -> Result<Self, ApiError> {
        let found = find_leases(api, name, namespace).await?;
        let now = Timestamp::now();
        Ok(Self(
            found.iter().filter_map(|it| Leader::of(it, now)).collect(),
        ))
    }

    /// Whether nobody leads.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a leader reports `flag`, which takes no value.
    pub fn has_switch(&self, flag: &str) -> bool {
        let modes = self.0.iter().filter_map(|it| it.mode.as_deref());
        modes.flat_map(str::split_whitespace).any(|it| it == flag)
    }

    /// Each value that a leader reports for `flag`, such as `--services`.
    pub fn values_of<'a>(&'a self, flag: &'a str) -> impl Iterator<Item = &'a str> {
        let modes = self.0.iter().filter_map(|it| it.mode.as_deref());
        modes
            .flat_map(str::split_whitespace)
            .filter_map(move |it| it.strip_prefix(flag)?.strip_prefix('='))
            .flat_map(|values| values.split(','))
    }
}

impl Leader {
    /// A command has only one look, so unlike the election it must trust the holder's clock.
    fn of(lease: &Lease, now: Timestamp) -> Option<Self> {
        let spec = lease.spec.as_ref()?;
        let identity = spec.holder_identity.clone()?;
        let age = now.duration_since(spec.renew_time.as_ref()?.0).as_secs();
        if identity.is_empty() || age > spec.lease_duration_seconds?.into() {
            return None;
        }
        let state = LeaderState::read(lease.annotations()).unwrap_or_default();
        Some(Self {
            lease: Key::of(lease).to_string(),
            identity,
            mode: state.mode,
            upstream: state.upstream,
        })
    }
}

impl fmt::Display for Leaders {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return writeln!(
                f,
                "Leader:    none (a dry run holds no Lease, nor does --leader-elect=false)"
            );
        }
        for leader in &self.0 {
            let identity = one_line(&leader.identity);
            writeln!(f, "Leader:    {identity}, by the Lease {}", leader.lease)?;
            let Some(mode) = &leader.mode else { continue };
            writeln!(f, "Mode:      {}", one_line(mode))?;
            match &leader.upstream {
                Some(evidence) => writeln!(f, "Upstream:  running too: {}", one_line(evidence))?,
                None => writeln!(f, "Upstream:  not seen")?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn leader(holder: &str, seconds_later: i64) -> Option<Leader> {
        let state = r#"{"holder":"a","mode":"--services=all"}"#;
        let lease = json!({
            "metadata": { "annotations": { "trimtab.dev/leader-state": state } },
            "spec": { "holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": "1970-01-01T00:00:00.000000Z" },
        });
        let now = Timestamp::from_second(seconds_later).unwrap();
        Leader::of(&serde_json::from_value(lease).unwrap(), now)
    }

    #[test]
    fn a_lease_that_has_expired_or_been_given_up_has_no_leader() {
        assert!(leader("a", 15).is_some());
        assert_eq!(leader("a", 16), None);
        assert_eq!(leader("", 0), None);
    }

    #[test]
    fn the_mode_is_read_past_fields_that_are_of_no_use() {
        assert_eq!(leader("a", 0).unwrap().mode.unwrap(), "--services=all");
    }
}
