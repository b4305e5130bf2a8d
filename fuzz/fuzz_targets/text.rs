//! What users type into annotations and flags: selectors, durations and addresses.
#![no_main]

use trimtab_endpoints::model::{Selector, parse_ip};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = trimtab_common::cli::duration(text);
    let _ = parse_ip(text);
    if let Ok(selector) = Selector::parse(text) {
        // `adopt` stores a selector as it is printed.
        assert_eq!(Selector::parse(&selector.to_string()), Ok(selector));
    }
});
