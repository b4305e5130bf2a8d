//! The ways in which a request fails.

use std::{error::Error, time::Duration};

use http::{HeaderMap, StatusCode, header::RETRY_AFTER};
use kube::core::Status;

use crate::{
    proto::{self, Malformed},
    text::one_line,
};

/// Longer than any pause that an API server asks for; a proxy's mistake must not stop us for a day.
const LONGEST_PAUSE: Duration = Duration::from_mins(5);

/// A failed request.
#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    /// The server said no.
    #[error("{0}")]
    Refused(Refusal),
    /// No connection came about, so the request had no effect.
    #[error("cannot connect: {0}")]
    Unreachable(String),
    /// The request may or may not have had its effect.
    #[error("no answer: {0}")]
    Interrupted(String),
    /// The answer made no sense.
    #[error("cannot read the answer: {0}")]
    Unreadable(String),
    /// The request was not fit to send.
    #[error("{0}")]
    Invalid(String),
    /// The Lease is no longer certain to be ours.
    #[error("not the leader any more")]
    Deposed,
}

/// What an API server says when it refuses.
#[derive(Debug, Default, thiserror::Error)]
#[error("{message} ({code})")]
pub struct Refusal {
    /// The HTTP status.
    pub code: u16,
    /// For people. A 403's names the verb and the resource.
    pub message: String,
    /// For programs, such as `NamespaceTerminating`.
    pub causes: Vec<String>,
    /// How long the server wants to be left alone.
    pub retry_after: Option<Duration>,
}

impl ApiError {
    /// The HTTP status, if the server answered.
    pub fn code(&self) -> Option<u16> {
        self.refusal().map(|refusal| refusal.code)
    }

    /// Whether the object does not exist.
    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// Whether somebody else was first: the object has changed, or its name is taken.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// Whether a create was refused because its namespace is being deleted.
    pub fn is_namespace_terminating(&self) -> bool {
        self.refusal().is_some_and(|refusal| {
            refusal
                .causes
                .iter()
                .any(|cause| cause == "NamespaceTerminating")
        })
    }

    /// How long the server wants to be left alone.
    pub fn retry_after(&self) -> Option<Duration> {
        self.refusal()?.retry_after
    }

    fn refusal(&self) -> Option<&Refusal> {
        if let Self::Refused(refusal) = self {
            Some(refusal)
        } else {
            None
        }
    }

    pub(crate) fn interrupted(error: &(dyn Error + 'static)) -> Self {
        Self::Interrupted(root_cause(error))
    }

    pub(crate) fn timed_out(deadline: Duration) -> Self {
        Self::Interrupted(format!(
            "timed out after {}",
            humantime::format_duration(deadline)
        ))
    }
}

impl From<Malformed> for ApiError {
    fn from(error: Malformed) -> Self {
        Self::Unreadable(error.to_string())
    }
}

impl From<serde_json::Error> for ApiError {
    fn from(error: serde_json::Error) -> Self {
        Self::Unreadable(error.to_string())
    }
}

/// The innermost error, which says "connection refused" where the outer ones say "client error".
pub(crate) fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source())
        .last()
        .unwrap_or(error)
        .to_string()
}

impl Refusal {
    /// Reads an error response, whose body is a Status in either encoding, or a proxy's own text.
    pub(crate) fn from_response(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        let parsed = proto::unwrap_envelope(body)
            .and_then(Self::from_protobuf)
            .ok();
        let mut refusal = parsed
            .or_else(|| Self::from_json(body).ok())
            .unwrap_or_default();
        refusal.code = status.as_u16();
        if refusal.message.is_empty() {
            // `/readyz` lists every check, and only those that failed are of interest.
            let text = String::from_utf8_lossy(body);
            let lines: Vec<_> = text
                .lines()
                .filter(|line| !line.starts_with("[+]"))
                .collect();
            refusal.message =
                one_line(&lines.join(" ").trim().chars().take(300).collect::<String>());
        }
        if refusal.message.is_empty() {
            status
                .canonical_reason()
                .unwrap_or("refused")
                .clone_into(&mut refusal.message);
        }
        let named = headers
            .get(RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.trim().parse().ok());
        let seconds = named.or((status == StatusCode::TOO_MANY_REQUESTS).then_some(1));
        refusal.retry_after =
            seconds.map(|seconds| Duration::from_secs(seconds).min(LONGEST_PAUSE));
        refusal
    }

    pub(crate) fn from_json(status: &[u8]) -> Result<Self, serde_json::Error> {
        let status: Status = serde_json::from_slice(status)?;
        let causes = status
            .details
            .into_iter()
            .flat_map(|details| details.causes)
            .map(|cause| cause.reason);
        Ok(Self {
            code: status.code,
            message: one_line(&status.message),
            causes: causes.collect(),
            retry_after: None,
        })
    }

    pub(crate) fn from_protobuf(status: &[u8]) -> Result<Self, Malformed> {
        let mut causes = Vec::new();
        for detail in proto::fields(proto::message_at(status, 5)?) {
            let detail = detail?;
            if detail.number == 4 {
                causes.push(proto::string_at(detail.bytes()?, 1)?.to_owned());
            }
        }
        let code = proto::find(status, 6)?.map_or(Ok(0), |code| code.int())?;
        let message = one_line(proto::string_at(status, 3)?);
        Ok(Self {
            code: code.try_into().unwrap_or(0),
            message,
            causes,
            retry_after: None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_follows_retry_after_within_bounds() {
        for (code, header, seconds) in [
            (429, Some("7"), Some(7)),
            (429, None, Some(1)),
            (429, Some("soon"), Some(1)),
            (503, Some("999999999999"), Some(300)),
            (500, None, None),
        ] {
            let headers = header
                .map(|value| (RETRY_AFTER, value.parse().unwrap()))
                .into_iter()
                .collect();
            let refusal =
                Refusal::from_response(StatusCode::from_u16(code).unwrap(), &headers, b"");
            assert_eq!(
                refusal.retry_after,
                seconds.map(Duration::from_secs),
                "{code} {header:?}"
            );
        }
    }
}
