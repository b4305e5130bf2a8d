//! Reads Kubernetes objects from text, as kubectl does.

use std::{io, path::Path};

use anyhow::{Context, ensure};
use serde_json::Value;

use crate::files;

/// Every object in `file`, each with a kind and an API version. `-` is standard input.
pub fn read(file: &Path) -> anyhow::Result<Vec<Value>> {
    let text = if file.as_os_str() == "-" {
        files::text_from(io::stdin())
    } else {
        files::read_text(file)
    };
    let objects = parse(&text?).map_err(anyhow::Error::msg)?;
    for (object, number) in objects.iter().zip(1..) {
        check_type(object).with_context(|| format!("object {number}"))?;
    }
    Ok(objects)
}

fn check_type(object: &Value) -> anyhow::Result<()> {
    for field in ["kind", "apiVersion"] {
        let is_given = object[field].as_str().is_some_and(|it| !it.is_empty());
        ensure!(is_given, "it has no {field}");
    }
    Ok(())
}

/// Refuses an object that is nearly a `kind` of `api_version`, which would be passed over as some other kind.
pub fn refuse_near_miss(object: &Value, kind: &str, api_version: &str) -> anyhow::Result<()> {
    let given = object["kind"].as_str().unwrap_or_default();
    let singular = given.trim().to_ascii_lowercase().replace("ies", "y");
    if singular.trim_end_matches('s').eq_ignore_ascii_case(kind) {
        ensure!(given == kind, "kind is {given:?}: expected {kind}");
        ensure!(
            object["apiVersion"] == api_version,
            "this {kind} has apiVersion {}, and only {api_version} is read",
            object["apiVersion"]
        );
        ensure!(
            !object["metadata"]["name"].is_null(),
            "this {kind} has no metadata.name"
        );
    }
    Ok(())
}

/// The objects in YAML or JSON `text`, with lists unpacked. An error quotes none of the text, which may be a Secret's.
pub fn parse(text: &str) -> Result<Vec<Value>, String> {
    let text = &without_byte_order_marks(text);
    // A run of JSON objects, as `jq` prints, is not YAML.
    let as_json: Result<Vec<Value>, _> = serde_json::Deserializer::from_str(text)
        .into_iter()
        .collect();
    // Kubernetes reads YAML 1.1, where a file mode such as 0644 is octal and a repeated key is allowed.
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        with_snippet: false,
        // Callers limit the text's size, and that bounds all of these. The limits on nesting and on aliases stay.
        budget: serde_saphyr::budget! {
            max_documents: usize::MAX,
            max_events: 4 * text.len() + 1000,
            max_nodes: 2 * text.len() + 1000,
        },
    };
    let documents = as_json
        .or_else(|_| serde_saphyr::from_multiple_with_options(text, options))
        .map_err(|error| {
            error
                .to_string()
                .lines()
                .next()
                .unwrap_or_default()
                .to_owned()
        })?;
    Ok(documents.into_iter().flat_map(unpack).collect())
}

/// Files that were saved with a mark and then joined have one at the start of each document.
fn without_byte_order_marks(text: &str) -> String {
    let mut is_at_start = true;
    let mut clean = String::with_capacity(text.len());
    for line in text.split_inclusive('\n') {
        let bare = line.trim_start_matches('\u{feff}');
        let is_separator = bare.starts_with("---");
        let begins_document = is_at_start || is_separator || bare.starts_with('{');
        clean.push_str(if begins_document { bare } else { line });
        is_at_start = is_separator;
    }
    clean
}

/// The objects in a document. A typed list, as the API server sends one, need not repeat its items' kind.
fn unpack(mut document: Value) -> Vec<Value> {
    let items = match &mut document {
        Value::Null => return Vec::new(),
        Value::Array(items) => std::mem::take(items),
        other => match other.get_mut("items") {
            Some(Value::Array(items)) => std::mem::take(items),
            _ => return vec![document],
        },
    };
    let kind = document["kind"].as_str().unwrap_or_default();
    let item_kind = kind.strip_suffix("List").unwrap_or(kind);
    let with_type = |mut item: Value| {
        let is_untyped = item["kind"].is_null() && item["apiVersion"].is_null();
        if item.is_object() && is_untyped && !item_kind.is_empty() {
            item["kind"] = item_kind.into();
            item["apiVersion"] = document["apiVersion"].clone();
        }
        item
    };
    items.into_iter().map(with_type).flat_map(unpack).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn neither_many_documents_nor_many_fields_are_refused() {
        let document = format!("---\na: [{}]\n", "1,".repeat(200));
        assert_eq!(parse(&document.repeat(1500)).map(|it| it.len()), Ok(1500));
    }

    #[test]
    fn every_usual_form_gives_the_same_objects() {
        for text in [
            "a: 420\n---\na: 2\n",
            "\u{feff}---\r\n# nothing\r\n---\r\na: 0644\r\n---\r\na: 2\r\n---\r\n",
            r#"{"a": 420} {"a": 2}"#,
            r#" [{"a": 420}, {"a": 2}]"#,
            "kind: List\nitems: [{a: 420}, {a: 2}]",
            "kind: List\nitems: [{kind: List, items: [{a: 420}]}, {items: []}, {a: 2}]",
            "\u{feff}a: 420\n---\n\u{feff}a: 2\n",
            "\u{feff}---\na: 420\n\u{feff}---\na: 2\n",
            "\u{feff}{\"a\": 420}\n\u{feff}{\"a\": 2}\n",
        ] {
            assert_eq!(
                parse(text),
                Ok(vec![json!({ "a": 420 }), json!({ "a": 2 })]),
                "{text}"
            );
        }
    }
}
