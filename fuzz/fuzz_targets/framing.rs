//! The splitting of a watch's body into events.
#![no_main]

libfuzzer_sys::fuzz_target!(|body: &[u8]| trimtab_common::watch::read_frames(body));
