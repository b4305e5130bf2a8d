//! Standard conditions in an object's status.

pub use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

/// The API refuses a message over 32 KiB; one that people read is far shorter.
const LONGEST_MESSAGE: usize = 2048;

/// The condition of that type.
pub fn find<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == kind)
}

/// Whether the condition of that type holds; none if it is absent or unknown.
pub fn holds(conditions: &[Condition], kind: &str) -> Option<bool> {
    match &*find(conditions, kind)?.status {
        "True" => Some(true),
        "False" => Some(false),
        _ => None,
    }
}

/// `time` as the server stores it, in whole seconds.
pub fn stored_time(time: jiff::Timestamp) -> Time {
    Time(jiff::Timestamp::from_second(time.as_second()).unwrap_or(time))
}

/// Edits a list of conditions. Those of other writers stay, and a time moves only with its status.
pub struct Editor<'a> {
    conditions: &'a mut Vec<Condition>,
    generation: Option<i64>,
    now: Time,
}

impl<'a> Editor<'a> {
    /// An editor that stamps what it sets with `generation` and `now`.
    pub fn new(
        conditions: &'a mut Vec<Condition>,
        generation: Option<i64>,
        now: jiff::Timestamp,
    ) -> Self {
        Self {
            conditions,
            generation,
            now: stored_time(now),
        }
    }

    /// Sets a condition. A status of `None` is `Unknown`.
    pub fn set(
        &mut self,
        kind: &str,
        status: impl Into<Option<bool>>,
        reason: &str,
        message: &str,
    ) {
        let status = status
            .into()
            .map_or("Unknown", |holds| if holds { "True" } else { "False" });
        let unchanged = find(self.conditions, kind).filter(|old| old.status == status);
        let condition = Condition {
            type_: kind.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message: message[..message.floor_char_boundary(LONGEST_MESSAGE)].to_owned(),
            observed_generation: self.generation,
            last_transition_time: unchanged
                .map_or(&self.now, |old| &old.last_transition_time)
                .clone(),
        };
        match self.conditions.iter_mut().find(|old| old.type_ == kind) {
            Some(old) => *old = condition,
            None => self.conditions.push(condition),
        }
    }

    /// Removes a condition.
    pub fn remove(&mut self, kind: &str) {
        self.conditions.retain(|condition| condition.type_ != kind);
    }

    /// The conditions as they stand.
    pub fn current(&self) -> &[Condition] {
        self.conditions
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_moves_only_with_the_status() {
        let mut conditions = Vec::new();
        for (second, status, reason, expected) in
            [(1, true, "A", 1), (2, true, "B", 1), (3, false, "B", 3)]
        {
            let now = jiff::Timestamp::new(second, 999).unwrap();
            Editor::new(&mut conditions, Some(1), now).set("Ready", status, reason, "");
            assert_eq!(
                conditions[0].last_transition_time.0,
                jiff::Timestamp::from_second(expected).unwrap()
            );
            assert_eq!((conditions.len(), &*conditions[0].reason), (1, reason));
        }
    }
}
