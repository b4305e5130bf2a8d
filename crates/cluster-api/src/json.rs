//! Objects as JSON that the schemas accept, and the merge patch between two.

use serde::Serialize;
use serde_json::{Value, json};

use super::Schema;

/// `object` without nulls, empty objects and empty lists, most of which Cluster API's schemas refuse.
pub fn pruned(object: &impl Serialize) -> Value {
    storable(object, &Schema::Everything)
}

/// As [`pruned`], and without the fields that `schema` lacks.
pub fn storable(object: &impl Serialize, schema: &Schema) -> Value {
    let mut value = json!(object);
    schema.prune(&mut value);
    drop_empty(&mut value);
    value
}

/// Says whether anything is left.
fn drop_empty(value: &mut Value) -> bool {
    match value {
        Value::Null => false,
        Value::Object(fields) => {
            // In a set of managed fields, an empty object stands for a field.
            fields.retain(|name, field| name == "fieldsV1" || drop_empty(field));
            !fields.is_empty()
        }
        Value::Array(items) => {
            items.iter_mut().for_each(|item| _ = drop_empty(item));
            !items.is_empty()
        }
        _ => true,
    }
}

/// The merge patch that turns `old` into `new`; none if they are the same.
pub fn difference(old: &Value, new: &Value) -> Option<Value> {
    let (Value::Object(before), Value::Object(after)) = (old, new) else {
        return if old == new { None } else { Some(new.clone()) };
    };
    let removed = before
        .keys()
        .filter(|key| !after.contains_key(*key))
        .map(|key| (key.clone(), Value::Null));
    let changed = after
        .iter()
        .filter_map(|(key, value)| Some((key.clone(), difference(&old[key], value)?)));
    Some(removed.chain(changed).collect::<serde_json::Map<_, _>>())
        .filter(|patch| !patch.is_empty())
        .map(Value::Object)
}

/// `status.deprecated.v1beta1`, made an object if it is anything else.
pub fn for_v1beta1(deprecated: &mut Option<Value>) -> &mut Value {
    let outer = deprecated.get_or_insert_default();
    if !outer["v1beta1"].is_object() {
        *outer = json!({ "v1beta1": {} });
    }
    &mut outer["v1beta1"]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_names_only_what_differs() {
        let old =
            pruned(&json!({ "a": { "kept": 1, "gone": 2, "empty": {} }, "list": [1], "zero": 0 }));
        let new = pruned(
            &json!({ "a": { "kept": 1, "gone": null, "new": "" }, "list": [1, 2], "zero": 0, "none": [] }),
        );
        assert_eq!(
            difference(&old, &new),
            Some(json!({ "a": { "gone": null, "new": "" }, "list": [1, 2] }))
        );
        assert_eq!(difference(&new, &new), None);
    }
}
