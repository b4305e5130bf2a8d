//! A set of labels or annotations.

use std::collections::BTreeMap;

use trimtab_common::{Text, proto::Encoder};

use super::Shared;

/// Pairs sorted by key. All the Pods of one ReplicaSet share one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels(Shared<Vec<(Text, Text)>>);

impl Labels {
    /// The value of `key`.
    pub fn get(&self, key: &str) -> Option<&Text> {
        self.0
            .binary_search_by(|(own, _)| (**own).cmp(key))
            .ok()
            .map(|position| &self.0[position].1)
    }

    /// Whether `key` has exactly `value`.
    pub fn has(&self, key: &str, value: &str) -> bool {
        self.get(key).is_some_and(|own| *own == value)
    }

    /// As [`Self::get`], faster for a key that is interned already.
    pub fn value_of(&self, key: &Text) -> Option<&Text> {
        self.iter()
            .find_map(|(own, value)| (own == key).then_some(value))
    }

    /// Every pair, by key.
    pub fn iter(&self) -> impl Iterator<Item = &(Text, Text)> {
        self.0.iter()
    }

    /// These labels with some keys set or, for `None`, removed.
    pub fn with(&self, edits: &[(&str, Option<&str>)]) -> Self {
        if edits
            .iter()
            .all(|(key, value)| self.get(key).map(|own| &**own) == *value)
        {
            return self.clone();
        }
        let kept = self
            .iter()
            .filter(|(key, _)| edits.iter().all(|(edited, _)| key != edited))
            .cloned();
        kept.chain(
            edits
                .iter()
                .filter_map(|&(key, value)| Some((key.into(), value?.into()))),
        )
        .collect()
    }

    /// As k8s-openapi holds them.
    pub fn to_map(&self) -> Option<BTreeMap<String, String>> {
        if self.0.is_empty() {
            return None;
        }
        Some(
            self.iter()
                .map(|(key, value)| (key.to_string(), value.to_string()))
                .collect(),
        )
    }

    pub(super) fn encode(&self, number: u32, out: &mut Encoder) {
        for (key, value) in self.iter() {
            out.message(number, |out| out.pair(key, value));
        }
    }
}

impl<T: Into<Text>> FromIterator<(T, T)> for Labels {
    fn from_iter<I: IntoIterator<Item = (T, T)>>(pairs: I) -> Self {
        let mut pairs: Vec<(Text, Text)> = pairs
            .into_iter()
            .map(|(key, value)| (key.into(), value.into()))
            .collect();
        pairs.sort_unstable();
        pairs.dedup_by(|a, b| a.0 == b.0);
        pairs.shrink_to_fit();
        Self(Shared::new(pairs))
    }
}
