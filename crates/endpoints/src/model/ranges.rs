//! The ranges of a policy's numbers.

use std::time::Duration;

use anyhow::Context;

pub fn at_least(field: &str, value: i32, least: usize) -> anyhow::Result<usize> {
    let allowed = usize::try_from(value).ok().filter(|value| *value >= least);
    allowed.with_context(|| format!("{field} is {value}, but must be at least {least}"))
}

pub fn seconds(field: &str, value: i32, least: usize) -> anyhow::Result<Duration> {
    Ok(Duration::from_secs(at_least(field, value, least)? as u64))
}

pub fn port(number: i32) -> anyhow::Result<u16> {
    let allowed = u16::try_from(number).ok().filter(|number| *number != 0);
    allowed.with_context(|| format!("{number} is not a port"))
}
