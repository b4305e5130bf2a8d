//! Gives rustls the ECDSA that Go has and ring lacks: the curve P-521, and SHA-512 on any curve.

use std::sync::{Arc, LazyLock};

use p521::ecdsa::signature::{self, Signer as _, hazmat::PrehashVerifier};
use rustls::{
    Error, SignatureAlgorithm, SignatureScheme,
    crypto::{CryptoProvider, KeyProvider, WebPkiSupportedAlgorithms},
    pki_types::{
        AlgorithmIdentifier, InvalidSignature, PrivateKeyDer, SignatureVerificationAlgorithm,
        SubjectPublicKeyInfoDer, alg_id,
    },
    sign::{Signer, SigningKey, public_key_to_spki},
};
use sha2::{Digest as _, Sha256, Sha384, Sha512};

/// ring's algorithms, and those of this file.
pub fn crypto_provider() -> CryptoProvider {
    CryptoProvider {
        signature_verification_algorithms: *ALGORITHMS,
        key_provider: &Keys,
        ..ring()
    }
}

#[expect(
    deprecated,
    reason = "the other provider adds a large C build, for key exchanges that few API servers offer"
)]
fn ring() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

type Algorithms = &'static [&'static dyn SignatureVerificationAlgorithm];

/// TLS 1.3 uses only the first of a scheme's algorithms.
const WITH_SHA512: Algorithms = &[
    &Ecdsa(Curve::P521, Digest::Sha512),
    &Ecdsa(Curve::P384, Digest::Sha512),
    &Ecdsa(Curve::P256, Digest::Sha512),
];
const ONLY_IN_CERTIFICATES: Algorithms = &[
    &Ecdsa(Curve::P521, Digest::Sha256),
    &Ecdsa(Curve::P521, Digest::Sha384),
];
const P521_SCHEME: SignatureScheme = SignatureScheme::ECDSA_NISTP521_SHA512;

static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> = LazyLock::new(|| {
    let of_ring = ring().signature_verification_algorithms;
    WebPkiSupportedAlgorithms {
        all: [of_ring.all, WITH_SHA512, ONLY_IN_CERTIFICATES]
            .concat()
            .leak(),
        mapping: [of_ring.mapping, &[(P521_SCHEME, WITH_SHA512)]]
            .concat()
            .leak(),
    }
});

#[derive(Debug)]
struct Ecdsa(Curve, Digest);

#[derive(Debug)]
enum Curve {
    P256,
    P384,
    P521,
}

#[derive(Debug)]
enum Digest {
    Sha256,
    Sha384,
    Sha512,
}

impl Ecdsa {
    fn verify(&self, key: &[u8], message: &[u8], signature: &[u8]) -> signature::Result<()> {
        let Self(curve, digest) = self;
        let hash = match digest {
            Digest::Sha256 => Sha256::digest(message).to_vec(),
            Digest::Sha384 => Sha384::digest(message).to_vec(),
            Digest::Sha512 => Sha512::digest(message).to_vec(),
        };
        match curve {
            Curve::P256 => p256::ecdsa::VerifyingKey::from_sec1_bytes(key)?
                .verify_prehash(&hash, &p256::ecdsa::Signature::from_der(signature)?),
            Curve::P384 => p384::ecdsa::VerifyingKey::from_sec1_bytes(key)?
                .verify_prehash(&hash, &p384::ecdsa::Signature::from_der(signature)?),
            Curve::P521 => p521::ecdsa::VerifyingKey::from_sec1_bytes(key)?
                .verify_prehash(&hash, &p521::ecdsa::Signature::from_der(signature)?),
        }
    }
}

impl SignatureVerificationAlgorithm for Ecdsa {
    fn verify_signature(
        &self,
        key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        self.verify(key, message, signature)
            .map_err(|_| InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        match self.0 {
            Curve::P256 => alg_id::ECDSA_P256,
            Curve::P384 => alg_id::ECDSA_P384,
            Curve::P521 => alg_id::ECDSA_P521,
        }
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        match self.1 {
            Digest::Sha256 => alg_id::ECDSA_SHA256,
            Digest::Sha384 => alg_id::ECDSA_SHA384,
            Digest::Sha512 => alg_id::ECDSA_SHA512,
        }
    }
}

#[derive(Debug)]
struct Keys;

impl KeyProvider for Keys {
    fn load_private_key(&self, der: PrivateKeyDer<'static>) -> Result<Arc<dyn SigningKey>, Error> {
        // ring goes first: a shorter key that does not name its curve could pass for one of P-521.
        ring()
            .key_provider
            .load_private_key(der.clone_key())
            .or_else(|refusal| {
                let key = p521::SecretKey::from_der(der.secret_der()).map_err(|_| refusal)?;
                Ok(Arc::new(P521Key(key.into())) as _)
            })
    }
}

#[derive(Clone, Debug)]
struct P521Key(p521::ecdsa::SigningKey);

impl SigningKey for P521Key {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        if offered.contains(&P521_SCHEME) {
            Some(Box::new(self.clone()))
        } else {
            None
        }
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        let point = self.0.verifying_key().to_sec1_point(false);
        Some(public_key_to_spki(&alg_id::ECDSA_P521, point))
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl Signer for P521Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        let signature: p521::ecdsa::DerSignature = self
            .0
            .try_sign(message)
            .map_err(|error| Error::General(error.to_string()))?;
        Ok(signature.as_bytes().to_vec())
    }

    fn scheme(&self) -> SignatureScheme {
        P521_SCHEME
    }
}
