//! The API client: failover, a deadline on every request, and TLS. Only a subcommand's client retries: in a
//! controller that is the queue's job.

mod api;
mod collection;
mod credentials;
mod error;
mod exec;
mod failover;
pub(crate) mod progress;
pub(crate) mod retry;
mod server_url;
mod servers;
mod service;
pub(crate) mod streams;
mod tls;
mod transport;

#[cfg(test)]
pub(crate) use self::api::READ_DEADLINE;
pub use self::{
    api::Api,
    collection::Collection,
    error::{ApiError, Refusal},
    server_url::ServerUrl,
    service::post_form,
};
pub(crate) use self::{
    api::{JSON, MERGE_PATCH, request},
    tls::crypto_provider,
};
