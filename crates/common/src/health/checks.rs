//! The conditions of readiness, and the routes that report them beside the metrics.

use std::sync::{Arc, LazyLock};

use axum::{Router, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};
use parking_lot::Mutex;
use slab::Slab;

use crate::{metrics, metrics::IntGauge};

static READY: LazyLock<IntGauge> =
    LazyLock::new(|| metrics::plain_gauge("trimtab_ready", "1 while /readyz passes."));

/// The process is ready while none of its checks names a problem.
#[derive(Clone, Default)]
pub(crate) struct Health(Arc<Mutex<Slab<Option<String>>>>);

/// One condition of readiness. It ends when dropped.
pub struct Check {
    health: Health,
    slot: usize,
}

impl Health {
    /// Adds a check that fails with `problem` until told otherwise.
    pub fn check(&self, problem: impl Into<String>) -> Check {
        Check {
            slot: self.0.lock().insert(Some(problem.into())),
            health: self.clone(),
        }
    }

    pub fn problems(&self) -> Vec<String> {
        self.0
            .lock()
            .iter()
            .filter_map(|(_, problem)| problem.clone())
            .collect()
    }

    pub fn routes(&self) -> Router {
        let for_metrics = self.clone();
        let for_readiness = self.clone();
        let metrics = async move || {
            READY.set(for_metrics.problems().is_empty().into());
            ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], metrics::render())
        };
        let readiness = async move || match &for_readiness.problems()[..] {
            [] => (StatusCode::OK, "ok\n".to_owned()),
            problems => (StatusCode::SERVICE_UNAVAILABLE, problems.join("\n") + "\n"),
        };
        Router::new()
            .route("/metrics", get(metrics))
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(readiness))
    }
}

impl Check {
    /// Records what is wrong now, if anything, and says whether that has changed.
    pub fn report(&self, problem: Option<String>) -> bool {
        let mut checks = self.health.0.lock();
        let changed = checks[self.slot] != problem;
        checks[self.slot] = problem;
        changed
    }
}

impl Drop for Check {
    fn drop(&mut self) {
        self.health.0.lock().remove(self.slot);
    }
}
