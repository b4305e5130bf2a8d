//! Hands input to this crate's decoders, for `fuzz/`. None of them may panic.

use http::{HeaderMap, StatusCode};

use crate::{
    Key, cli,
    client::{Refusal, ServerUrl},
    command::ObjectName,
    hosts::Host,
    proto::Encoder,
    watch,
    write::{self, Body, futility},
};

/// The body of any answer.
pub fn body(body: &[u8]) {
    watch::read_body(body);
    write::revision_in(body);
    Refusal::from_response(StatusCode::BAD_REQUEST, &HeaderMap::new(), body);
}

/// An object, without its envelope.
pub fn protobuf(message: &[u8]) {
    let _ = Refusal::from_protobuf(message);
    let envelope = Encoder::envelope("v1", "Any", |out| out.raw(message));
    write::revision_in(&envelope);
    let sent = Body::Protobuf(envelope.clone());
    futility::fingerprint((), &sent);
    futility::altered_field(&sent, &envelope);
}

/// The value of a flag, or a manifest.
pub fn text(text: &str) {
    let _ = cli::duration(text);
    let _ = cli::namespace(text);
    let _ = crate::manifests::parse(text);
    let _ = text.parse::<Host>();
    let _ = text.parse::<Key>();
    let _ = text.parse::<ObjectName>();
    let _ = text.parse::<ServerUrl>();
}
