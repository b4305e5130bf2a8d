//! A page for each kind, from its CRD.

use serde_json::Value;
use trimtab_lab::{items, text};

use super::{GENERATED, code, section};
use crate::{crds, generated::File};

/// Types of Kubernetes' own, whose fields every reader knows.
const WELL_KNOWN: [&str; 6] = [
    "conditions",
    "selector",
    "namespaceSelector",
    "clusterSelector",
    "matchExpressions",
    "deprecated",
];

/// The rows of a page's two tables.
#[derive(Default)]
struct Rows {
    fields: Vec<[String; 4]>,
    rules: Vec<[String; 2]>,
}

pub fn pages() -> Vec<File> {
    let all: Vec<_> = crds::own()
        .into_iter()
        .chain(trimtab_machinedeployment::crds())
        .collect();
    let rows: Vec<_> = all
        .iter()
        .map(|crd| {
            [
                format!("[{}]({})", kind(crd), file_name(crd)),
                code(&api_version(crd)),
                description(schema(crd)),
            ]
        })
        .collect();
    let index = format!(
        "# Kinds\n\n{GENERATED}. Cluster API's kinds are given as `crds/cluster-api/` defines them: with the fields that Trimtab uses.\n{}",
        section("All kinds", ["Kind", "API", "Is"], &rows)
    );
    let pages = all
        .iter()
        .map(|crd| (file_name(crd), page(crd)))
        .chain([("kinds.md".into(), index)]);
    pages
        .map(|(name, page)| (format!("docs/reference/{name}"), page))
        .collect()
}

fn kind(crd: &Value) -> &str {
    text(&crd["spec"]["names"]["kind"])
}

fn file_name(crd: &Value) -> String {
    format!("{}.md", kind(crd).to_lowercase())
}

fn api_version(crd: &Value) -> String {
    format!(
        "{}/{}",
        text(&crd["spec"]["group"]),
        text(&crd["spec"]["versions"][0]["name"])
    )
}

fn schema(crd: &Value) -> &Value {
    &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
}

fn description(schema: &Value) -> String {
    text(&schema["description"])
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

fn page(crd: &Value) -> String {
    let mut rows = Rows::default();
    rows.add_below("", schema(crd));
    let scope = if crd["spec"]["scope"] == "Cluster" {
        "cluster-scoped"
    } else {
        "namespaced"
    };
    let mut page = format!(
        "# {}\n\n{GENERATED}.\n\n`{}`, {scope}. {}\n",
        kind(crd),
        api_version(crd),
        description(schema(crd))
    );
    if !rows.fields.is_empty() {
        page += &section(
            "Fields",
            ["Field", "Type", "Default", "Meaning"],
            &rows.fields,
        );
    }
    if !rows.rules.is_empty() {
        page += &section("Checked at apply", ["Field", "Refused with"], &rows.rules);
    }
    page
}

impl Rows {
    fn add_below(&mut self, path: &str, schema: &Value) {
        for rule in items(&schema["x-kubernetes-validations"]) {
            self.rules.push([code(path), text(&rule["message"]).into()]);
        }
        if schema["items"].is_object() {
            return self.add_below(&format!("{path}[]"), &schema["items"]);
        }
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let own = if path.is_empty() {
                name.clone()
            } else {
                format!("{path}.{name}")
            };
            let default = match &field["default"] {
                Value::Null if items(&schema["required"]).any(|it| it == name) => "Required".into(),
                Value::Null => String::new(),
                default => code(default.as_str().map_or(&default.to_string(), |it| it)),
            };
            if !path.is_empty() {
                self.fields
                    .push([code(&own), type_of(field), default, description(field)]);
            }
            if !WELL_KNOWN.contains(&&**name) {
                self.add_below(&own, field);
            }
        }
    }
}

fn type_of(field: &Value) -> String {
    let choices: Vec<_> = items(&field["enum"])
        .filter_map(Value::as_str)
        .map(code)
        .collect();
    let name = match text(&field["type"]) {
        _ if !choices.is_empty() => choices.join(", "),
        "array" => format!("list of {}", type_of(&field["items"])),
        "object" if field["additionalProperties"].is_object() => "map".into(),
        "" => "integer or string".into(),
        name => name.into(),
    };
    let limits = [
        ("minimum", "from"),
        ("maximum", "to"),
        ("maxItems", "at most"),
    ]
    .into_iter()
    .filter_map(|(keyword, word)| Some(format!(" {word} {}", field[keyword].as_f64()?)));
    match limits.collect::<String>() {
        limits if limits.is_empty() => name,
        limits => format!("{name},{limits}"),
    }
}
