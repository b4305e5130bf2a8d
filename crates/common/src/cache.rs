//! The objects of one kind as a watch last reported them, with a secondary index.

use std::{hash::Hash, sync::Arc};

use foldhash::{HashMap, HashSet};
use kube::runtime::watcher::Event;
use slab::Slab;

use crate::Key;

/// Objects of type `T`, found by key or by index keys of type `I`.
pub struct Cache<T, I = ()> {
    key_of: fn(&T) -> Key,
    index_keys_of: fn(&T) -> Vec<I>,
    entries: Slab<Entry<T>>,
    slots: HashMap<Key, usize>,
    /// Slots as `u32`, which halves the index: an object has many index keys.
    index: HashMap<I, HashSet<u32>>,
    /// Counts lists. An entry from an earlier one has vanished when a list ends.
    listing: u64,
}

struct Entry<T> {
    object: Arc<T>,
    listing: u64,
}

/// One object before and after an event.
#[derive(Debug, PartialEq)]
pub struct Delta<T> {
    /// Absent for a new object.
    pub old: Option<Arc<T>>,
    /// Absent for a deleted object.
    pub new: Option<Arc<T>>,
}

impl<T> Delta<T> {
    /// The old state, then the new, where they exist.
    pub fn both(&self) -> impl Iterator<Item = &T> {
        self.old.iter().chain(&self.new).map(|object| &**object)
    }
}

impl<T> Cache<T> {
    /// A cache without an index.
    pub fn new(key_of: fn(&T) -> Key) -> Self {
        Self::indexed(key_of, |_| Vec::new())
    }
}

impl<T: kube::Resource> Default for Cache<T> {
    fn default() -> Self {
        Self::new(Key::of)
    }
}

impl<T, I: Eq + Hash> Cache<T, I> {
    /// A cache that indexes each object by what `index_keys_of` returns.
    pub fn indexed(key_of: fn(&T) -> Key, index_keys_of: fn(&T) -> Vec<I>) -> Self {
        Self {
            key_of,
            index_keys_of,
            entries: Slab::new(),
            slots: HashMap::default(),
            index: HashMap::default(),
            listing: 0,
        }
    }

    /// Takes in a watch event and returns what it touched. A relist replaces objects one by one, so it
    /// never holds two copies, and its end removes those that it did not mention.
    pub fn apply(&mut self, event: Event<T>) -> Vec<Delta<T>> {
        match event {
            Event::Init => {
                self.listing += 1;
                Vec::new()
            }
            Event::Apply(object) | Event::InitApply(object) => vec![self.insert(object)],
            Event::Delete(object) => self.remove(&(self.key_of)(&object)).into_iter().collect(),
            Event::InitDone => {
                let vanished = self
                    .entries
                    .iter()
                    .filter(|(_, entry)| entry.listing != self.listing);
                let vanished: Vec<_> = vanished
                    .map(|(_, entry)| (self.key_of)(&entry.object))
                    .collect();
                vanished.iter().filter_map(|key| self.remove(key)).collect()
            }
        }
    }

    /// The object of that key.
    pub fn get(&self, key: &Key) -> Option<&Arc<T>> {
        self.slots.get(key).map(|&slot| &self.entries[slot].object)
    }

