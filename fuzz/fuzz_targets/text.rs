//! What users put into flags, annotations and files.
#![no_main]

use trimtab_endpoints::model::{Selector, parse_ip};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = parse_ip(text);
    if let Ok(selector) = Selector::parse(text) {
        // `adopt` stores a selector as it is printed.
        assert_eq!(Selector::parse(&selector.to_string()), Ok(selector));
    }
    trimtab_common::fuzzing::text(text);
    trimtab_apiserver_endpoints::fuzzing::text(text);
    trimtab_machinedeployment::fuzzing::text(text);
    trimtab_safeguards::fuzzing::text(text);
    trimtab_servicecidr_bootstrap::fuzzing::text(text);
});
