//! The decoders of Kubernetes' protobuf, and of the annotations that they read.
#![no_main]

use trimtab_endpoints::model::{Endpoints, Node, Pod, Service, Slice, order::Order};

libfuzzer_sys::fuzz_target!(|message: &[u8]| {
    let _ = Pod::decode(message);
    let _ = Node::decode(message);
    let _ = Service::decode(message);
    // A second version is decoded beside the first, to share its strings.
    if let Ok(slice) = Slice::decode(message) {
        slice.encode();
        let _ = Slice::decode_beside(message, |_| Some(slice.into()));
    }
    if let Ok(endpoints) = Endpoints::decode(message) {
        endpoints.encode(Order::Md5);
        endpoints.encode(Order::Fnv);
        let _ = Endpoints::decode_beside(message, |_| Some(endpoints.into()));
    }
    trimtab_common::fuzzing::protobuf(message);
    trimtab_machinedeployment::fuzzing::protobuf(message);
    trimtab_servicecidr_bootstrap::fuzzing::protobuf(message);
});
