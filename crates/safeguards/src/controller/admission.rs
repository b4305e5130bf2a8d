//! Tries the admission policies: asks for something that they forbid, as a dry run, and looks at the answer.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use trimtab_cluster_api::{
    collections::{CLUSTERS, SETS},
    problem::Problem,
};
use trimtab_common::{Api, ApiError, Key, Writer};

use super::{
    context::Context,
    deciding,
    state::{State, Trial},
    views,
};
use crate::plan::{
    admission,
    deployment::View,
    subject::{Kind, SubjectKey},
};

/// How soon a failed trial is repeated. An API server takes up to a second to load a new policy.
pub(super) const RETRY_PERIOD: Duration = Duration::from_secs(2);

/// Something forbidden to ask for.
pub(super) enum Probe {
    Set { deployment: Key, set: Value },
    Cluster(Key),
}

impl Probe {
    /// None until one of the deployment's sets is marked.
    pub fn of_deployment(view: &View) -> Option<Self> {
        view.live_sets().find(|it| it.set.is_guarded())?;
        Some(Self::Set {
            deployment: view.deployment.meta.key.clone(),
            set: admission::probe(view.deployment),
        })
    }

    fn of(state: &State, key: &SubjectKey, now: Timestamp) -> Option<Self> {
        match key.kind {
            Kind::Deployment => Self::of_deployment(&views::deployment(state, &key.object, now)?),
            Kind::Cluster => {
                state.clusters.get(&key.object)?.record.as_ref()?;
                Some(Self::Cluster(key.object.clone()))
            }
        }
    }

    /// The outer error is a request that failed, and says nothing of admission.
    pub async fn send(&self, api: &Api) -> Result<Result<(), Problem>, ApiError> {
        let answer = match self {
            Self::Set { deployment, set } => {
                api.try_create(&SETS.within(&deployment.namespace), set)
                    .await
            }
            Self::Cluster(key) => {
                let clusters = CLUSTERS.within(&key.namespace);
                api.try_patch(
                    &clusters,
                    &key.name,
                    "trimtab-probe",
                    &admission::cluster_probe(),
                )
                .await
            }
        };
        match answer {
            Ok(()) => Ok(admission::judge(None)),
            Err(ApiError::Refused(refusal)) if (400..429).contains(&refusal.code) => {
                Ok(admission::judge(Some(&refusal.message)))
            }
            Err(error) => Err(error),
        }
    }
}

pub(super) fn installed(state: &State) -> Result<String, Problem> {
    let policies: Vec<_> = state.admission.policies.all().map(|it| &**it).collect();
    let bindings: Vec<_> = state.admission.bindings.all().map(|it| &**it).collect();
    admission::installed(&policies, &bindings)
}

/// Names the admission policies once they have been seen to refuse; none while `policy` guards nothing to try them on.
pub(super) async fn check(
    context: &Context,
    policy: &Key,
    writer: &Writer,
) -> Result<Result<Option<String>, Problem>, ApiError> {
    let _one_at_a_time = context.probing.lock().await;
    let now = Timestamp::now();
    let (installed, probe, loaded_at) = {
        let mut state = context.state.lock();
        let installed = match installed(&state) {
            Ok(installed) => installed,
            Err(problem) => return Ok(Err(problem)),
        };
        // The status remembers a trial, so that a restart sends nothing.
        let stored = state.policies.get(policy);
        let checked = stored.and_then(|it| it.stored.status.as_ref()?.admission_checked.as_ref());
        match &state.admission.trial {
            _ if checked == Some(&installed) => return Ok(Ok(Some(installed))),
            Some(trial) if trial.outcome.is_ok() || now < trial.at + RETRY_PERIOD / 2 => {
                return Ok(trial.outcome.clone().map(|()| Some(installed)));
            }
            _ => {}
        }
        deciding::decide(&mut state, now);
        let members = state.decisions.members(&policy.name);
        let probe = members
            .iter()
            .find_map(|it| Probe::of(&state, &it.subject.key, now));
        (installed, probe, state.admission.changed_at + RETRY_PERIOD)
    };
    let Some(probe) = probe.filter(|_| !writer.is_dry_run()) else {
        return Ok(Ok(None));
    };
    // Until the API server has loaded a change, it answers by the policies that it had before.
    tokio::time::sleep(Duration::try_from(loaded_at.duration_since(now)).unwrap_or_default()).await;
    let outcome = probe.send(writer.api()).await?;
    let mut state = context.state.lock();
    if state.admission.changed_at <= now {
        state.admission.trial = Some(Trial {
            at: now,
            outcome: outcome.clone(),
        });
    }
    Ok(outcome.map(|()| Some(installed)))
}
