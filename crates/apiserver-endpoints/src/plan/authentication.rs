//! Merges what this API server trusts into `kube-system/extension-apiserver-authentication`.
//!
//! It only adds, keeps the order and unknown keys, and compares by meaning, so that it and any version
//! of the API server come to rest on the same content.

use std::collections::BTreeMap;

/// A certificate stays this long past its expiry, for the sake of clocks that differ.
const GRACE_SECONDS: i64 = 300;

/// A certificate, as DER.
pub type Certificate = Vec<u8>;

/// What this API server trusts, by the ConfigMap's keys.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trust {
    pub bundles: BTreeMap<&'static str, Vec<Certificate>>,
    pub lists: BTreeMap<&'static str, Vec<String>>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Merge {
    /// The keys that need a new value.
    pub changes: BTreeMap<&'static str, String>,
    /// What could not be read.
    pub warnings: Vec<String>,
}

/// Each PEM certificate block of `text`, or none for one that is not base64. Other text is passed over.
pub fn blocks(text: &str) -> Vec<Option<Certificate>> {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    text.split(BEGIN)
        .skip(1)
        .map(|rest| {
            pem::parse([BEGIN, rest].concat())
                .ok()
                .map(pem::Pem::into_contents)
        })
        .collect()
}

/// When a certificate expires, in Unix seconds; none if it is not one.
pub fn expiry(certificate: &[u8]) -> Option<i64> {
    match x509_parser::parse_x509_certificate(certificate) {
        Ok(([], parsed)) => Some(parsed.validity().not_after.timestamp()),
        _ => None,
    }
}

pub fn merge(stored: &BTreeMap<String, String>, own: &Trust, now: jiff::Timestamp) -> Merge {
    let mut merge = Merge::default();
    for (&key, own) in &own.bundles {
        let found = blocks(stored.get(key).map_or("", String::as_str));
        if found
            .iter()
            .any(|block| block.as_deref().and_then(expiry).is_none())
        {
            merge
                .warnings
                .push(format!("skipping a malformed certificate in {key}"));
        }
        // One that our parser refuses and Go's accepts may be what a whole cluster depends on, so it stays.
        let found = union(found.iter().flatten());
        let is_current = |certificate: &&Certificate| {
            expiry(certificate).is_none_or(|end| end + GRACE_SECONDS >= now.as_second())
        };
        let wanted = union(found.iter().chain(own).filter(is_current));
        if wanted != found {
            let lines = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
            merge.changes.insert(
                key,
                wanted
                    .into_iter()
                    .map(|it| pem::encode_config(&pem::Pem::new("CERTIFICATE", it), lines))
                    .collect(),
            );
        }
    }
    for (&key, own) in &own.lists {
        let text = stored.get(key).filter(|text| !text.is_empty());
        let Ok(found) = text.map_or(Ok(None), |text| {
            serde_json::from_str::<Option<Vec<String>>>(text)
        }) else {
            merge.warnings.push(format!(
                "leaving {key} alone: it is not a JSON list of strings"
            ));
            continue;
        };
        let found = found.unwrap_or_default();
        if !stored.contains_key(key) || own.iter().any(|entry| !found.contains(entry)) {
            merge.changes.insert(
                key,
                serde_json::json!(union(found.iter().chain(own))).to_string(),
            );
        }
    }
    merge
}

/// Each item once, where it first occurs.
fn union<'a, T: Clone + Ord + 'a>(entries: impl Iterator<Item = &'a T>) -> Vec<T> {
    let mut seen = std::collections::BTreeSet::new();
    entries
        .filter(|entry| seen.insert(*entry))
        .cloned()
        .collect()
}

#[cfg(test)]
mod tests {
    use trimtab_lab::pki::Authority;

    use super::*;

    fn merged(stored: &[(&str, &str)], own: &Trust, now: &str) -> Merge {
        merge(
            &stored
                .iter()
                .map(|(key, value)| ((*key).to_owned(), (*value).to_owned()))
                .collect(),
            own,
            now.parse().unwrap(),
        )
    }

    #[test]
    fn bundles_are_compared_by_meaning_and_lose_only_what_has_expired() {
        let [old, ours, theirs] = [
            Authority::expiring("old", 2030),
            Authority::new("ours"),
            Authority::new("theirs"),
        ]
        .map(|it| it.pem());
        let own = Trust {
            bundles: [("ca", blocks(&ours).into_iter().flatten().collect())].into(),
            ..Trust::default()
        };
        let early = "2029-01-01T00:00:00Z";
        let in_grace = "2030-01-01T00:05:00Z";
        let late = "2030-01-01T00:05:01Z";
        for (stored, now, expected) in [
            (String::new(), early, Some(ours.clone())),
            (theirs.clone(), early, Some([&*theirs, &ours].concat())),
            (
                format!("# a comment\n{}{theirs}{ours}", ours.replace('\n', "\r\n")),
                early,
                None,
            ),
            ([&*old, &ours].concat(), in_grace, None),
            ([&*old, &ours].concat(), late, Some(ours.clone())),
        ] {
            assert_eq!(
                merged(&[("ca", &stored)], &own, now).changes.remove("ca"),
                expected,
                "{stored}"
            );
        }
        let broken = merged(
            &[("ca", &format!("-----BEGIN CERTIFICATE-----\n!\n{theirs}"))],
            &own,
            early,
        );
        assert_eq!(
            (&broken.changes["ca"], broken.warnings.len()),
            (&[&*theirs, &ours].concat(), 1)
        );
    }

    #[test]
    fn lists_only_grow() {
        let own = Trust {
            lists: [("names", vec!["b".to_owned()])].into(),
            ..Trust::default()
        };
        for (stored, expected, warnings) in [
            ("", Some(r#"["b"]"#), 0),
            (r#"["c", "B"]"#, Some(r#"["c","B","b"]"#), 0),
            (r#"[ "c", "b" ]"#, None, 0),
            ("b", None, 1),
        ] {
            let merge = merged(
                &[("names", stored), ("unknown", "x")],
                &own,
                "2029-01-01T00:00:00Z",
            );
            assert_eq!(
                (
                    merge.changes.get("names").map(String::as_str),
                    merge.warnings.len()
                ),
                (expected, warnings),
                "{stored}"
            );
        }
    }
}
