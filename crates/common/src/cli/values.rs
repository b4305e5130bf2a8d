//! Values that several flags take.

use std::{
    ffi::{OsStr, OsString},
    time::Duration,
};

use clap::ValueEnum;

/// `value` without the white space, the line ending or the byte order mark that a file has left around it.
pub(crate) fn trimmed(value: &OsStr) -> OsString {
    match value.to_str() {
        Some(text) => text.trim_start_matches('\u{feff}').trim().into(),
        None => value.to_owned(),
    }
}

/// The names of `values`, as a flag takes them: with commas between.
pub fn list_of<T: ValueEnum>(values: &[T]) -> String {
    let known = values.iter().filter_map(T::to_possible_value);
    let names: Vec<_> = known.map(|value| value.get_name().to_owned()).collect();
    names.join(",")
}

/// Parses a flag that names a namespace.
pub fn namespace(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    if text.len() <= 63 && !text.contains('.') && crate::names::is_object_name(text) {
        Ok(text.to_owned())
    } else {
        Err("a namespace is 1 to 63 lower-case letters, digits and inner dashes")
    }
}

/// Parses a duration as people write it: `0`, `90s`, `1m30s`, `1.5h`. At most a year.
/// A unit may have either case, except that `M` could mean minutes or months.
pub fn duration(text: &str) -> Result<Duration, String> {
    const YEAR: Duration = Duration::from_hours(24 * 366);
    // humantime panics on a sum that just overflows, so it is given one term at a time.
    let is_in_number = |it: char| it.is_ascii_digit() || it == '.' || it.is_whitespace();
    let mut rest = text.trim();
    let mut total = Duration::ZERO;
    loop {
        let unit = rest.trim_start_matches(is_in_number);
        let next = unit.trim_start_matches(|it: char| !it.is_ascii_digit());
        let term = &rest[..rest.len() - next.len()];
        if unit[..unit.len() - next.len()].trim() == "M" {
            let minutes = text.trim().to_lowercase();
            return Err(format!(
                "M could mean minutes or months: write {minutes} for minutes, or use d for days"
            ));
        }
        let term = humantime::parse_duration(&term.to_lowercase());
        total = total.saturating_add(
            term.map_err(|error| format!("expected a duration such as 30s or 10m: {error}"))?,
        );
        if total > YEAR {
            return Err("a duration is at most a year".into());
        }
        if next.is_empty() {
            return Ok(total);
        }
        rest = next;
    }
}

/// Parses one name in a comma-separated list, where people also put spaces.
pub fn listed<T: ValueEnum>(text: &str) -> Result<T, String> {
    T::from_str(text.trim(), true).map_err(|_| {
        let names = T::value_variants().iter().filter_map(T::to_possible_value);
        format!(
            "expected any of {}",
            names
                .map(|name| name.get_name().to_owned())
                .collect::<Vec<_>>()
                .join(", ")
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_as_people_type_them() {
        for (text, millis) in [
            ("0", 0),
            (" 90s ", 90_000),
            ("1m30s", 90_000),
            ("1 min 30 sec", 90_000),
            ("1.5h", 5_400_000),
            ("1s 1000ms", 2000),
            ("1H30m\r\n", 5_400_000),
            ("2 Min 500MS", 120_500),
        ] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn a_capital_m_is_neither_minutes_nor_months() {
        for (text, advice) in [
            ("10M", "10m"),
            (" 1 M ", "1 m"),
            ("1H30M", "1h30m"),
            ("1M30s", "1m30s"),
        ] {
            let refusal = duration(text).unwrap_err();
            assert!(
                refusal.contains(&format!("write {advice} for")),
                "{refusal}"
            );
        }
    }

    #[test]
    fn no_duration_panics() {
        for text in [
            "",
            "s",
            "10",
            "18446744073709551615s 1000ms",
            "18446744073709551615.9999999999s",
            "200d 200d",
            "1é",
            "-1s",
        ] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
