//! A v1 Endpoints object.

use std::sync::Arc;

use trimtab_common::{
    Key, proto,
    proto::{Encoder, Malformed},
};

use super::{Meta, Unknown, names, order::Order, subset::Subset};

/// An Endpoints object.
#[derive(Clone, Debug, Default, PartialEq)]
#[expect(missing_docs, reason = "Kubernetes' own fields")]
pub struct Endpoints {
    pub meta: Meta,
    pub subsets: Vec<Subset>,
    pub unknown: Unknown,
}

impl Endpoints {
    /// Whether Trimtab keeps it under its own name.
    pub fn is_trimtabs(&self) -> bool {
        self.meta
            .labels
            .has(names::ENDPOINTS_MANAGED_BY, names::TRIMTAB)
    }

    /// Whether a program keeps its leader lock in it.
    pub fn is_lock(&self) -> bool {
        let mut marks = names::PATRONI_LOCK.into_iter().chain([names::LEADER]);
        marks.any(|mark| self.meta.annotations.get(mark).is_some())
    }

    /// Whether it holds the work of somebody who is no endpoints controller.
    pub fn is_somebody_elses(&self) -> bool {
        let is_a_controllers = self.is_trimtabs()
            || self.meta.upstream_wrote.is_some()
            || self.meta.trimtab_wrote.is_some();
        !is_a_controllers || self.is_lock()
    }

    /// Whether it has exactly these subsets, in any order.
    pub fn has_subsets(&self, subsets: &[Subset]) -> bool {
        fn by_ports(subsets: &[Subset]) -> Vec<&Subset> {
            let mut ordered: Vec<_> = subsets.iter().collect();
            ordered.sort_by_key(|&subset| &subset.ports);
            ordered
        }
        // No two subsets of a plan have the same ports.
        self.subsets == subsets || by_ports(&self.subsets) == by_ports(subsets)
    }

    /// Reads a `core/v1` Endpoints.
    pub fn decode(message: &[u8]) -> Result<Self, Malformed> {
        Self::decode_beside(message, |_| None)
    }

    /// As [`Self::decode`], and quicker if `cached` finds an earlier version to share strings with.
    pub fn decode_beside(
        message: &[u8],
        cached: impl FnOnce(&Key) -> Option<Arc<Self>>,
    ) -> Result<Self, Malformed> {
        let meta = Meta::decode(proto::message_at(message, 1)?)?;
        let earlier = cached(&meta.key);
        let mut subsets = Vec::new();
        let mut unknown = Vec::new();
        for field in proto::fields(message) {
            let field = field?;
            match field.number {
                1 => {}
                2 => {
                    let like = earlier
                        .as_ref()
                        .and_then(|it| it.subsets.get(subsets.len()));
                    subsets.push(Subset::decode(field.bytes()?, like)?);
                }
                _ => unknown.extend(field.raw),
            }
        }
        subsets.shrink_to_fit();
        Ok(Self {
            meta,
            subsets,
            unknown: Unknown::new(unknown),
        })
    }

    /// The object, ready to send, with its ports in `order`.
    pub fn encode(&self, order: Order) -> Vec<u8> {
        Encoder::envelope("v1", "Endpoints", |out| {
            out.message(1, |out| self.meta.encode(out));
            for subset in &self.subsets {
                out.message(2, |out| subset.encode(&order.ports(&subset.ports), out));
            }
            self.unknown.encode(out);
        })
    }
}
