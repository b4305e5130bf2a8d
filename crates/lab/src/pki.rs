//! A throw-away certificate authority.

use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
};

/// A self-signed CA.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its key, as PEM.
pub struct Identity {
    /// The certificate.
    pub certificate: String,
    /// The private key.
    pub key: String,
}

impl Authority {
    /// A CA that is valid for ages.
    pub fn new(name: &str) -> Self {
        Self::expiring(name, 2100)
    }

    /// A CA that expires at the start of `year`.
    pub fn expiring(name: &str, year: i32) -> Self {
        let mut params = params(name, None, &[]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        Self(CertifiedIssuer::self_signed(params, new_key()).expect("a CA"))
    }

    /// The CA's certificate, as PEM.
    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// The CA's private key, as PEM.
    pub fn key_pem(&self) -> String {
        self.0.key().serialize_pem()
    }

    /// A certificate for the user `name` in `group`, or for a server at `hosts`.
    pub fn issue(&self, name: &str, group: Option<&str>, hosts: &[&str]) -> Identity {
        self.sign(&params(name, group, hosts))
    }

    /// A certificate for the user `name` in `group` that expires after `lifetime`.
    pub fn issue_for(&self, name: &str, group: &str, lifetime: Duration) -> Identity {
        let mut params = params(name, Some(group), &[]);
        params.not_after = (SystemTime::now() + lifetime).into();
        self.sign(&params)
    }

    fn sign(&self, params: &CertificateParams) -> Identity {
        let key = new_key();
        let certificate = params.signed_by(&key, &self.0).expect("a certificate");
        Identity {
            certificate: certificate.pem(),
            key: key.serialize_pem(),
        }
    }
}

/// P-256, because the API server verifies a client's certificate at every request, and Go is many times quicker at
/// that curve than at P-384, which is rcgen's default.
fn new_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).expect("a key")
}

fn params(name: &str, group: Option<&str>, hosts: &[&str]) -> CertificateParams {
    let mut params =
        CertificateParams::new(hosts.iter().map(ToString::to_string).collect::<Vec<_>>())
            .expect("host names");
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    if let Some(group) = group {
        params
            .distinguished_name
            .push(DnType::OrganizationName, group);
    }
    params
}

/// A key pair for signing service account tokens: private, then public.
pub(crate) fn signing_keys() -> (String, String) {
    let key = new_key();
    (key.serialize_pem(), key.public_key_pem())
}
