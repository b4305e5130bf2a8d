//! The API client: failover, a deadline on every request, and no retries, which are the queue's job.

mod api;
mod collection;
mod credentials;
mod error;
mod exec;
mod failover;
pub(crate) mod progress;
mod server_url;
mod servers;
pub(crate) mod streams;
mod transport;

#[cfg(test)]
pub(crate) use self::api::READ_DEADLINE;
pub(crate) use self::api::{JSON, request};
pub use self::{
    api::Api,
    collection::Collection,
    error::{ApiError, Refusal},
    server_url::ServerUrl,
};
