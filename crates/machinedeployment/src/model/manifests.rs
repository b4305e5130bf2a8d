//! Reads Kubernetes objects from text, as kubectl does.

use serde_json::Value;

/// The objects in YAML or JSON `text`, with lists unpacked. An error quotes none of the text, which may be a Secret's.
pub fn parse(text: &str) -> Result<Vec<Value>, String> {
    let text = text.trim_start_matches('\u{feff}');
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
    let unpack = |mut document: Value| match document
        .get_mut("items")
        .filter(|it| it.is_array())
        .map(Value::take)
        .unwrap_or(document)
    {
        Value::Array(items) => items,
        Value::Null => Vec::new(),
        object => vec![object],
    };
    Ok(documents.into_iter().flat_map(unpack).collect())
}

/// The paths of the fields of `object` that `schema` does not know. `all` is the `OpenAPI` v3 document that it is from.
pub fn unknown_fields(object: &Value, schema: &Value, all: &Value) -> Vec<String> {
    let reference = schema["allOf"][0]["$ref"]
        .as_str()
        .or(schema["$ref"].as_str());
    let schema = reference
        .and_then(|path| all.pointer(path.trim_start_matches('#')))
        .unwrap_or(schema);
    let below = |step: String, value: &Value, schema: &Value| -> Vec<String> {
        unknown_fields(value, schema, all)
            .iter()
            .map(|rest| format!("{step}{rest}"))
            .collect()
    };
    match (object, schema["properties"].as_object()) {
        (Value::Array(items), _) => items
            .iter()
            .enumerate()
            .flat_map(|(position, item)| below(format!("[{position}]"), item, &schema["items"]))
            .collect(),
        (Value::Object(fields), Some(known)) => fields
            .iter()
            .flat_map(|(name, value)| match known.get(name) {
                Some(schema) => below(format!(".{name}"), value, schema),
                None if schema["x-kubernetes-preserve-unknown-fields"] == true => Vec::new(),
                None => vec![format!(".{name}")],
            })
            .collect(),
        _ => Vec::new(),
    }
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
        ] {
            assert_eq!(
                parse(text),
                Ok(vec![json!({ "a": 420 }), json!({ "a": 2 })]),
                "{text}"
            );
        }
    }
}
