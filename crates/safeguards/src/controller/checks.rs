//! Makes a subject's checks, for as long as its decision wants them.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use trimtab_common::{Key, Reconciler, Writer, text::one_line};

use super::{context::Context, prometheus, state::State};
use crate::plan::{
    checks,
    status::NO_PROMETHEUS,
    subject::{Checked, Stage, SubjectKey},
};

const PERIOD: Duration = Duration::from_secs(5);

pub(super) struct CheckReconciler(pub Arc<Context>);

/// All that is asked for one subject.
struct Questions {
    stage: Stage,
    /// Each check's description, and its query.
    queries: Vec<(String, Result<String, String>)>,
    since: Option<Timestamp>,
}

fn questions(state: &State, key: &SubjectKey) -> Option<Questions> {
    let member = state.decisions.get(key)?;
    let wanted = member.decision.wants_checks?;
    let mut queries = Vec::new();
    for name in &member.subject.policies {
        let policy = state.policies.get(&Key::global(name));
        for check in policy
            .iter()
            .flat_map(|it| &it.rules)
            .flat_map(|it| &it.checks)
        {
            let description = format!("the check {} of RolloutPolicy {name}", check.name);
            queries.push((description, check.query_for(member.subject)));
        }
    }
    Some(Questions {
        stage: wanted,
        queries,
        since: checks::unwatched_since(member.subject),
    })
}

impl Reconciler for CheckReconciler {
    type Key = SubjectKey;

    /// Each decision that wants checks brings its key.
    fn keys(&self) -> Vec<SubjectKey> {
        let state = self.0.state.lock();
        let wanting = state
            .decisions
            .all()
            .filter(|it| it.decision.wants_checks.is_some());
        wanting.map(|it| it.subject.key.clone()).collect()
    }

    async fn reconcile(&self, key: &SubjectKey, _: &Writer) -> anyhow::Result<Option<Duration>> {
        let Some(asked) = questions(&self.0.state.lock(), key) else {
            return Ok(None);
        };
        let checked = Checked {
            stage: asked.stage,
            outcome: self.ask(&asked).await,
        };
        let mut state = self.0.state.lock();
        let is_current = questions(&state, key)
            .is_some_and(|it| it.stage == asked.stage && it.queries == asked.queries);
        if is_current && state.checked.get(key) != Some(&checked) {
            state.checked.insert(key.clone(), checked);
            state.touch(key);
        }
        Ok(Some(PERIOD))
    }
}

impl CheckReconciler {
    /// Fails with the first that does not pass.
    async fn ask(&self, questions: &Questions) -> Result<(), String> {
        let server = self.0.settings.prometheus.as_ref().ok_or(NO_PROMETHEUS)?;
        for (description, query) in &questions.queries {
            let cannot = |why: &String| format!("{description} cannot be made: {why}");
            let query = query.as_ref().map_err(cannot)?;
            let outcome = prometheus::returns_anything(server, query, questions.since).await;
            if outcome.map_err(|why| cannot(&why))? {
                return Err(format!(
                    "{description} fails: `{}` returns something",
                    one_line(query)
                ));
            }
        }
        Ok(())
    }
}
