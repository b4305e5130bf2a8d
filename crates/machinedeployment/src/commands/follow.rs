//! `rollout status`: watches one deployment or guarded Cluster until its rollout ends.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, bail, ensure};
use serde::Deserialize;
use serde_json::Value;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep_until},
};
use trimtab_common::{
    Api, Collection, cli,
    command::{Outcome, Output},
    text::one_line,
    watch::{Event, Source, WatchStatus},
};
use trimtab_safeguards::{Kind, SubjectKey};

use crate::{
    model::{CLUSTERS, Cluster, DEPLOYMENTS, MachineDeployment},
    plan::deployment::rollout_status::{Ending, cluster_progress, progress, was_rolled_back},
};

/// An API server that is starting may refuse everybody until it has read the roles.
const LONGEST_REFUSAL: Duration = Duration::from_secs(30);

pub async fn run(
    api: &Api,
    key: &SubjectKey,
    timeout: Option<Duration>,
    output: Output,
) -> anyhow::Result<ExitCode> {
    let deadline = timeout
        .filter(|timeout| !timeout.is_zero())
        .map(|timeout| Instant::now() + timeout);
    let mut follower = Follower {
        key,
        output,
        last_seen: None,
        line: "the API server has not answered".into(),
    };
    let ending = follower.follow(api, deadline).await?;
    output.print(&Outcome::new(&key.object, follower.line))?;
    // 2 is every subcommand's status for an error.
    Ok(ExitCode::from(match ending {
        Ending::Done => 0,
        Ending::Stalled => 1,
        Ending::TimedOut => 3,
    }))
}

struct Follower<'a> {
    key: &'a SubjectKey,
    output: Output,
    last_seen: Option<Value>,
    /// How the rollout stands.
    line: String,
}

impl Follower<'_> {
    fn kind(&self) -> &'static Collection {
        match self.key.kind {
            Kind::Cluster => &CLUSTERS,
            Kind::Deployment => &DEPLOYMENTS,
        }
    }

    async fn follow(&mut self, api: &Api, deadline: Option<Instant>) -> anyhow::Result<Ending> {
        let key = &self.key.object;
        let selection = self.kind().within(&key.namespace).named(&key.name);
        if let Some(ending) = self.look_once(api, &selection).await? {
            return Ok(ending);
        }

        let source = Source::json(selection, |object: Value| object);
        let (reports, status) = watch::channel(WatchStatus::default());
        let (sender, mut updates) = mpsc::unbounded_channel();
        let mut listed = None;
        let watching = trimtab_common::watch::follow(&source, api, &reports, |event| match event {
            Event::Init => listed = None,
            Event::InitApply(object) => listed = Some(object),
            Event::InitDone => drop(sender.send(listed.take())),
            Event::Apply(object) => drop(sender.send(Some(object))),
            Event::Delete(_) => drop(sender.send(None)),
        });
        let refusal = lasting_refusal(status.clone());
        tokio::pin!(watching, refusal);
        loop {
            tokio::select! {
                biased;
                Some(state) = updates.recv() => {
                    if let Some(ending) = self.observe(state.as_ref())? {
                        return Ok(ending);
                    }
                }
                () = reach(deadline) => {
                    self.line = match &status.borrow().problem {
                        Some(problem) => format!("timed out: {}; {problem}", self.line),
                        None => format!("timed out: {}", self.line),
                    };
                    return Ok(Ending::TimedOut);
                }
                problem = &mut refusal => bail!(problem),
                () = &mut watching => bail!("the watch has ended"),
            }
        }
    }

    /// A wrong credential, a missing right or a missing CRD fails at once. The watch waits out any other fault.
    async fn look_once(
        &mut self,
        api: &Api,
        selection: &Collection,
    ) -> anyhow::Result<Option<Ending>> {
        match api.list::<Value>(selection).await {
            Ok(found) => self.observe(found.first()),
            Err(error) if matches!(error.code(), Some(400 | 401 | 403 | 404)) => {
                Err(error).with_context(|| format!("cannot list {selection}"))
            }
            Err(_) => Ok(None),
        }
    }

    /// Takes in the object's next state, which is none if it does not exist.
    fn observe(&mut self, state: Option<&Value>) -> anyhow::Result<Option<Ending>> {
        let key = self.key;
        let Some(state) = state else {
            ensure!(self.last_seen.is_none(), "{key} has been deleted");
            bail!(
                "there is no {} {:?} in namespace {:?}",
                self.kind().resource().kind,
                key.object.name,
                key.object.namespace
            );
        };
        let before = self.last_seen.as_ref().unwrap_or(state);
        ensure!(
            before["metadata"]["uid"] == state["metadata"]["uid"],
            "{key} has been deleted"
        );
        let judged = match key.kind {
            Kind::Cluster => judge_cluster(state),
            Kind::Deployment => judge_deployment(before, state),
        };
        let (line, ending) = judged.with_context(|| format!("cannot follow {key}"))?;
        if ending.is_none() && line != self.line {
            if self.output.is_text() {
                cli::print(one_line(&line));
            } else {
                eprintln!("{}", one_line(&line));
            }
        }
        self.line = line;
        self.last_seen = Some(state.clone());
        Ok(ending)
    }
}

fn judge_cluster(state: &Value) -> anyhow::Result<(String, Option<Ending>)> {
    let version = state["spec"]["topology"]["version"].as_str();
    cluster_progress(&Cluster::from_json(state.clone())?, version)
        .context("no RolloutPolicy guards it whole: name one of its deployments")
}

fn judge_deployment(before: &Value, state: &Value) -> anyhow::Result<(String, Option<Ending>)> {
    let deployment = MachineDeployment::deserialize(state)?;
    // A pipeline must not take a rollback's success for that of its own change.
    if was_rolled_back(&MachineDeployment::deserialize(before)?, &deployment) {
        let line = "stalled, and rolled back to the last good revision";
        return Ok((line.into(), Some(Ending::Stalled)));
    }
    Ok(progress(&deployment))
}

async fn reach(deadline: Option<Instant>) {
    match deadline {
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}

/// Ends, with the server's reason, once the watch has been refused for too long to be worth another try.
async fn lasting_refusal(mut status: watch::Receiver<WatchStatus>) -> String {
    let mut give_up_at = None;
    loop {
        give_up_at = if status.borrow_and_update().is_refused {
            give_up_at.or(Some(Instant::now() + LONGEST_REFUSAL))
        } else {
            None
        };
        tokio::select! {
            Ok(()) = status.changed() => {}
            () = reach(give_up_at) => return status.borrow().problem.clone().unwrap_or_default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_refusal_that_lasts_ends_the_wait() {
        let (reports, status) = watch::channel(WatchStatus::default());
        let started = Instant::now();
        let script = async {
            for (problem, is_refused, seconds) in [
                ("starting (403)", true, 29),
                ("unavailable (503)", false, 1000),
                ("expired (401)", true, 10),
                ("forbidden (403)", true, 100),
            ] {
                reports.send_replace(WatchStatus {
                    synced: true,
                    problem: Some(problem.into()),
                    is_refused,
                });
                tokio::time::sleep(Duration::from_secs(seconds)).await;
            }
        };
        let outcome = async { (lasting_refusal(status).await, started.elapsed().as_secs()) };
        let (outcome, ()) = tokio::join!(outcome, script);
        assert_eq!(outcome, ("forbidden (403)".into(), 29 + 1000 + 30));
    }
}
