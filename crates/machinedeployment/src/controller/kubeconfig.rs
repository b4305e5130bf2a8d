//! Makes and renews a Cluster's kubeconfig Secret from its certificate authority, where no control plane provider does.

use std::time::{Duration, SystemTime};

use anyhow::{Context as _, anyhow, ensure};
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
use serde_json::{Value, json};
use trimtab_common::{Collection, Key, Writer};
use x509_parser::parse_x509_certificate;

use crate::{
    model::{Cluster, Endpoint, names, owners},
    plan::{
        kubeconfig::{ADMIN_GROUP, ADMIN_USER, Generated, SECRET_TYPE},
        writes,
    },
};

/// As long as the manager's.
const VALIDITY: Duration = Duration::from_hours(365 * 24);
/// The API server's clock may be behind ours.
const BACKDATING: Duration = Duration::from_mins(5);

/// Does nothing while there is no authority: the user, or the bootstrap provider, has yet to supply one of the two.
pub async fn create(cluster: &Cluster, writer: &Writer) -> anyhow::Result<()> {
    let authority = Authority::read(cluster, writer).await?;
    let (Some(authority), Some(endpoint)) = (authority, cluster.spec.endpoint()) else {
        return Ok(());
    };
    let key = Key::of(cluster);
    let kubeconfig = render(&key.name, endpoint, &authority)?;
    let mut secret = Secret {
        type_: Some(SECRET_TYPE.into()),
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

/// Replaces the client certificate and its key. The rest stays, since somebody may have changed the server.
pub async fn renew(cluster: &Cluster, writer: &Writer) -> anyhow::Result<()> {
    // The watch may not have shown the last renewal yet.
    let Some(stored) = read_secret(cluster, "kubeconfig", writer).await? else {
        return Ok(());
    };
    let now = jiff::Timestamp::now();
    let Some(mut generated) = Generated::read(&stored).filter(|it| it.renew_at <= now) else {
        return Ok(());
    };
    let name = cluster.name_any();
    let authority = Authority::read(cluster, writer)
        .await?
        .with_context(|| format!("the Secret {name}-ca does not exist"))?;
    ensure!(
        authority.has_issued(&generated.certificate),
        "the Secret {name}-ca did not issue its certificate: delete it to get one from that authority"
    );
    generated.kubeconfig["users"][0]["user"] = authority.issue_admin()?;
    let value = BASE64_STANDARD.encode(format!("{:#}", generated.kubeconfig));
    let write = writes::patch(
        &stored,
        json!({ "data": { "value": value } }),
        "its certificate is past half of its life",
    );
    Ok(writer.write(write).await?)
}

async fn read_secret(
    cluster: &Cluster,
    suffix: &str,
    writer: &Writer,
) -> anyhow::Result<Option<Secret>> {
    let key = Key::of(cluster);
    let secrets = Collection::of::<Secret>().within(&key.namespace);
    let name = format!("{}-{suffix}", key.name);
    Ok(writer.api().get(&secrets, &name).await?)
}

/// The content of the Secret `<cluster>-ca`.
struct Authority {
    pem: Vec<u8>,
    certificate: CertificateDer<'static>,
    issuer: Issuer<'static, AuthorityKey>,
}

impl Authority {
    async fn read(cluster: &Cluster, writer: &Writer) -> anyhow::Result<Option<Self>> {
        let secret = read_secret(cluster, "ca", writer).await?;
        secret
            .map(|it| Self::parse(&it).with_context(|| format!("the Secret {}", it.name_any())))
            .transpose()
    }

    fn parse(secret: &Secret) -> anyhow::Result<Self> {
        let value = |key: &str| {
            let value = secret.data.as_ref().and_then(|data| data.get(key));
            value
                .map(|it| &it.0[..])
                .with_context(|| format!("it has no key {key}"))
        };
        let pem = value("tls.crt")?;
        let certificate = CertificateDer::from_pem_slice(pem)
            .map_err(|_| anyhow!("tls.crt is not a PEM certificate"))?;
        let key = AuthorityKey::read(value("tls.key")?)?;
        Ok(Self {
            pem: pem.to_vec(),
            issuer: Issuer::from_ca_cert_der(&certificate, key).context("tls.crt")?,
            certificate,
        })
    }

    fn has_issued(&self, certificate: &[u8]) -> bool {
        match [&*self.certificate, certificate].map(parse_x509_certificate) {
            [Ok((_, own)), Ok((_, other))] => {
                other.verify_signature(Some(own.public_key())).is_ok()
            }
            _ => false,
        }
    }

    /// The `user` of a kubeconfig, with a new key.
    fn issue_admin(&self) -> anyhow::Result<Value> {
        let mut admin = CertificateParams::default();
        admin.distinguished_name = DistinguishedName::new();
        admin
            .distinguished_name
            .push(DnType::OrganizationName, ADMIN_GROUP);
        admin
            .distinguished_name
            .push(DnType::CommonName, ADMIN_USER);
        admin.not_before = (SystemTime::now() - BACKDATING).into();
        admin.not_after = (SystemTime::now() + VALIDITY).into();
        admin.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        admin.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        let key = KeyPair::generate()?;
        let certificate = admin.signed_by(&key, &self.issuer)?;
        Ok(json!({
            "client-certificate-data": BASE64_STANDARD.encode(certificate.pem()),
            "client-key-data": BASE64_STANDARD.encode(key.serialize_pem()),
        }))
    }
}

fn render(cluster: &str, endpoint: &Endpoint, authority: &Authority) -> anyhow::Result<String> {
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
            "certificate-authority-data": BASE64_STANDARD.encode(&authority.pem),
        }}],
        "users": [{ "name": user, "user": authority.issue_admin()? }],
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
