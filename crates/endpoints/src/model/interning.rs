//! Text from protobuf, interned.

use trimtab_common::Text;

/// Kubernetes' protobuf writes an unset string as an empty one.
pub(super) fn non_empty(text: &str) -> Option<Text> {
    if text.is_empty() {
        None
    } else {
        Some(text.into())
    }
}

/// `text`, interned. The lookup is most of what decoding costs, and is saved if `like` is that text already.
pub(super) fn intern(text: &str, like: Option<&Text>) -> Text {
    like.filter(|like| **like == text)
        .cloned()
        .unwrap_or_else(|| text.into())
}
