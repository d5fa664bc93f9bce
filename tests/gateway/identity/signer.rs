//! Signs JWTs by hand, so that the gateway's JWT library is not checked against itself.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::KeySize;
use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair, RSA_PKCS1_SHA256, RsaKeyPair,
};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use gatewright::digest::{random_hex, sha256};

use super::{changed, now};
use crate::support::*;

pub enum Signer {
    Ec(EcdsaKeyPair),
    Rsa(RsaKeyPair),
}

pub fn base64url(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

pub fn jwt(header: &Value, claims: &Value, sign: impl FnOnce(&[u8]) -> Vec<u8>) -> String {
    let signed = format!("{}.{}", base64url(header.to_string()), base64url(claims.to_string()));
    format!("{signed}.{}", base64url(sign(signed.as_bytes())))
}

impl Signer {
    pub fn ec() -> Signer {
        Signer::Ec(EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap())
    }

    pub fn rsa() -> Signer {
        Signer::Rsa(RsaKeyPair::generate(KeySize::Rsa2048).unwrap())
    }

    pub fn from_pem(pem: &str) -> Signer {
        let der = rcgen::KeyPair::from_pem(pem).unwrap().serialize_der();
        EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &der)
            .map_or_else(|_| Signer::Rsa(RsaKeyPair::from_pkcs8(&der).unwrap()), Signer::Ec)
    }

    pub fn public_bytes(&self) -> &[u8] {
        match self {
            Signer::Ec(pair) => pair.public_key().as_ref(),
            Signer::Rsa(pair) => pair.public_key().as_ref(),
        }
    }

    /// Only the members of a thumbprint, in its order (RFC 7638).
    pub fn jwk(&self) -> Value {
        let part = |range: std::ops::Range<usize>| base64url(&self.public_bytes()[range]);
        match self {
            Signer::Ec(_) => json!({"crv": "P-256", "kty": "EC", "x": part(1..33), "y": part(33..65)}),
            // Where DER puts a modulus of 2,048 bits.
            Signer::Rsa(_) => json!({"e": "AQAB", "kty": "RSA", "n": part(9..265)}),
        }
    }

    pub fn thumbprint(&self) -> String {
        base64url(sha256(self.jwk().to_string().as_bytes()))
    }

    pub fn sign(&self, header: Value, claims: &Value) -> String {
        let random = SystemRandom::new();
        match self {
            Signer::Ec(pair) => jwt(&changed(json!({"alg": "ES256"}), header), claims, |message| {
                pair.sign(&random, message).unwrap().as_ref().to_vec()
            }),
            Signer::Rsa(pair) => jwt(&changed(json!({"alg": "RS256"}), header), claims, |message| {
                let mut signature = vec![0; pair.public_modulus_len()];
                pair.sign(&RSA_PKCS1_SHA256, &random, message, &mut signature).unwrap();
                signature
            }),
        }
    }

    /// `client` with a DPoP proof for one POST, and with the token if there is one.
    pub fn proving(&self, client: &Client, token: Option<&str>, changes: Value) -> Client {
        let claims = json!({
            "jti": random_hex::<8>(),
            "htm": "POST",
            "htu": format!("http://{}{}", client.address, client.path),
            "iat": now(),
            "ath": token.map(|token| base64url(sha256(token.as_bytes()))),
        });
        let proof = self.sign(json!({"typ": "dpop+jwt", "jwk": self.jwk()}), &changed(claims, changes));
        let client = client.with("dpop", &proof);
        token.map(|token| client.with("authorization", &format!("DPoP {token}"))).unwrap_or(client)
    }
}
