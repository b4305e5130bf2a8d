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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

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
