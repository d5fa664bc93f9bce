//! Client certificates: reading them, and making one for an agent.
//!
//! The roster names an enrolled certificate by its digest, so no authority has to sign it.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use jiff::Timestamp;
use jsonwebtoken::DecodingKey;
use smol_str::SmolStr;
use x509_parser::prelude::GeneralName;
use x509_parser::public_key::PublicKey;

use super::Rejection;
use crate::config::{CertificateId, KeyDigest};

pub struct Certificate {
    pub digest: KeyDigest,
    /// The listener's client authority signed it, so its names can be believed.
    pub(super) is_vouched_for: bool,
    pub(super) valid: (Timestamp, Timestamp),
    pub(super) key: Option<DecodingKey>,
    names: Vec<SmolStr>,
}

/// The three files of a Mastio identity.
pub struct Enrolment {
    pub digest: KeyDigest,
    pub certificate_pem: String,
    pub key_pem: String,
    pub dpop_jwk: String,
}

impl Certificate {
    pub fn parse(der: &[u8], is_vouched_for: bool) -> Option<Certificate> {
        let (_, parsed) = x509_parser::parse_x509_certificate(der).ok()?;
        let time = |time: x509_parser::time::ASN1Time| {
            Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX)
        };
        let alternatives = parsed.subject_alternative_name().ok()?;
        let names =
            alternatives.iter().flat_map(|extension| &extension.value.general_names).filter_map(|name| {
                match name {
                    GeneralName::URI(name) | GeneralName::DNSName(name) => Some(SmolStr::new(name)),
                    _ => None,
                }
            });
        let key = match parsed.public_key().parsed() {
            Ok(PublicKey::EC(point)) => Some(DecodingKey::from_ec_der(point.data())),
            Ok(PublicKey::RSA(_)) => {
                Some(DecodingKey::from_rsa_der(&parsed.public_key().subject_public_key.data))
            }
            _ => None,
        };
        let valid = (time(parsed.validity().not_before), time(parsed.validity().not_after));
        Some(Certificate { digest: KeyDigest::of(der), is_vouched_for, valid, key, names: names.collect() })
    }

    /// What the roster may know it by.
    pub(super) fn ids(&self) -> impl Iterator<Item = CertificateId> {
        let names = self.names.iter().filter(|_| self.is_vouched_for).cloned().map(CertificateId::Name);
        std::iter::once(CertificateId::Digest(self.digest)).chain(names)
    }

    pub(super) fn check_dates(&self) -> Result<(), Rejection> {
        (self.valid.0..=self.valid.1).contains(&Timestamp::now()).then_some(()).ok_or(Rejection::Expired)
    }
}

impl Enrolment {
    /// Mastio's SDK reads the id from the certificate, and knows only ids of the form `org::name`.
    pub fn new(
        id: &str,
        lifetime: std::time::Duration,
    ) -> Result<Enrolment, Box<dyn std::error::Error + Send + Sync>> {
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_.:".contains(letter);
        let parts = id
            .split_once("::")
            .filter(|(org, name)| !org.is_empty() && !name.is_empty() && id.chars().all(is_plain));
        let (org, name) =
            parts.ok_or("an enrolled id has the form org::name, in letters, digits and `-_.`")?;
        let mut params = rcgen::CertificateParams::default();
        params.distinguished_name.push(rcgen::DnType::CommonName, id);
        params
            .subject_alt_names
            .push(rcgen::SanType::URI(format!("spiffe://gatewright/{org}/{name}").try_into()?));
        params.extended_key_usages.push(rcgen::ExtendedKeyUsagePurpose::ClientAuth);
        let now = std::time::SystemTime::now();
        params.not_before = (now - std::time::Duration::from_mins(5)).into();
        params.not_after = (now + lifetime.min(std::time::Duration::from_hours(24 * 365 * 100))).into();
        // The SDK signs with ES256, and the default curve is P-384.
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let certificate = params.self_signed(&key)?;
        let digest = KeyDigest::of(certificate.der());
        Ok(Enrolment {
            digest,
            certificate_pem: certificate.pem(),
            key_pem: key.serialize_pem(),
            dpop_jwk: new_dpop_jwk()?,
        })
    }
}

fn new_dpop_jwk() -> Result<String, aws_lc_rs::error::Unspecified> {
    use aws_lc_rs::encoding::AsBigEndian;
    use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
    let pair = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING)?;
    let coordinate = |range| pair.public_key().as_ref().get(range).map(|bytes: &[u8]| BASE64.encode(bytes));
    let secret = BASE64.encode(pair.private_key().as_be_bytes()?.as_ref());
    let jwk = serde_json::json!({"kty": "EC", "crv": "P-256", "x": coordinate(1..33), "y": coordinate(33..65), "d": secret});
    Ok(format!("{:#}\n", serde_json::json!({"private_jwk": jwk})))
}
