//! An enrolled agent that logs in as Mastio's SDK does.

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::signer::Signer;
use super::{anonymous, changed, now};
use crate::support::*;

pub struct Agent {
    pub id: String,
    pub certificate: String,
    pub key: Signer,
    pub dpop_key: Signer,
}

impl Agent {
    /// Its files go to the folder `name`.
    pub async fn enroll(dir: &Dir, name: &str) -> Agent {
        dir.ok(&["enroll", &format!("acme::{name}"), "--out", name]).await;
        Agent::read(dir, name)
    }

    pub fn read(dir: &Dir, name: &str) -> Agent {
        let der = CertificateDer::from_pem_file(dir.path(&format!("{name}/agent.crt"))).unwrap();
        Agent {
            id: format!("acme::{name}"),
            certificate: BASE64_STANDARD.encode(der),
            key: Signer::from_pem(&dir.read(&format!("{name}/agent.key"))),
            dpop_key: Signer::ec(),
        }
    }

    /// The body of the second and the third step, for a new challenge.
    pub async fn answer(&self, server: &Server, changes: Value) -> Value {
        let challenge = Client::new(&server.address, "/v1/auth/login-challenge").send("POST", "").await.json;
        let claims = json!({
            "sub": self.id, "iss": self.id, "aud": "agent-trust-broker",
            "iat": now(), "exp": now() + 300, "nonce": challenge["nonce"],
        });
        let assertion = self.key.sign(json!({"x5c": [self.certificate]}), &changed(claims, changes));
        json!({"client_assertion": assertion, "nonce": challenge["nonce"]})
    }

    pub async fn endorse(&self, server: &Server, answer: &Value) -> (u16, Value) {
        post(&Client::new(&server.address, "/v1/auth/sign-challenged-assertion"), answer).await
    }

    pub async fn redeem(&self, server: &Server, answer: &Value) -> (u16, Value) {
        let client = Client::new(&server.address, "/v1/auth/token");
        post(&self.dpop_key.proving(&client, None, json!({})), answer).await
    }

    pub async fn log_in(&self, server: &Server) -> String {
        let answer = self.answer(server, json!({})).await;
        let (status, endorsed) = self.endorse(server, &answer).await;
        assert_eq!(status, 200, "{endorsed}");
        let (status, issued) = self.redeem(server, &endorsed).await;
        assert_eq!(status, 200, "{issued}");
        issued["access_token"].as_str().unwrap().to_owned()
    }

    /// Good for one request.
    pub fn client(&self, server: &Server, token: &str) -> Client {
        self.dpop_key.proving(&anonymous(server), Some(token), json!({}))
    }
}

async fn post(client: &Client, body: &Value) -> (u16, Value) {
    let reply = client.send("POST", body.to_string()).await;
    (reply.status, reply.json)
}
