//! The TLS configuration, which follows its files as they rotate.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::RwLock;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;
use tracing::{info, warn};
use x509_parser::prelude::{FromDer, X509Certificate};

use super::TlsFiles;
use crate::cluster::Cluster;
use crate::input;

/// How often the files are read. Contents are compared, because a mounted Secret changes by a swap of links that no
/// file's time shows.
const POLL: Duration = Duration::from_secs(1);
pub const HTTP_2: &[u8] = b"h2";

/// A TLS configuration that [`Reloading::watch`] replaces when its files change.
#[derive(Clone)]
pub struct Reloading(Arc<Inner>);

struct Inner {
    files: TlsFiles,
    first: Pems,
    config: RwLock<Arc<ServerConfig>>,
    cluster: Arc<Cluster>,
}

/// The contents of the [`TlsFiles`].
#[derive(Clone, PartialEq)]
struct Pems {
    certificate: String,
    key: String,
    client_ca: Option<String>,
}

/// When a certificate expires, in Unix seconds.
pub fn expiry(certificate: &CertificateDer<'_>) -> Option<i64> {
    Some(X509Certificate::from_der(certificate).ok()?.1.validity().not_after.timestamp())
}

impl Pems {
    fn read(files: &TlsFiles) -> Result<Self> {
        let read = |path: &Path| input::read_text(path, input::MAX_CONFIG);
        Ok(Self {
            certificate: read(&files.certificate)?,
            key: read(&files.key)?,
            client_ca: files.client_ca.as_deref().map(read).transpose()?,
        })
    }

    /// Also returns when the certificate expires.
    fn config(&self, files: &TlsFiles) -> Result<(ServerConfig, i64)> {
        let certificates = |pem: &str, path: &Path| {
            let all = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>().ok();
            all.filter(|all| !all.is_empty())
                .with_context(|| format!("{} holds no valid PEM certificate", path.display()))
        };
        let chain = certificates(&self.certificate, &files.certificate)?;
        let expires = chain
            .first()
            .and_then(expiry)
            .with_context(|| format!("{} cannot be parsed", files.certificate.display()))?;
        ensure!(expires >= jiff::Timestamp::now().as_second(), "{} has expired", files.certificate.display());
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes())
            .with_context(|| format!("{} holds no PEM private key", files.key.display()))?;
        let provider = Arc::new(crate::crypto::for_server());
        let builder = ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
        let builder = match self.client_ca.as_ref().zip(files.client_ca.as_ref()) {
            None => builder.with_no_client_auth(),
            Some((pem, path)) => {
                let mut roots = RootCertStore::empty();
                for root in certificates(pem, path)? {
                    roots.add(root).with_context(|| format!("{} cannot be used as a CA", path.display()))?;
                }
                builder.with_client_cert_verifier(
                    WebPkiClientVerifier::builder_with_provider(roots.into(), provider)
                        .allow_unauthenticated()
                        .build()?,
                )
            }
        };
        let mut config = builder.with_single_cert(chain, key).with_context(|| {
            format!("{} and {} are not a usable pair", files.certificate.display(), files.key.display())
        })?;
        // The scheduler keeps only two idle HTTP/1.1 connections, so its concurrent binds would each cost a handshake.
        config.alpn_protocols = vec![HTTP_2.to_vec(), b"http/1.1".to_vec()];
        // A resumed session would skip the check of the client's certificate.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok((config, expires))
    }
}

impl Reloading {
    pub fn load(files: TlsFiles, cluster: Arc<Cluster>) -> Result<Self> {
        let first = Pems::read(&files)?;
        let (config, expires) = first.config(&files)?;
        cluster.metrics.certificate_expiry.set(expires);
        Ok(Self(Arc::new(Inner { files, first, config: RwLock::new(Arc::new(config)), cluster })))
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.0.config.read().clone().into()
    }

    /// Open connections keep what they have, and files that cannot be used change nothing.
    pub async fn watch(self) {
        let Inner { files, first, config, cluster } = &*self.0;
        let mut last = Some(first.clone());
        loop {
            tokio::time::sleep(POLL).await;
            let read = Pems::read(files);
            if read.as_ref().ok() == last.as_ref() {
                continue;
            }
            last = read.as_ref().ok().cloned();
            match read.and_then(|pems| pems.config(files)) {
                Ok((new, expires)) => {
                    *config.write() = Arc::new(new);
                    cluster.metrics.certificate_expiry.set(expires);
                    info!("loaded new certificates");
                }
                Err(error) => {
                    cluster.metrics.certificate_reload_failures.inc();
                    warn!(error = format!("{error:#}"), "keeping the old certificates");
                }
            }
        }
    }
}
