//! Why a check has failed.

use std::{io, time::Duration};

/// The text has nothing that the host has sent, but for a status code.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The host has answered, if only by refusing the connection.
    #[error("{0}")]
    Answer(String),
    /// Nothing has come back, so the fault may be on the way there.
    #[error("{0}")]
    Silence(String),
}

impl Failure {
    /// Whether nothing has come back.
    pub fn is_silence(&self) -> bool {
        matches!(self, Self::Silence(_))
    }

    pub(super) fn answer(text: &str) -> Self {
        Self::Answer(text.into())
    }

    pub(super) fn timed_out(deadline: Duration) -> Self {
        let deadline = humantime::format_duration(deadline);
        Self::Silence(format!("no answer within {deadline}"))
    }

    pub(super) fn of_connection(error: &io::Error) -> Self {
        let text = format!("cannot connect: {}", error.kind());
        match error.kind() {
            io::ErrorKind::ConnectionRefused | io::ErrorKind::ConnectionReset => Self::Answer(text),
            _ => Self::Silence(text),
        }
    }
}
