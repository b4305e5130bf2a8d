//! Asks the API server whether we may write, so that a missing right shows at start and not at the
//! first change, hours later. A missing right to read shows by itself, in the watch.

use std::{fmt, time::Duration};

use http::Method;
use k8s_openapi::api::{authorization::v1::SelfSubjectAccessReview, core::v1::Event};
use serde_json::json;
use tracing::{debug, error, info};

use crate::{Api, ApiError, Collection, health::Check};

const RECHECK_PERIOD: Duration = Duration::from_secs(5);

/// One verb on one resource.
#[derive(Clone, Debug)]
pub struct Permission {
    verb: &'static str,
    collection: Collection,
    subresource: &'static str,
}

/// Each of `verbs` on `collection`, in its namespace and for its name where it has them.
pub fn on(collection: &Collection, verbs: &[&'static str]) -> Vec<Permission> {
    verbs
        .iter()
        .map(|verb| Permission {
            verb,
            collection: collection.clone(),
            subresource: "",
        })
        .collect()
}

/// `verb` on a subresource of `collection`.
pub fn on_subresource(
    collection: &Collection,
    subresource: &'static str,
    verb: &'static str,
) -> Vec<Permission> {
    vec![Permission {
        verb,
        collection: collection.clone(),
        subresource,
    }]
}

/// What it takes to record Events in `namespace`, or in all if that is empty.
pub fn for_events(namespace: &str) -> Vec<Permission> {
    on(
        &Collection::of::<Event>().within(namespace),
        &["create", "patch"],
    )
}

impl Permission {
    async fn is_granted(&self, api: &Api) -> Result<bool, ApiError> {
        let resource = self.collection.resource();
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": { "resourceAttributes": {
                "verb": self.verb,
                "group": resource.group,
                "resource": resource.plural,
                "subresource": self.subresource,
                "namespace": self.collection.namespace(),
                "name": self.collection.name(),
            }},
        });
        let answer = api
            .send_json(
                Method::POST,
                &Collection::of::<SelfSubjectAccessReview>(),
                &[],
                &review,
            )
            .await?;
        Ok(answer["status"]["allowed"] == true)
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.collection)?;
        if !self.subresource.is_empty() {
            write!(f, "/{}", self.subresource)?;
        }
        self.collection
            .namespace()
            .map_or(Ok(()), |namespace| write!(f, " in namespace {namespace}"))
    }
}

/// Keeps `check` failing while any of `needed` is missing. Looks again after each forbidden request.
pub(crate) async fn monitor(api: Api, needed: Vec<Permission>, check: Check) {
    loop {
        let answers =
            futures::future::try_join_all(needed.iter().map(|right| right.is_granted(&api))).await;
        let settled = match answers {
            Ok(answers) => {
                let missing = needed.iter().zip(answers).filter(|(_, granted)| !granted);
                let missing: Vec<_> = missing.map(|(right, _)| right.to_string()).collect();
                let problem = if missing.is_empty() {
                    None
                } else {
                    Some(format!("missing permission to {}", missing.join(", ")))
                };
                match (check.report(problem.clone()), problem) {
                    (true, Some(problem)) => error!("{problem}"),
                    (true, None) => debug!("every permission to write is granted"),
                    (false, _) => {}
                }
                missing.is_empty()
            }
            Err(error) if error.code() == Some(403) => {
                info!("cannot check our own permissions, so assuming them: {error}");
                return;
            }
            Err(error) => {
                debug!("cannot check our own permissions yet: {error}");
                false
            }
        };
        tokio::time::sleep(RECHECK_PERIOD).await;
        if settled {
            api.forbidden().await;
        }
    }
}
