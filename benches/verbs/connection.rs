//! One connection, kept open as kube-scheduler keeps its own. Like that, it takes HTTP/2 where TLS offers it.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use http::{Method, Request, header};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use support::http::crypto;

const PATIENCE: Duration = Duration::from_secs(120);
pub const PROTOCOLS: [&str; 2] = ["h2", "http/1.1"];

/// One side's share of the certificates that Berth made in its `--tls-dir`.
pub struct Identity {
    pub roots: RootCertStore,
    pub chain: Vec<CertificateDer<'static>>,
    pub key: PrivateKeyDer<'static>,
}

impl Identity {
    pub fn read(tls_dir: &Path, side: &str) -> anyhow::Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(tls_dir.join("ca.crt"))?)?;
        let chain = vec![CertificateDer::from_pem_file(tls_dir.join(format!("{side}.crt")))?];
        Ok(Self { roots, chain, key: PrivateKeyDer::from_pem_file(tls_dir.join(format!("{side}.key")))? })
    }
}

pub enum Connection {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}

impl Connection {
    pub async fn plain(address: SocketAddr) -> anyhow::Result<Self> {
        Self::http_1(connect(address).await?).await
    }

    pub async fn mutual_tls(address: SocketAddr, tls_dir: &Path) -> anyhow::Result<Self> {
        let Identity { roots, chain, key } = Identity::read(tls_dir, "client")?;
        let tls = rustls::ClientConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions()?;
        let mut tls = tls.with_root_certificates(roots).with_client_auth_cert(chain, key)?;
        tls.alpn_protocols = PROTOCOLS.map(Vec::from).into();
        let connector = tokio_rustls::TlsConnector::from(Arc::new(tls));
        let stream = connector.connect(address.ip().into(), connect(address).await?).await?;
        if stream.get_ref().1.alpn_protocol() != Some(PROTOCOLS[0].as_bytes()) {
            return Self::http_1(stream).await;
        }
        let (sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self::Http2(sender))
    }

    pub async fn get(&mut self, path: &str) -> anyhow::Result<Bytes> {
        self.call(Method::GET, path, Bytes::new()).await
    }

    pub async fn post(&mut self, path: &str, body: Bytes) -> anyhow::Result<Bytes> {
        self.call(Method::POST, path, body).await
    }

    async fn http_1(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> anyhow::Result<Self> {
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self::Http1(sender))
    }

    /// The whole body of a successful reply.
    async fn call(&mut self, method: Method, path: &str, body: Bytes) -> anyhow::Result<Bytes> {
        let request = Request::builder().method(method).header(header::CONTENT_TYPE, "application/json");
        let exchange = async {
            let reply = match self {
                Self::Http1(sender) => {
                    sender.ready().await?;
                    sender.send_request(request.uri(path).header(header::HOST, "localhost").body(body.into())?).await?
                }
                Self::Http2(sender) => {
                    sender.send_request(request.uri(format!("https://localhost{path}")).body(body.into())?).await?
                }
            };
            let (head, body) = reply.into_parts();
            anyhow::Ok((head.status, body.collect().await?.to_bytes()))
        };
        let (status, body) = tokio::time::timeout(PATIENCE, exchange).await.context(format!("{path} hangs"))??;
        ensure!(status.is_success(), "{path} answered {status}: {}", String::from_utf8_lossy(&body));
        Ok(body)
    }
}

async fn connect(address: SocketAddr) -> std::io::Result<TcpStream> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}
