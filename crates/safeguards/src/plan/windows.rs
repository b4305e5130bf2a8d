//! Whether a time lies in a maintenance window, and when that changes.

use std::time::Duration;

use jiff::{
    SignedDuration, Timestamp, ToSpan,
    civil::{Time, Weekday},
    tz::TimeZone,
};

use crate::model::policy::{Day, WindowSpec};

const LONGEST: Duration = Duration::from_hours(7 * 24);
/// A window that matters opens within a week of today, and a zone's offset may add a day.
const DAYS_AROUND: i32 = 8;

#[derive(Clone, Debug)]
pub struct Window {
    /// Empty for every day.
    days: Vec<Weekday>,
    start: Time,
    duration: SignedDuration,
    zone: TimeZone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowState {
    /// No window limits it.
    Always,
    /// Another window may be open by then.
    OpenUntil(Timestamp),
    ClosedUntil(Timestamp),
}

impl Window {
    /// An error names the field.
    pub fn parse(spec: &WindowSpec) -> Result<Self, String> {
        let zone = spec.time_zone.as_deref().unwrap_or("UTC");
        let duration = trimtab_common::cli::duration(&spec.duration)
            .map_err(|why| format!("duration is {:?}: {why}", spec.duration))?;
        let duration = SignedDuration::try_from(duration)
            .ok()
            .filter(|_| !duration.is_zero() && duration <= LONGEST)
            .ok_or_else(|| {
                format!(
                    "duration is {:?}: give more than 0s, and at most 7d",
                    spec.duration
                )
            })?;
        Ok(Self {
            days: spec.days.iter().copied().map(weekday).collect(),
            start: Time::strptime("%H:%M", &spec.start)
                .map_err(|_| format!("start is {:?}: give a time such as 22:00", spec.start))?,
            duration,
            zone: TimeZone::get(zone)
                .ok()
                .filter(|it| !it.is_unknown())
                .ok_or_else(|| {
                    format!("timeZone is {zone:?}: give a name such as Europe/Berlin")
                })?,
        })
    }

    /// When it opens and closes on the days around `now`. A start that the clocks skip moves on by as much as they
    /// do, and one that they show twice is the first.
    fn occurrences(&self, now: Timestamp) -> impl Iterator<Item = (Timestamp, Timestamp)> {
        let today = self.zone.to_datetime(now).date();
        (-DAYS_AROUND..=DAYS_AROUND).filter_map(move |offset| {
            let date = today.checked_add(offset.days()).ok()?;
            if !self.days.is_empty() && !self.days.contains(&date.weekday()) {
                return None;
            }
            let opens = self.zone.to_timestamp(date.to_datetime(self.start)).ok()?;
            Some((opens, opens.checked_add(self.duration).ok()?))
        })
    }
}

pub fn state(windows: &[Window], now: Timestamp) -> WindowState {
    if windows.is_empty() {
        return WindowState::Always;
    }
    let mut next_opening = Timestamp::MAX;
    let mut last_closing = None;
    for (opens, closes) in windows.iter().flat_map(|window| window.occurrences(now)) {
        if now < opens {
            next_opening = next_opening.min(opens);
        } else if now < closes {
            last_closing = last_closing.max(Some(closes));
        }
    }
    last_closing.map_or(
        WindowState::ClosedUntil(next_opening),
        WindowState::OpenUntil,
    )
}

fn weekday(day: Day) -> Weekday {
    match day {
        Day::Mon => Weekday::Monday,
        Day::Tue => Weekday::Tuesday,
        Day::Wed => Weekday::Wednesday,
        Day::Thu => Weekday::Thursday,
        Day::Fri => Weekday::Friday,
        Day::Sat => Weekday::Saturday,
        Day::Sun => Weekday::Sunday,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn window(spec: Value) -> Result<Window, String> {
        Window::parse(&serde_json::from_value(spec).unwrap())
    }

    #[test]
    fn windows_are_right_across_midnight_and_daylight_saving() {
        let berlin = |days: &[&str], start, duration| json!({ "days": days, "start": start, "duration": duration, "timeZone": "Europe/Berlin" });
        let weekend = berlin(&["Sat", "Sun"], "22:00", "6h");
        let small_hours = berlin(&[], "2:30", "1h");
        let whole_week = json!({ "days": ["Mon"], "start": "00:00", "duration": "7d" });
        let far_east = json!({ "days": ["Mon"], "start": "01:00", "duration": "1h", "timeZone": "Pacific/Kiritimati" });
        // Berlin's clocks skip 02:00 to 03:00 on 29 March 2026, and repeat that hour on 25 October.
        for (spec, now, is_open, until) in [
            (&weekend, "2026-01-03T20:59:59", false, "2026-01-03T21:00"),
            (&weekend, "2026-01-03T21:00:00", true, "2026-01-04T03:00"),
            (&weekend, "2026-01-05T02:59:59", true, "2026-01-05T03:00"),
            (&weekend, "2026-01-05T03:00:00", false, "2026-01-10T21:00"),
            (&weekend, "2026-03-29T02:30:00", true, "2026-03-29T03:00"),
            (&weekend, "2026-03-29T03:00:00", false, "2026-03-29T20:00"),
            (&weekend, "2026-10-25T01:59:00", true, "2026-10-25T02:00"),
            (&weekend, "2026-10-25T02:00:00", false, "2026-10-25T21:00"),
            (
                &small_hours,
                "2026-03-29T00:45:00",
                false,
                "2026-03-29T01:30",
            ),
            (
                &small_hours,
                "2026-10-25T00:30:00",
                true,
                "2026-10-25T01:30",
            ),
            (
                &small_hours,
                "2026-10-25T01:30:00",
                false,
                "2026-10-26T01:30",
            ),
            (&whole_week, "2026-01-11T23:59:59", true, "2026-01-12T00:00"),
            (&whole_week, "2026-01-12T00:00:00", true, "2026-01-19T00:00"),
            (&far_east, "2026-01-04T11:30:00", true, "2026-01-04T12:00"),
        ] {
            let until = format!("{until}Z").parse().unwrap();
            let expected = if is_open {
                WindowState::OpenUntil(until)
            } else {
                WindowState::ClosedUntil(until)
            };
            let windows = [window(spec.clone()).unwrap()];
            assert_eq!(
                state(&windows, format!("{now}Z").parse().unwrap()),
                expected,
                "{spec} at {now}"
            );
        }
    }

    #[test]
    fn a_bad_field_is_named() {
        for (field, value) in [
            ("timeZone", "Europe/Berln"),
            ("timeZone", "Etc/Unknown"),
            ("timeZone", "../../etc/passwd"),
            ("start", "24:00"),
            ("start", "noon"),
            ("duration", "0s"),
            ("duration", "8d"),
            ("duration", "6"),
        ] {
            let mut spec = json!({ "start": "22:00", "duration": "6h" });
            spec[field] = value.into();
            let why = window(spec).unwrap_err();
            assert!(why.starts_with(&format!("{field} is {value:?}")), "{why}");
        }
    }
}
