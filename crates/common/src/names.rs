//! Kubernetes' rules for names and labels.

/// Whether `text` is a DNS subdomain, as most objects' names must be.
pub fn is_object_name(text: &str) -> bool {
    let is_part = |part: &str| {
        !part.is_empty()
            && part.trim_matches('-') == part
            && part
                .chars()
                .all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
    };
    text.len() <= 253 && text.split('.').all(is_part)
}

/// Whether `text` can be a label's value. The empty text can.
pub fn is_label_value(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    text.is_empty()
        || (text.len() <= 63
            && text.starts_with(edge)
            && text.ends_with(edge)
            && text.chars().all(|c| edge(c) || "-_.".contains(c)))
}

/// Whether `text` can be a label's key.
pub fn is_label_key(text: &str) -> bool {
    let (prefix, name) = text
        .split_once('/')
        .map_or((None, text), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_object_name) && !name.is_empty() && is_label_value(name)
}

/// A character for each byte, from the alphabet of `generateName`. Given a hash, it makes a name that looks
/// generated but that any process would choose again, so that a repeated create fails.
pub fn suffix(bytes: &[u8]) -> String {
    const ALPHABET: &[u8; 27] = b"bcdfghjklmnpqrstvwxz2456789";
    bytes
        .iter()
        .map(|&byte| char::from(ALPHABET[usize::from(byte) % ALPHABET.len()]))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_values_and_keys() {
        let long = "a".repeat(64);
        for (text, expected) in [
            ("web-1.a", [true, true, true]),
            ("", [false, true, false]),
            ("A_b", [false, true, true]),
            ("-a", [false, false, false]),
            ("example.com/App", [false, false, true]),
            ("Example.com/app", [false, false, false]),
            ("a/", [false, false, false]),
            (&long, [true, false, false]),
        ] {
            assert_eq!(
                [
                    is_object_name(text),
                    is_label_value(text),
                    is_label_key(text)
                ],
                expected,
                "{text:?}"
            );
        }
    }
}
