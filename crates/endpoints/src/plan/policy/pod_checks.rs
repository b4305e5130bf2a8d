//! What a backend's check makes of its Pods.
//!
//! Each Pod is checked in its own time. So before one result moves traffic, the results that it depends on are asked
//! for again, and those checks do not wait for their period.

use std::{net::SocketAddr, time::Duration};

use tokio::time::Instant;
use trimtab_common::{Text, hosts::Host, probe::Failure};

use super::{
    candidate::{Candidate, Exclusion},
    checks::{CheckJob, CheckKey, CheckResults, CheckTimes},
    observed::Timers,
    places,
    view::{View, earliest},
};
use crate::model::{Pod, check::Check, policy_status::PodStatus};

/// The longest that the last passing Pod outlasts its own "no", so that its successor can come in the same write.
const SUCCESSION: Duration = Duration::from_millis(250);
const MOST_REPORTED: usize = 32;

#[derive(Default)]
pub(super) struct Checked {
    pub jobs: Vec<CheckJob>,
    /// Some Pod has had no result yet.
    pub is_undecided: bool,
    /// Some Pod counts only because it takes traffic already.
    pub is_assumed: bool,
    pub problem: Option<String>,
    pub changes_at: Option<Instant>,
    pub pods: Vec<PodStatus>,
    /// The Pods of which there is nothing to report until a check has finished.
    unsettled: Vec<Text>,
}

impl Checked {
    pub fn is_unsettled(&self, pod: &str) -> bool {
        self.unsettled.iter().any(|it| **it == *pod)
    }
}

/// One backend's check.
pub(super) struct PodChecks<'a, 'b> {
    pub view: View<'a, 'b>,
    pub backend: &'b Text,
    pub check: &'b Check,
}

/// The Pods of the backend whose last check had an answer.
type Answering<'b> = [(CheckKey, &'b CheckResults)];

