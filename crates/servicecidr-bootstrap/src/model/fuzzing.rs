//! Hands input to this crate's decoders, for `fuzz/`. None of them may panic.

use super::{Address, Node, parse_range};

/// An object, without its envelope.
pub fn protobuf(message: &[u8]) {
    Address::source().fuzz(message);
    Node::source().fuzz(message);
}

/// A range, as a flag or a pool gives it.
pub fn text(text: &str) {
    let _ = parse_range(text);
}
