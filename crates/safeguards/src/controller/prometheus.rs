//! Asks Prometheus whether a query returns anything.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};
use trimtab_common::{
    client::{ServerUrl, post_form},
    text::one_line,
};

const DEADLINE: Duration = Duration::from_secs(10);
/// An answer that passes is a few dozen bytes.
const LONGEST_ANSWER: usize = 1 << 20;
const LONGEST_ERROR: usize = 200;
/// A range is looked at in steps of at least this many seconds, and at most so many. Prometheus allows 11,000.
const SHORTEST_STEP: i64 = 5;
const MOST_STEPS: i64 = 1000;

#[derive(Deserialize)]
struct Answer {
    data: Option<Data>,
    error: Option<String>,
    #[serde(default)]
    warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Data {
    result: Vec<IgnoredAny>,
}

/// Now, or at any time from `since` on.
pub(super) async fn returns_anything(
    server: &ServerUrl,
    query: &str,
    since: Option<Timestamp>,
) -> Result<bool, String> {
    let Some(since) = since else {
        return ask(server, "/api/v1/query", &[("query", query)]).await;
    };
    let end = Timestamp::now().as_second();
    let start = since.as_second().min(end);
    let step = SHORTEST_STEP.max((end - start) / MOST_STEPS);
    let [start, end, step] = [start, end, step].map(|it| it.to_string());
    let form = [
        ("query", query),
        ("start", &start),
        ("end", &end),
        ("step", &step),
    ];
    ask(server, "/api/v1/query_range", &form).await
}

async fn ask(server: &ServerUrl, path: &str, form: &[(&str, &str)]) -> Result<bool, String> {
    let exchange = tokio::time::timeout(DEADLINE, post_form(server, path, form, LONGEST_ANSWER));
    let (status, body) = exchange
        .await
        .unwrap_or_else(|_| Err(format!("timed out after {} s", DEADLINE.as_secs())))
        .map_err(|why| format!("no answer from {server}: {why}"))?;
    let quote = |text: &str| one_line(&text[..text.floor_char_boundary(LONGEST_ERROR)]);
    match serde_json::from_slice(&body) {
        Ok(Answer {
            error: Some(why), ..
        }) => Err(format!("Prometheus says: {}", quote(&why))),
        Ok(Answer {
            data: Some(data),
            warnings,
            ..
        }) if status.is_success() => match warnings.first() {
            // As when Thanos cannot reach a store: what is missing may be the trouble.
            Some(why) if data.result.is_empty() => Err(format!("Prometheus warns: {}", quote(why))),
            _ => Ok(!data.result.is_empty()),
        },
        _ => Err(format!(
            "{server} answers {status}, and not as Prometheus does"
        )),
    }
}
