//! The splitting of a watch's or a list's body into objects, and the reading of other answers.
#![no_main]

libfuzzer_sys::fuzz_target!(|body: &[u8]| trimtab_common::fuzzing::body(body));
