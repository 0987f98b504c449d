//! Tokens for the callers, and a certificate for the gateway and the upstream.

use std::sync::Arc;

use aws_lc_rs::rsa::{KeyPair, KeySize, PublicKeyComponents};
use aws_lc_rs::signature::{KeyPair as _, RSA_PKCS1_SHA256};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use rustls::{ClientConfig, ServerConfig};
use serde_json::json;

pub struct Identities {
    pub tokens: Vec<String>,
    /// The gateway's files, by name.
    pub files: [(&'static str, String); 3],
    pub connector: tokio_rustls::TlsConnector,
    pub acceptor: tokio_rustls::TlsAcceptor,
}

impl Identities {
    pub fn new(callers: usize) -> Self {
        let key = KeyPair::generate(KeySize::Rsa2048).unwrap();
        let token = |number| {
            let claims = json!({ "iss": "idp", "aud": "bench", "sub": format!("user-{number}"), "roles": ["support"], "exp": u32::MAX });
            let signed = [r#"{"alg":"RS256"}"#, &claims.to_string()].map(|part| BASE64.encode(part)).join(".");
            let mut signature = [0; 256];
            key.sign(&RSA_PKCS1_SHA256, &aws_lc_rs::rand::SystemRandom::new(), signed.as_bytes(), &mut signature)
                .unwrap();
            format!("{signed}.{}", BASE64.encode(signature))
        };
        let PublicKeyComponents::<Vec<u8>> { n, e } = key.public_key().into();
        let keys = json!({ "keys": [{ "kty": "RSA", "n": BASE64.encode(n), "e": BASE64.encode(e) }] });

        let own = rcgen::generate_simple_self_signed(["localhost".to_owned(), "127.0.0.1".to_owned()]).unwrap();
        let mut roots = rustls::RootCertStore::empty();
        roots.add(own.cert.der().clone()).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let client = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
        let client = client.unwrap().with_root_certificates(roots).with_no_client_auth();
        let server = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let private_key = own.signing_key.serialize_der().try_into().unwrap();
        let server = server.unwrap().with_no_client_auth().with_single_cert(vec![own.cert.der().clone()], private_key);
        Self {
            tokens: (0..callers).map(token).collect(),
            files: [
                ("jwks.json", keys.to_string()),
                ("cert.pem", own.cert.pem()),
                ("key.pem", own.signing_key.serialize_pem()),
            ],
            connector: Arc::new(client).into(),
            acceptor: Arc::new(server.unwrap()).into(),
        }
    }
}
