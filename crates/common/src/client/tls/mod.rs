//! TLS that takes the certificates which kubectl takes. rustls alone follows the stricter rules of the web.

mod config;
mod ecdsa;
mod verifier;

pub(super) use self::config::client_config;
pub(crate) use self::ecdsa::crypto_provider;