    /// The objects indexed by `index_key`, in no order.
    pub fn find(&self, index_key: &I) -> impl Iterator<Item = &Arc<T>> + use<'_, T, I> {
        self.index
            .get(index_key)
            .into_iter()
            .flatten()
            .map(|&slot| &self.entries[slot as usize].object)
    }

    /// How many objects are indexed by `index_key`.
    pub fn count(&self, index_key: &I) -> usize {
        self.index.get(index_key).map_or(0, HashSet::len)
    }

    /// Every object, in no order.
    pub fn all(&self) -> impl Iterator<Item = &Arc<T>> {
        self.entries.iter().map(|(_, entry)| &entry.object)
    }

    /// Every key, in no order.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = &Key> {
        self.slots.keys()
    }

    fn insert(&mut self, object: T) -> Delta<T> {
        let key = (self.key_of)(&object);
        let index_keys = (self.index_keys_of)(&object);
        let new = Arc::new(object);
        let entry = Entry {
            object: new.clone(),
            listing: self.listing,
        };
        let Some(&slot) = self.slots.get(&key) else {
            let slot = self.entries.insert(entry);
            self.slots.insert(key, slot);
            self.add_to_index(slot, index_keys);
            return Delta {
                old: None,
                new: Some(new),
            };
        };
        let old = std::mem::replace(&mut self.entries[slot], entry).object;
        let old_index_keys = (self.index_keys_of)(&old);
        if old_index_keys != index_keys {
            self.remove_from_index(slot, &old_index_keys);
            self.add_to_index(slot, index_keys);
        }
        Delta {
            old: Some(old),
            new: Some(new),
        }
    }

    fn remove(&mut self, key: &Key) -> Option<Delta<T>> {
        let slot = self.slots.remove(key)?;
        let old = self.entries.remove(slot).object;
        self.remove_from_index(slot, &(self.index_keys_of)(&old));
        Some(Delta {
            old: Some(old),
            new: None,
        })
    }

    fn add_to_index(&mut self, slot: usize, index_keys: Vec<I>) {
        for index_key in index_keys {
            self.index
                .entry(index_key)
                .or_default()
                .insert(narrow(slot));
        }
    }

    fn remove_from_index(&mut self, slot: usize, index_keys: &[I]) {
        for index_key in index_keys {
            let Some(slots) = self.index.get_mut(index_key) else {
                continue;
            };
            slots.remove(&narrow(slot));
            if slots.is_empty() {
                self.index.remove(index_key);
            }
        }
    }
}

#[expect(
    clippy::cast_possible_truncation,
    reason = "2^32 objects would not fit in memory"
)]
fn narrow(slot: usize) -> u32 {
    slot as u32
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use proptest::prelude::*;

    use super::*;

    type Tagged = (u8, Vec<u8>);

    fn cache() -> Cache<Tagged, u8> {
        Cache::indexed(
            |object| Key::global(&object.0.to_string()),
            |object| object.1.clone(),
        )
    }

    #[test]
    fn a_restarted_relist_removes_what_its_last_attempt_did_not_mention() {
        let mut cache = cache();
        let first_attempt = [Event::Init, Event::InitApply((1, vec![7]))];
        for event in first_attempt
            .into_iter()
            .chain([Event::Init, Event::InitApply((2, vec![7]))])
        {
            cache.apply(event);
        }
        assert_eq!(
            cache.apply(Event::InitDone),
            [Delta {
                old: Some(Arc::new((1, vec![7]))),
                new: None
            }]
        );
        assert_eq!(
            cache.find(&7).map(|object| object.0).collect::<Vec<_>>(),
            [2]
        );
    }

    proptest! {
        #![proptest_config(trimtab_lab::seeded(128))]

        #[test]
        fn the_index_holds_exactly_what_a_scan_finds(
            steps in prop::collection::vec((0..6_u8, prop::collection::vec(0..5_u8, 0..3), any::<bool>()), 0..40)
        ) {
            let (mut cache, mut model) = (cache(), BTreeMap::new());
            for (name, tags, present) in steps {
                if present {
                    model.insert(name, tags.clone());
                    cache.apply(Event::Apply((name, tags)));
                } else {
                    model.remove(&name);
                    cache.apply(Event::Delete((name, tags)));
                }
            }
            for tag in 0..5 {
                let found: BTreeSet<_> = cache.find(&tag).map(|object| object.0).collect();
                let scanned = model.iter().filter(|(_, tags)| tags.contains(&tag)).map(|(name, _)| *name);
                prop_assert_eq!(found, scanned.collect());
            }
            prop_assert_eq!(cache.index.len(), model.values().flatten().collect::<BTreeSet<_>>().len());
        }
    }
}
