//! Direct access to the lab's etcd, through its JSON gateway.

use std::{
    io::{BufRead, BufReader},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{items, network::http_agent, text};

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

/// The revision of the latest write.
pub fn revision(url: &str) -> u64 {
    number(
        &call(url, "range", &json!({ "key": BASE64_STANDARD.encode("/") }))["header"]["revision"],
    )
}

/// Discards the history before `revision`, so that a watch from there gets 410 Gone.
pub fn compact(url: &str, revision: u64) {
    call(url, "compaction", &json!({ "revision": revision }));
}

/// Gives `handle` every write there has been, in order and for ever, through restarts of etcd: its revision,
/// its key, and the object. That is null for a deletion, and for what is not stored as JSON.
pub fn follow(url: &str, mut handle: impl FnMut(u64, String, Value)) -> ! {
    let mut next = 1;
    let everything = BASE64_STANDARD.encode([0]);
    let bytes = |field: &Value| BASE64_STANDARD.decode(text(field)).expect("base64");
    loop {
        let request = json!({ "create_request": { "key": everything, "range_end": everything, "start_revision": next } });
        let response = http_agent()
            .post(format!("{url}/v3/watch"))
            .send(request.to_string());
        let lines = response
            .into_iter()
            .flat_map(|it| BufReader::new(it.into_body().into_reader()).lines());
        for message in lines.map_while(|line| serde_json::from_str::<Value>(&line.ok()?).ok()) {
            assert!(
                message["result"]["compact_revision"].is_null(),
                "revision {next} has been compacted"
            );
            for entry in items(&message["result"]["events"]).map(|event| &event["kv"]) {
                let revision = number(&entry["mod_revision"]);
                let key = String::from_utf8(bytes(&entry["key"]));
                handle(
                    revision,
                    key.expect("text"),
                    serde_json::from_slice(&bytes(&entry["value"])).unwrap_or_default(),
                );
                next = revision + 1;
            }
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// The gateway writes 64-bit numbers as text.
fn number(field: &Value) -> u64 {
    text(field).parse().expect("a number")
}

fn call(url: &str, method: &str, body: &Value) -> Value {
    let mut response = http_agent()
        .post(format!("{url}/v3/kv/{method}"))
        .send(body.to_string())
        .expect("etcd answers");
    let answer = response.body_mut().read_to_string().expect("etcd answers");
    assert!(response.status().is_success(), "etcd: {answer}");
    serde_json::from_str(&answer).expect("JSON")
}
