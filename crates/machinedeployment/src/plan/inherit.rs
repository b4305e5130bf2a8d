//! Labels and annotations that come down from a parent, and go again when it drops them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::model::{Map, names};

/// Labels that an object has for life, and that need no record.
const PERMANENT: [&str; 4] = [
    names::CLUSTER_NAME,
    names::DEPLOYMENT_NAME,
    names::SET_NAME,
    names::TEMPLATE_HASH,
];

/// Gives `meta` these labels and annotations, and removes those that it had from its parent before.
pub fn apply(meta: &mut ObjectMeta, labels: &Map, annotations: &Map) {
    let (own_labels, own_annotations) = (
        meta.labels.get_or_insert_default(),
        meta.annotations.get_or_insert_default(),
    );
    let record = replace(
        own_labels,
        own_annotations
            .get(names::INHERITED_LABELS)
            .cloned()
            .as_deref(),
        labels,
    );
    keep_record(own_annotations, names::INHERITED_LABELS, record);
    let before = own_annotations.get(names::INHERITED_ANNOTATIONS).cloned();
    let record = replace(own_annotations, before.as_deref(), annotations);
    keep_record(own_annotations, names::INHERITED_ANNOTATIONS, record);
}

/// What `meta` has from its parent, to be passed further down.
pub fn inherited(meta: &ObjectMeta) -> (Map, Map) {
    let pick = |from: &Option<Map>, record, always: &[&str]| {
        let recorded = meta
            .annotations
            .as_ref()
            .and_then(|it| it.get(record))
            .map_or("", String::as_str);
        let keys = recorded.split_terminator(',').chain(always.iter().copied());
        keys.filter_map(|key| Some((key.to_owned(), from.as_ref()?.get(key)?.clone())))
            .collect()
    };
    (
        pick(&meta.labels, names::INHERITED_LABELS, &PERMANENT),
        pick(&meta.annotations, names::INHERITED_ANNOTATIONS, &[]),
    )
}

/// Makes `map` hold `new` in place of the keys listed in `before`, and returns the next such list.
pub fn replace(map: &mut Map, before: Option<&str>, new: &Map) -> String {
    before
        .into_iter()
        .flat_map(|keys| keys.split(','))
        .for_each(|key| drop(map.remove(key)));
    map.extend(new.clone());
    new.keys()
        .map(String::as_str)
        .filter(|key| !PERMANENT.contains(key))
        .collect::<Vec<_>>()
        .join(",")
}

/// Sets an annotation, or removes it if `value` is empty.
pub fn keep_record(annotations: &mut Map, key: &str, value: String) {
    if value.is_empty() {
        annotations.remove(key);
    } else {
        annotations.insert(key.to_owned(), value);
    }
}

/// Whether an annotation passes to a child. Pauses and bookkeeping are about one object only.
pub fn passes_down(key: &str) -> bool {
    let own = [
        names::PAUSED,
        names::LAST_APPLIED,
        names::REVISION,
        names::DESIRED_REPLICAS,
        names::MAX_REPLICAS,
    ];
    !own.contains(&key) && !key.starts_with("trimtab.dev/")
}
