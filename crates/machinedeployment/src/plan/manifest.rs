//! What the API server would refuse in a manifest, by the schema that it publishes.
//!
//! A server-side dry run would say the same, but needs the right to write. The rules that CRDs and webhooks
//! add to the schema are in `validation`.

use regex::Regex;
use serde_json::{Map, Value};
use trimtab_common::names::{is_label_key, is_label_value, is_object_name};

/// Cluster API's schema requires these, and its webhook fills them in.
const DEFAULTED: [&str; 2] = ["spec.selector", "spec.rollout.strategy.type"];

/// A line for each mistake, which names its field. `document` is the `OpenAPI` v3 document that has `schema`.
pub fn mistakes(object: &Value, schema: &Value, document: &Value) -> Vec<String> {
    let mut check = Check {
        document,
        mistakes: Vec::new(),
    };
    check.value("", object, schema);
    check.metadata(&object["metadata"]);
    check.mistakes
}

/// kubectl sends `3.0` and `1e3` as whole numbers.
pub fn round_whole_numbers(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(round_whole_numbers),
        Value::Object(fields) => fields.values_mut().for_each(round_whole_numbers),
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number
                .as_f64()
                .and_then(|it| it.to_string().parse::<i64>().ok())
            {
                *number = whole.into();
            }
        }
        _ => {}
    }
}

struct Check<'a> {
    document: &'a Value,
    mistakes: Vec<String>,
}

impl Check<'_> {
    fn value(&mut self, path: &str, value: &Value, schema: &Value) {
        let reference = schema["allOf"][0]["$ref"]
            .as_str()
            .or(schema["$ref"].as_str());
        let schema = reference
            .and_then(|path| self.document.pointer(path.trim_start_matches('#')))
            .unwrap_or(schema);
        // The server drops an empty field, and keeps the status that it has.
        if value.is_null() || path == "status" {
            return;
        }
        if let Some(expected) = wrong_type(value, schema).or_else(|| wrong_value(value, schema)) {
            let shown = match value {
                Value::Array(items) => format!("a list of {}", items.len()),
                Value::Object(_) => "an object".into(),
                scalar => scalar.to_string().chars().take(80).collect(),
            };
            self.mistakes
                .push(format!("{path} is {shown}: expected {expected}"));
            return;
        }
        match value {
            Value::Array(items) => {
                for (position, item) in items.iter().enumerate() {
                    self.value(&format!("{path}[{position}]"), item, &schema["items"]);
                }
            }
            Value::Object(fields) => self.fields(path, fields, schema),
            _ => {}
        }
    }

    fn fields(&mut self, path: &str, fields: &Map<String, Value>, schema: &Value) {
        let below = |name: &str| match path {
            "" => name.to_owned(),
            _ => format!("{path}.{name}"),
        };
        let is_closed = schema["properties"].is_object()
            && schema["x-kubernetes-preserve-unknown-fields"] != true;
        for (name, value) in fields {
            match schema["properties"].get(name) {
                Some(schema) => self.value(&below(name), value, schema),
                None if is_closed => self.mistakes.push(format!("unknown field {}", below(name))),
                None => self.value(&below(name), value, &schema["additionalProperties"]),
            }
        }
        let required = schema["required"].as_array().into_iter().flatten();
        for name in required.filter_map(Value::as_str) {
            if fields.get(name).is_none_or(Value::is_null) && !DEFAULTED.contains(&&*below(name)) {
                self.mistakes.push(format!("{} is missing", below(name)));
            }
        }
    }

    /// The server has these rules for every kind, and no schema shows them.
    fn metadata(&mut self, metadata: &Value) {
        if let Some(name) = metadata["name"].as_str()
            && !is_object_name(name)
        {
            self.mistakes.push(format!(
                "metadata.name is {name:?}: expected lower-case letters, digits, inner dashes and dots"
            ));
        }
        if let Some(namespace) = metadata["namespace"].as_str()
            && !namespace.is_empty()
            && (!is_object_name(namespace) || namespace.contains('.') || namespace.len() > 63)
        {
            self.mistakes.push(format!(
                "metadata.namespace is {namespace:?}: expected up to 63 lower-case letters, digits and inner dashes"
            ));
        }
        for (key, value) in metadata["labels"].as_object().into_iter().flatten() {
            if !is_label_key(key) || !value.as_str().is_none_or(is_label_value) {
                self.mistakes.push(format!(
                    "metadata.labels has the malformed {key:?}: {value}"
                ));
            }
        }
        for (key, _) in metadata["annotations"].as_object().into_iter().flatten() {
            if !is_label_key(&key.to_lowercase()) {
                self.mistakes.push(format!(
                    "metadata.annotations has the malformed key {key:?}"
                ));
            }
        }
    }
}

