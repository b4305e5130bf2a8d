//! Direct access to the lab's etcd, through its JSON gateway.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::network::http_agent;

/// etcd takes at most 128 operations and 1.5 MiB in a transaction.
const BATCH: usize = 100;

/// Stores objects under their keys, unvalidated. The API server reads JSON as well as protobuf.
pub fn put(url: &str, objects: impl IntoIterator<Item = (String, Value)>) {
    let mut puts = objects.into_iter().map(|(key, object)| {
        json!({ "requestPut": { "key": BASE64_STANDARD.encode(key), "value": BASE64_STANDARD.encode(object.to_string()) } })
    });
    for batch in std::iter::repeat_with(|| puts.by_ref().take(BATCH).collect::<Vec<_>>())
        .take_while(|batch| !batch.is_empty())
    {
        call(url, "txn", &json!({ "success": batch }));
    }
}

/// Discards all history, so that a watch from the past gets 410 Gone.
pub fn compact(url: &str) {
    let now = call(url, "range", &json!({ "key": BASE64_STANDARD.encode("/") }));
    call(url, "compaction", &json!({ "revision": now["header"]["revision"] }));
}

fn call(url: &str, method: &str, body: &Value) -> Value {
    let mut response =
        http_agent().post(format!("{url}/v3/kv/{method}")).send(body.to_string()).expect("etcd answers");
    let answer = response.body_mut().read_to_string().expect("etcd answers");
    assert!(response.status().is_success(), "etcd: {answer}");
    serde_json::from_str(&answer).expect("JSON")
}
