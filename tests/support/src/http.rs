//! The blocking HTTP client that the harness uses for every server.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustls::crypto::CryptoProvider;
use serde_json::Value;
use ureq::http::Response;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::certificates::Identity;

const TIME_LIMIT: Duration = Duration::from_secs(60);

/// A client that trusts only the authority in the file `ca`, and presents `identity` if there is one.
pub fn client(ca: &Path, identity: Option<&Identity>) -> Agent {
    let certificate = |path: &Path| Certificate::from_pem(&fs::read(path).unwrap()).unwrap();
    let client_certificate = identity.map(|identity| {
        let key = PrivateKey::from_pem(&fs::read(&identity.key).unwrap()).unwrap();
        ClientCert::new_with_certs(&[certificate(&identity.certificate)], key)
    });
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(crypto())
        .root_certs(RootCerts::new_with_certs(&[certificate(ca)]))
        .client_cert(client_certificate)
        .build();
    Agent::config_builder()
        .tls_config(tls)
        .proxy(None)
        .http_status_as_error(false)
        .timeout_global(Some(TIME_LIMIT))
        .max_idle_connections_per_host(8)
        .build()
        .new_agent()
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, which a test on loopback does not need")]
pub fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub body: String,
}

impl Reply {
    pub fn read(outcome: Result<Response<Body>, ureq::Error>) -> Result<Self, ureq::Error> {
        let response = outcome?;
        let status = response.status().as_u16();
        Ok(Self { status, body: response.into_body().into_with_config().read_to_string()? })
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("not JSON ({error}): {self:?}"))
    }
}
