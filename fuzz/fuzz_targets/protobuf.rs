//! The decoders of Kubernetes' protobuf, and of the annotations that they read.
#![no_main]

use trimtab_endpoints::model::{Endpoints, Node, Pod, Service, Slice};

libfuzzer_sys::fuzz_target!(|message: &[u8]| {
    let _ = Pod::decode(message);
    let _ = Node::decode(message);
    let _ = Service::decode(message);
    let _ = Slice::decode(message).map(|slice| slice.encode());
    let _ = Endpoints::decode(message).map(|endpoints| endpoints.encode(Default::default()));
});