impl<'b> PodChecks<'_, 'b> {
    /// Withdraws each candidate that does not pass.
    pub fn apply(&self, candidates: &mut [Candidate], timers: &mut Timers) -> Checked {
        // The jobs are compared with those that run, and the first failure is the one that is named.
        candidates.sort_by_key(|it| &it.pod.key.name);
        let mut checked = Checked::default();
        for candidate in candidates.iter() {
            self.add_job(candidate, &mut checked);
        }
        let answering: Vec<_> = checked
            .jobs
            .iter()
            .filter_map(|job| Some((job.key.clone(), self.results(&job.key)?)))
            .filter(|(_, results)| results.answering_since().is_some())
            .collect();
        let has_passing = candidates
            .iter()
            .any(|it| it.exclusion.is_none() && self.verdict(it.pod) == Some(Ok(())));
        let mut first_failure = None;
        for candidate in candidates.iter_mut() {
            let pod = candidate.pod;
            let timing = self.results(&self.key(pod)).and_then(|it| it.times);
            let stays = match (self.verdict(pod), timing) {
                (Some(Ok(())), _) => continue,
                (None, _) => {
                    let stays = self.is_active(pod)
                        || (self.view.is_trial && self.view.published.has_ready(pod));
                    checked.is_assumed |= stays;
                    stays
                }
                (Some(Err(failure)), Some(timing)) if self.is_active(pod) && candidate.serving => {
                    if timing.answering_since.is_none() {
                        self.outlasts_silence(pod, timing, &answering, &mut checked, timers)
                    } else if failure.is_silence() {
                        // It has stayed through a silence, and is on its way to `successThreshold`.
                        checked.is_assumed = true;
                        true
                    } else {
                        !has_passing
                            && self.awaits_successor(pod, timing, &answering, &mut checked, timers)
                    }
                }
                (Some(Err(_)), _) => false,
            };
            match self.verdict(pod) {
                _ if stays => {}
                Some(Err(failure)) => {
                    if candidate.exclusion.is_none() {
                        first_failure
                            .get_or_insert_with(|| format!("Pod {}: {failure}", pod.key.name));
                    }
                    candidate.withdraw(Exclusion::FailsCheck(failure));
                }
                _ => candidate.withdraw(Exclusion::Unchecked),
            }
        }
        if let Some(failure) = first_failure
            && candidates.iter().all(|it| it.exclusion.is_some())
            && !checked.is_undecided
        {
            checked
                .problem
                .get_or_insert(format!("no ready Pod passes its check; {failure}"));
        }
        checked
    }

    /// Unready Pods are checked too. Their answers show that the network works.
    fn add_job(&self, candidate: &Candidate, checked: &mut Checked) {
        let pod = candidate.pod;
        let mut addresses = self
            .view
            .service
            .families
            .iter()
            .filter_map(|&it| pod.ip(it));
        let (Some(Ok(ip)), Ok(port), false) = (
            addresses.next().map(|it| it.parse()),
            self.check.port.on(Some(pod)),
            matches!(candidate.exclusion, Some(Exclusion::Absent(_))),
        ) else {
            return;
        };
        let key = self.key(pod);
        if self.view.observed.unchecked.contains(&key) {
            let problem = || places::none_for(format!("Pod {}", pod.key.name));
            checked.problem.get_or_insert_with(problem);
        } else if self
            .results(&key)
            .is_none_or(|it| it.times.is_none() && it.verdict.is_none())
        {
            checked.is_undecided = true;
            checked.unsettled.push(pod.key.name.clone());
        }
        checked.jobs.push(CheckJob {
            key,
            host: Host::Ip(ip),
            address: SocketAddr::new(ip, port),
            check: self.check.clone(),
        });
    }

    /// Silence is a Pod's own fault only if another Pod has answered both before and after one of its silent checks.
    /// Otherwise the network may have failed between the two, or just be coming back.
    fn outlasts_silence(
        &self,
        pod: &Pod,
        silence: CheckTimes,
        answering: &Answering,
        checked: &mut Checked,
        timers: &mut Timers,
    ) -> bool {
        for (key, other) in answering {
            let Some(since) = other.answering_since() else {
                continue;
            };
            // By then the check that was under way has ended, and so has one that began after that first answer.
            let proof_at = silence
                .verdict_since
                .max(since + self.check.schedule.deadline * 2);
            let is_asked_since = silence.last_began >= since;
            if is_asked_since && other.is_newer_than(proof_at) {
                return false;
            } else if !is_asked_since {
                timers.awaited_checks.insert(self.key(pod));
            } else if self.view.now.instant < proof_at {
                checked.changes_at = earliest(checked.changes_at, Some(proof_at));
            } else {
                timers.awaited_checks.insert(key.clone());
            }
        }
        if answering.is_empty() {
            checked.is_assumed = true;
            checked.problem.get_or_insert_with(|| {
                "every Pod is silent, so the endpoints stay: see that no NetworkPolicy or fault of the network keeps Trimtab's checks out".into()
            });
        }
        true
    }

    /// Whether another Pod may have taken the role, and has yet to be asked.
    fn awaits_successor(
        &self,
        pod: &Pod,
        refusal: CheckTimes,
        answering: &Answering,
        checked: &mut Checked,
        timers: &mut Timers,
    ) -> bool {
        let own = self.key(pod);
        let until = refusal.verdict_since + SUCCESSION;
        let mut unasked = answering
            .iter()
            .filter(|(key, it)| *key != own && !it.is_newer_than(refusal.verdict_since))
            .peekable();
        if self.view.now.instant >= until || unasked.peek().is_none() {
            return false;
        }
        timers
            .awaited_checks
            .extend(unasked.map(|(key, _)| key.clone()));
        checked.changes_at = earliest(checked.changes_at, Some(until));
        true
    }

    /// For the status, once `maxActive` has chosen among `candidates`.
    pub fn report(&self, candidates: &[Candidate], checked: &mut Checked, timers: &mut Timers) {
        let chosen = candidates.iter().find(|it| it.exclusion.is_none());
        let mut pods = Vec::new();
        for candidate in candidates {
            let Some(verdict) = self.verdict(candidate.pod) else {
                continue;
            };
            let rival = candidate.exclusion == Some(Exclusion::BeyondMaxActive(1))
                && chosen.is_some_and(|it| self.is_rival(candidate.pod, it.pod, checked, timers));
            pods.push(PodStatus {
                name: candidate.pod.key.name.to_string(),
                passes: verdict.is_ok(),
                message: verdict.err().map(|it| it.to_string()),
                rival,
            });
        }
        pods.sort_by(|a, b| (!a.passes, &a.name).cmp(&(!b.passes, &b.name)));
        pods.truncate(MOST_REPORTED);
        checked.pods = pods;
    }

    /// In an orderly switch the successor may be asked first. It is a rival only if `chosen` passes after that.
    fn is_rival(
        &self,
        pod: &Pod,
        chosen: &Pod,
        checked: &mut Checked,
        timers: &mut Timers,
    ) -> bool {
        let key = self.key(pod);
        let chosen = self.key(chosen);
        let (Some(own), Some(others)) = (self.results(&key), self.results(&chosen)) else {
            return false;
        };
        let is_asked = own
            .times
            .is_none_or(|it| others.is_newer_than(it.verdict_since));
        let was_rival = self.view.observed.timers.rivals.contains(&key);
        let is_rival = was_rival || (is_asked && others.has_just_passed());
        if is_rival {
            timers.rivals.insert(key);
        } else if !is_asked {
            timers.awaited_checks.insert(chosen);
            checked.unsettled.push(pod.key.name.clone());
        }
        is_rival
    }

    fn key(&self, pod: &Pod) -> CheckKey {
        CheckKey::pod(self.backend, &pod.target)
    }

    fn results(&self, key: &CheckKey) -> Option<&'b CheckResults> {
        let observed = self.view.observed;
        let results = observed.checks.get(key);
        results.filter(|_| !observed.unchecked.contains(key))
    }

    fn verdict(&self, pod: &Pod) -> Option<Result<(), Failure>> {
        match self.check.port.on(Some(pod)) {
            Ok(_) => self.results(&self.key(pod))?.verdict.clone(),
            Err(name) => Some(Err(Failure::Answer(format!(
                "it has no TCP port named {name}"
            )))),
        }
    }

    /// Whether it takes traffic under this very check.
    fn is_active(&self, pod: &Pod) -> bool {
        !self.view.is_trial
            && self.view.published.backend == Some(self.backend)
            && self.view.published.has_serving(pod)
    }
}
