//! Labels and annotations that come down from a parent, and go again when it drops them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::model::{Map, TemplateMeta, managed_fields, names};

/// Labels that an object has for life, and that need no record.
const PERMANENT: [&str; 4] = [
    names::CLUSTER_NAME,
    names::DEPLOYMENT_NAME,
    names::SET_NAME,
    names::TEMPLATE_HASH,
];

/// Gives `meta` these labels and annotations, and removes those that it had from its parent before.
pub fn apply(meta: &mut ObjectMeta, labels: &Map, annotations: &Map) {
    let labels_before = label_keys(meta).collect::<Vec<_>>().join(",");
    let annotations_before = annotation_keys(meta).collect::<Vec<_>>().join(",");
    let label_record = replace(
        meta.labels.get_or_insert_default(),
        Some(&labels_before),
        labels,
    );
    let own_annotations = meta.annotations.get_or_insert_default();
    let annotation_record = replace(own_annotations, Some(&annotations_before), annotations);
    keep_record(own_annotations, names::INHERITED_LABELS, label_record);
    keep_record(
        own_annotations,
        names::INHERITED_ANNOTATIONS,
        annotation_record,
    );
}

/// The labels that came from the parent, through Trimtab or through Cluster API's manager.
fn label_keys(meta: &ObjectMeta) -> impl Iterator<Item = &str> {
    // Without the watch-filter label an object would no longer be Trimtab's, whoever first wrote it.
    let applied = managed_fields::applied_keys(meta, "labels")
        .filter(|key| !PERMANENT.contains(key) && *key != names::WATCH_FILTER);
    managed_fields::recorded(meta, names::INHERITED_LABELS).chain(applied)
}

fn annotation_keys(meta: &ObjectMeta) -> impl Iterator<Item = &str> {
    let applied = managed_fields::applied_keys(meta, "annotations").filter(|key| passes_down(key));
    managed_fields::recorded(meta, names::INHERITED_ANNOTATIONS).chain(applied)
}

/// What `meta` has from its parent, to be passed further down.
pub fn inherited(meta: &ObjectMeta) -> TemplateMeta {
    fn pick<'a>(from: Option<&Map>, keys: impl Iterator<Item = &'a str>) -> Map {
        keys.filter_map(|key| Some((key.to_owned(), from?.get(key)?.clone())))
            .collect()
    }
    TemplateMeta {
        labels: pick(meta.labels.as_ref(), label_keys(meta).chain(PERMANENT)),
        annotations: pick(meta.annotations.as_ref(), annotation_keys(meta)),
    }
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
