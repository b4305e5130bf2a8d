//! Hands input to this crate's decoders, for `fuzz/`. None of them may panic.

use super::authentication;
use crate::model::member::Member;

/// A bundle of certificates, or a Lease as JSON.
pub fn text(text: &str) {
    for certificate in authentication::blocks(text).iter().flatten() {
        authentication::expiry(certificate);
    }
    if let Ok(lease) = serde_json::from_str(text) {
        let _ = Member::from_lease(&lease);
    }
}
