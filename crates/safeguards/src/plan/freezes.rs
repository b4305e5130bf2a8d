//! Dated spans in which nothing starts or goes on.

use jiff::Timestamp;
use trimtab_common::text::one_line;

use crate::model::policy::FreezeSpec;

pub struct Freeze {
    from: Timestamp,
    until: Timestamp,
    pub reason: Option<String>,
}

impl Freeze {
    /// The error begins with the name of the field.
    pub fn parse(spec: &FreezeSpec) -> Result<Self, String> {
        let time = |field: &str, text: &str| {
            let wanted = "give a time with its offset, such as 2027-11-25T00:00:00Z";
            text.parse()
                .map_err(|_| format!("{field} is {text:?}: {wanted}"))
        };
        let from: Timestamp = time("from", &spec.from)?;
        let until = time("until", &spec.until)?;
        if until <= from {
            return Err("until is not after from".into());
        }
        let reason = spec.reason.as_deref().map(str::trim);
        Ok(Self {
            from,
            until,
            reason: reason.filter(|it| !it.is_empty()).map(one_line),
        })
    }
}

/// The freeze in force at `now`, and the first moment after it that no other covers.
pub fn in_force(freezes: &[Freeze], now: Timestamp) -> Option<(&Freeze, Timestamp)> {
    let covering = |time| freezes.iter().find(|it| it.from <= time && time < it.until);
    let freeze = covering(now)?;
    let mut ends = freeze.until;
    while let Some(next) = covering(ends) {
        ends = next.until;
    }
    Some((freeze, ends))
}

/// When one next begins or ends.
pub fn next_edge(freezes: &[Freeze], now: Timestamp) -> Option<Timestamp> {
    let edges = freezes.iter().flat_map(|it| [it.from, it.until]);
    edges.filter(|time| *time > now).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(from: &str, until: &str) -> Result<Freeze, String> {
        Freeze::parse(&FreezeSpec {
            from: from.into(),
            until: until.into(),
            reason: None,
        })
    }

    #[test]
    fn freezes_that_touch_end_together() {
        let day = |number: u8| format!("2027-11-{number:02}T00:00:00Z");
        let freezes = [(5, 9), (2, 5), (3, 4), (20, 21)]
            .map(|(from, until)| parse(&day(from), &day(until)).unwrap());
        for (now, ends, edge) in [
            (1, None, Some(2)),
            (2, Some(9), Some(3)),
            (8, Some(9), Some(9)),
            (9, None, Some(20)),
            (21, None, None),
        ] {
            let now = day(now).parse().unwrap();
            let found = in_force(&freezes, now).map(|(_, ends)| ends.to_string());
            assert_eq!(found, ends.map(day), "{now}");
            let found = next_edge(&freezes, now).map(|it| it.to_string());
            assert_eq!(found, edge.map(day), "{now}");
        }
    }

    #[test]
    fn a_time_needs_its_offset_and_a_span_its_order() {
        let late = "2027-11-30T00:00:00+01:00";
        for (from, cause) in [
            ("2027-11-25", "from is"),
            ("2027-11-25T00:00:00", "from is"),
            ("2027-11-29T23:00:00Z", "until is not after"),
        ] {
            assert!(parse(from, late).err().unwrap().starts_with(cause));
        }
        assert!(parse("2027-11-29T22:59:59Z", late).is_ok());
    }
}
