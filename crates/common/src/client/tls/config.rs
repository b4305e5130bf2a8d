//! From a kubeconfig's CA and client certificate to rustls' settings.

use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use kube::{Config, client::ConfigExt, config::AuthInfo};
use rustls::{
    ClientConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use secrecy::ExposeSecret;
use tower::BoxError;

use super::{crypto_provider, verifier::Verifier};
use crate::files;

/// Reads the files that `config` names. They are read again at each reconnection, which picks up rotated ones.
pub fn client_config(config: &Config) -> Result<ClientConfig, BoxError> {
    build(config).map_err(|error| format!("{error:#}").into())
}

fn build(config: &Config) -> anyhow::Result<ClientConfig> {
    let provider = Arc::new(crypto_provider());
    let mut tls = match authorities(config)? {
        Some(authorities) => {
            let verifier =
                Verifier::new(authorities, provider.clone()).context("certificate-authority")?;
            ClientConfig::builder_with_provider(provider.clone())
                .with_safe_default_protocol_versions()?
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(verifier))
                .with_no_client_auth()
        }
        // With no CA named, kube trusts the system's, as kubectl does.
        None => Config::new(config.cluster_url.clone()).rustls_client_config()?,
    };
    if let Some(identity) = identity(&config.auth_info, &provider)? {
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
    }
    Ok(tls)
}

fn authorities(config: &Config) -> anyhow::Result<Option<Vec<CertificateDer<'static>>>> {
    // Only a service account's CA is left in its file, which the kubelet replaces when the CA is rotated.
    if let Some(path) = &config.root_cert_file {
        let read = || certificates(files::read_text(path)?.as_bytes());
        return read().map(Some).with_context(|| path.display().to_string());
    }
    let inline = config.root_cert.clone();
    Ok(inline.map(|all| all.into_iter().map(CertificateDer::from).collect()))
}

/// rustls would pair the two itself, but cannot read a certificate of X.509 version 1.
fn identity(user: &AuthInfo, provider: &CryptoProvider) -> anyhow::Result<Option<CertifiedKey>> {
    let chain = pem(
        user.client_certificate_data.as_deref(),
        user.client_certificate.as_deref(),
    );
    let key = pem(
        user.client_key_data
            .as_ref()
            .map(ExposeSecret::expose_secret),
        user.client_key.as_deref(),
    );
    let (chain, key) = match (
        chain.context("client-certificate")?,
        key.context("client-key")?,
    ) {
        (Some(chain), Some(key)) => (chain, key),
        (None, None) => return Ok(None),
        _ => bail!("a user needs both client-certificate and client-key, or neither"),
    };
    let chain = certificates(&chain).context("client-certificate")?;
    // The parser's error may quote the key.
    let key = PrivateKeyDer::from_pem_slice(&key)
        .map_err(|_| anyhow!("client-key: it holds no unencrypted PEM private key"))?;
    let key = provider.key_provider.load_private_key(key).map_err(|_| {
        anyhow!("client-key: it is not RSA of 2048, 3072 or 4096 bits, ECDSA on P-256, P-384 or P-521, or Ed25519")
    })?;
    let (_, leaf) = x509_parser::parse_x509_certificate(&chain[0]).context("client-certificate")?;
    ensure!(
        key.public_key()
            .is_some_and(|public| *public == *leaf.public_key().raw),
        "client-key is not the key of client-certificate"
    );
    Ok(Some(CertifiedKey::new(chain, key)))
}

/// What a kubeconfig gives inline, or else in a file.
fn pem(data: Option<&str>, path: Option<&str>) -> anyhow::Result<Option<Vec<u8>>> {
    Ok(match (data, path) {
        (Some(data), _) => Some(
            BASE64_STANDARD
                .decode(data)
                .map_err(|_| anyhow!("its data is not base64"))?,
        ),
        (None, Some(path)) => Some(
            files::read_text(path)
                .with_context(|| path.to_owned())?
                .into_bytes(),
        ),
        (None, None) => None,
    })
}

/// At least one.
fn certificates(pem: &[u8]) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(pem)
        .collect::<Result<_, _>>()
        .map_err(|_| anyhow!("its PEM is damaged"))?;
    ensure!(!found.is_empty(), "it holds no PEM certificate");
    Ok(found)
}
