//! Each chart's `values.yaml`, its `values.schema.json` and their reference, from the `values.spec.yaml` files.

use std::{fmt::Write, fs};

use anyhow::Context;
use serde_json::{Value, json};
use trimtab_lab::{merged, suite::CONTROLLERS, text, tools};

use super::{GENERATED, code, section};
use crate::generated::File;

const HEADER: [&str; 3] = ["Value", "Default", "Meaning"];

/// A dotted path, and the JSON schema of the value there.
type Entry = (String, Value);

pub fn files() -> anyhow::Result<Vec<File>> {
    let shared = read("common")?;
    let mut page = format!("<!-- {GENERATED}. -->\n# Chart values\n");
    page += &section(
        "Every chart",
        HEADER,
        &shared.iter().map(row).collect::<Vec<_>>(),
    );
    let mut files = Vec::new();
    for chart in CONTROLLERS {
        let own = read(chart)?;
        let mut entries = shared.clone();
        let mut added = 0;
        for (path, schema) in own.clone() {
            if let Some((_, known)) = entries.iter_mut().find(|entry| entry.0 == path) {
                *known = merged(known.take(), schema);
            } else {
                entries.insert(added, (path, schema));
                added += 1;
            }
        }
        let rows = entries
            .iter()
            .filter(|entry| own.iter().any(|it| it.0 == entry.0))
            .map(row);
        page += &section(
            &format!("`charts/{chart}`"),
            HEADER,
            &rows.collect::<Vec<_>>(),
        );
        let values = values(&entries)?;
        let schema = format!("{:#}\n", schema(&entries));
        files.push((
            format!("charts/{chart}/values.yaml"),
            values.replace("CONTROLLER", chart),
        ));
        files.push((
            format!("charts/{chart}/values.schema.json"),
            schema.replace("CONTROLLER", chart),
        ));
    }
    files.push(("docs/reference/values.md".into(), page));
    Ok(files)
}

fn read(chart: &str) -> anyhow::Result<Vec<Entry>> {
    let path = format!("charts/{chart}/values.spec.yaml");
    let spec = fs::read_to_string(tools::workspace().join(&path)).context(path.clone())?;
    // Unlike a JSON object, a mapping keeps the order of the file.
    let entries: serde_yaml::Mapping = serde_yaml::from_str(&spec).context(path)?;
    Ok(entries
        .into_iter()
        .map(|(key, schema)| (key.as_str().unwrap_or_default().into(), json!(schema)))
        .collect())
}

fn row((path, schema): &Entry) -> [String; 3] {
    [
        code(path),
        code(&schema["default"].to_string()),
        explanation(schema),
    ]
}

fn explanation(schema: &Value) -> String {
    let choices = schema["enum"]
        .as_array()
        .map(|choices| choices.iter().map(text).collect::<Vec<_>>().join(", "));
    let choices = choices
        .map(|choices| format!(" One of {choices}."))
        .unwrap_or_default();
    let guard = if is_guarded(schema) {
        " An upgrade that forgets it is refused."
    } else {
        ""
    };
    format!("{}{choices}{guard}", text(&schema["description"]))
}

/// Such a value is left out of `values.yaml`, so that the templates can tell whether it was given.
fn is_guarded(schema: &Value) -> bool {
    !schema["guards"].is_null()
}

fn values(entries: &[Entry]) -> anyhow::Result<String> {
    let mut file = format!("# {GENERATED} from values.spec.yaml.\n");
    let mut open = Vec::new();
    for (path, schema) in entries {
        let mut parents: Vec<_> = path.split('.').collect();
        let key = parents.pop().unwrap_or_default();
        let kept = open
            .iter()
            .zip(&parents)
            .take_while(|(a, b)| a == b)
            .count();
        if kept == 0 {
            file.push('\n');
        }
        for (depth, parent) in parents.iter().enumerate().skip(kept) {
            let prefix = format!("{}.", parents[..=depth].join("."));
            let mut children = entries.iter().filter(|it| it.0.starts_with(&prefix));
            let comment = if children.all(|it| is_guarded(&it.1)) {
                "# "
            } else {
                ""
            };
            writeln!(file, "{}{comment}{parent}:", "  ".repeat(depth))?;
        }
        let indent = "  ".repeat(parents.len());
        writeln!(file, "{indent}# {}", explanation(schema))?;
        let comment = if is_guarded(schema) { "# " } else { "" };
        for line in serde_yaml::to_string(&json!({ key: schema["default"] }))?.lines() {
            writeln!(file, "{indent}{comment}{line}")?;
        }
        open = parents;
    }
    Ok(file)
}

fn schema(entries: &[Entry]) -> Value {
    let closed = json!({ "type": "object", "additionalProperties": false });
    // Helm adds these two for the shared templates' sake.
    let from_helm = json!({ "common": { "type": "object" }, "global": { "type": "object" } });
    let mut root =
        json!({ "$schema": "http://json-schema.org/draft-07/schema#", "properties": from_helm });
    for (path, schema) in entries {
        let kind = match schema["default"] {
            Value::Bool(_) => "boolean",
            Value::Number(_) => "integer",
            Value::Array(_) => "array",
            Value::Object(_) => "object",
            Value::String(_) | Value::Null => "string",
        };
        // `null` removes a value. That empties a list or a map, but would leave a template without a scalar.
        let is_required = (!["array", "object"].contains(&kind) || schema["minItems"].is_number())
            && schema["optional"] != true
            && !is_guarded(schema);
        let leaf = path.split('.').fold(&mut root, |parent, key| {
            *parent = merged(parent.take(), closed.clone());
            let mut required = parent["required"].as_array().cloned().unwrap_or_default();
            if is_required && !required.contains(&key.into()) {
                required.push(key.into());
                parent["required"] = required.into();
            }
            &mut parent["properties"][key]
        });
        *leaf = merged(schema.clone(), json!({ "optional": null, "guards": null }));
        // Helm drops a null only where it removes a default.
        leaf["type"] = if is_guarded(schema) {
            json!([kind, "null"])
        } else {
            kind.into()
        };
    }
    root
}