/// What is expected, if `value` has another type.
fn wrong_type(value: &Value, schema: &Value) -> Option<String> {
    let is_int32 = value.as_i64().is_some_and(|it| i32::try_from(it).is_ok());
    let (holds, expected) = match (schema["type"].as_str(), schema["format"].as_str()) {
        _ if schema["x-kubernetes-int-or-string"] == true => (
            is_int32 || value.is_string(),
            "a whole number, or a percentage such as 25%",
        ),
        (Some("integer"), _) if value.is_string() => (false, "a whole number, without quotes"),
        (Some("integer"), Some("int32")) => (is_int32, "a whole number of up to 32 bits"),
        (Some("integer"), _) => (value.is_i64(), "a whole number"),
        (Some("boolean"), _) => (value.is_boolean(), "true or false, without quotes"),
        (Some("string"), Some("date-time")) => (
            value.as_str().is_some_and(is_time),
            "a time such as 2030-01-31T22:00:00Z",
        ),
        (Some("string"), _) => (value.is_string(), "a string, in quotes"),
        (Some("array"), _) => (value.is_array(), "a list"),
        (Some("object"), _) => (value.is_object(), "an object"),
        _ => return None,
    };
    if holds { None } else { Some(expected.into()) }
}

/// jiff reads more forms than RFC 3339's, and the server does not.
fn is_time(text: &str) -> bool {
    let form = Regex::new(r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)$");
    form.is_ok_and(|form| form.is_match(text)) && text.parse::<jiff::Timestamp>().is_ok()
}

/// What is expected, if `value` has the right type and breaks another rule.
fn wrong_value(value: &Value, schema: &Value) -> Option<String> {
    if let Some(allowed) = schema["enum"].as_array()
        && !allowed.contains(value)
    {
        let allowed: Vec<_> = allowed.iter().map(Value::to_string).collect();
        return Some(format!("one of {}", allowed.join(", ")));
    }
    if let (Some(text), Some(pattern)) = (value.as_str(), schema["pattern"].as_str())
        && Regex::new(pattern).is_ok_and(|pattern| !pattern.is_match(text))
    {
        return Some(format!("a match of {pattern}"));
    }
    let length = |count: usize| i64::try_from(count).ok();
    let (size, [least, most], unit) = match value {
        Value::Number(number) => (number.as_i64()?, ["minimum", "maximum"], ""),
        Value::String(text) => (
            length(text.chars().count())?,
            ["minLength", "maxLength"],
            " characters",
        ),
        Value::Array(items) => (length(items.len())?, ["minItems", "maxItems"], " items"),
        _ => return None,
    };
    match (schema[least].as_i64(), schema[most].as_i64()) {
        (Some(least), _) if size < least => Some(format!("at least {least}{unit}")),
        (_, Some(most)) if size > most => Some(format!("at most {most}{unit}")),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The tests on a cluster cover Trimtab's CRDs. These rules are in Cluster API's alone.
    #[test]
    fn enums_lengths_and_what_the_webhook_fills_in() {
        let spec = json!({ "required": ["selector", "order"], "properties": {
            "order": { "type": "string", "enum": ["Oldest", "Newest"] },
            "gates": { "type": "array", "minItems": 1, "maxItems": 2 },
        }});
        let schema = json!({ "properties": { "spec": spec } });
        for (spec, expected) in [
            (json!({ "order": "Oldest", "gates": [1, 2] }), vec![]),
            (json!({ "order": null }), vec!["spec.order is missing"]),
            (
                json!({ "order": "oldest" }),
                vec![r#"spec.order is "oldest": expected one of "Oldest", "Newest""#],
            ),
            (
                json!({ "order": "Newest", "gates": [1, 2, 3] }),
                vec!["spec.gates is a list of 3: expected at most 2 items"],
            ),
        ] {
            let object = json!({ "spec": spec });
            assert_eq!(mistakes(&object, &schema, &Value::Null), expected);
        }
    }
}
