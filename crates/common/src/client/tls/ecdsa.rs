//! The algorithms that TLS may use.

use rustls::crypto::CryptoProvider;

#[expect(
    deprecated,
    reason = "the other provider adds a large C build, for key exchanges that few API servers offer"
)]
pub fn crypto_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}
