//! Makes a Cluster's kubeconfig Secret from its certificate authority, where no control plane provider does.

use std::time::{Duration, SystemTime};

use anyhow::{Context as _, anyhow};
use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::ResourceExt;
use rcgen::{
    CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair,
    KeyUsagePurpose, SignatureAlgorithm,
};
use rustls::{
    SignatureScheme,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::Signer,
};
use serde_json::json;
use trimtab_common::{Collection, Key, Writer};

use crate::{
    model::{Cluster, Endpoint, names, owners},
    plan::writes,
};

/// As long as the manager's.
const VALIDITY: Duration = Duration::from_hours(365 * 24);
/// The API server's clock may be behind ours.
const BACKDATING: Duration = Duration::from_mins(5);

/// Does nothing while there is no authority: the user, or the bootstrap provider, has yet to supply one of the two.
pub async fn create(cluster: &Cluster, writer: &Writer) -> anyhow::Result<()> {
    let key = Key::of(cluster);
    let name = format!("{}-ca", key.name);
    let authority = writer
        .api()
        .get::<Secret>(&Collection::of::<Secret>().within(&key.namespace), &name)
        .await?;
    let (Some(authority), Some(endpoint)) = (authority, cluster.spec.endpoint()) else {
        return Ok(());
    };
    let kubeconfig =
        render(&key.name, endpoint, &authority).with_context(|| format!("the Secret {name}"))?;
    let mut secret = Secret {
        type_: Some("cluster.x-k8s.io/secret".into()),
        data: Some([("value".into(), ByteString(kubeconfig.into_bytes()))].into()),
        ..Secret::default()
    };
    secret.metadata.name = Some(format!("{}-kubeconfig", key.name));
    secret.metadata.namespace = cluster.namespace();
    secret
        .labels_mut()
        .insert(names::CLUSTER_NAME.into(), cluster.name_any());
    owners::add(&mut secret.metadata, cluster, false);
    Ok(writer
        .write(writes::create(
            &secret,
            "no control plane provider makes it",
        ))
        .await?)
}

fn render(cluster: &str, endpoint: &Endpoint, authority: &Secret) -> anyhow::Result<String> {
    let value = |key: &str| {
        authority
            .data
            .as_ref()
            .and_then(|data| data.get(key))
            .map(|it| &it.0[..])
            .with_context(|| format!("it has no key {key}"))
    };
    let authority_pem = value("tls.crt")?;
    let certificate = CertificateDer::from_pem_slice(authority_pem)
        .map_err(|_| anyhow!("tls.crt is not a PEM certificate"))?;
    let issuer = Issuer::from_ca_cert_der(&certificate, AuthorityKey::read(value("tls.key")?)?)
        .context("tls.crt")?;

    let mut admin = CertificateParams::default();
    admin.distinguished_name = DistinguishedName::new();
    admin
        .distinguished_name
        .push(DnType::OrganizationName, "system:masters");
    admin
        .distinguished_name
        .push(DnType::CommonName, "kubernetes-admin");
    admin.not_before = (SystemTime::now() - BACKDATING).into();
    admin.not_after = (SystemTime::now() + VALIDITY).into();
    admin.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    admin.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    let key = KeyPair::generate()?;

    let host = endpoint.host.as_deref().unwrap_or_default();
    let host = if host.contains(':') {
        format!("[{host}]")
    } else {
        host.to_owned()
    };
    let user = format!("{cluster}-admin");
    let context = format!("{user}@{cluster}");
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": context,
        "contexts": [{ "name": context, "context": { "cluster": cluster, "user": user } }],
        "clusters": [{ "name": cluster, "cluster": {
            "server": format!("https://{host}:{}", endpoint.port.unwrap_or_default()),
            "certificate-authority-data": BASE64_STANDARD.encode(authority_pem),
        }}],
        "users": [{ "name": user, "user": {
            "client-certificate-data": BASE64_STANDARD.encode(admin.signed_by(&key, &issuer)?.pem()),
            "client-key-data": BASE64_STANDARD.encode(key.serialize_pem()),
        }}],
    });
    Ok(format!("{kubeconfig:#}"))
}

/// kubeadm writes its keys as PKCS #1, which rustls reads and rcgen does not.
struct AuthorityKey {
    signer: Box<dyn Signer>,
    algorithm: &'static SignatureAlgorithm,
}

impl AuthorityKey {
    fn read(pem: &[u8]) -> anyhow::Result<Self> {
        let der = PrivateKeyDer::from_pem_slice(pem)
            .map_err(|_| anyhow!("tls.key is not a PEM private key"))?;
        let key = rustls::crypto::ring::sign::any_supported_type(&der).context("tls.key")?;
        let algorithms = [
            (SignatureScheme::RSA_PKCS1_SHA256, &rcgen::PKCS_RSA_SHA256),
            (
                SignatureScheme::ECDSA_NISTP256_SHA256,
                &rcgen::PKCS_ECDSA_P256_SHA256,
            ),
            (
                SignatureScheme::ECDSA_NISTP384_SHA384,
                &rcgen::PKCS_ECDSA_P384_SHA384,
            ),
            (SignatureScheme::ED25519, &rcgen::PKCS_ED25519),
        ];
        let choose = |(scheme, algorithm)| {
            Some(Self {
                signer: key.choose_scheme(&[scheme])?,
                algorithm,
            })
        };
        algorithms
            .into_iter()
            .find_map(choose)
            .context("tls.key is of an unknown type")
    }
}

impl rcgen::PublicKeyData for AuthorityKey {
    /// An issuer's key identifier is taken from its certificate, so this is never read.
    fn der_bytes(&self) -> &[u8] {
        &[]
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        self.algorithm
    }
}

impl rcgen::SigningKey for AuthorityKey {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        self.signer
            .sign(message)
            .map_err(|_| rcgen::Error::RemoteKeyError)
    }
}
