//! A TLS connection written byte by byte, for what no HTTP client would do.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, NamedGroup, RootCertStore, StreamOwned};

use crate::server::Server;
use support::certificates::Identity;
use support::http::Reply;
use support::wait::PATIENCE;

pub struct Socket(BufReader<StreamOwned<ClientConnection, TcpStream>>);

impl Socket {
    pub fn as_scheduler(server: &Server) -> Self {
        Self::open(server, Some(&server.scheduler)).unwrap()
    }

    /// Connects and makes a full handshake.
    pub fn open(server: &Server, identity: Option<&Identity>) -> io::Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(&server.ca).unwrap()).unwrap();
        let config = ClientConfig::builder_with_provider(support::http::crypto());
        let config = config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let config = match identity {
            Some(Identity { certificate, key }) => {
                let chain = vec![CertificateDer::from_pem_file(certificate).unwrap()];
                config.with_client_auth_cert(chain, PrivateKeyDer::from_pem_file(key).unwrap()).unwrap()
            }
            None => config.with_no_client_auth(),
        };
        let mut tls = ClientConnection::new(Arc::new(config), server.address().ip().into()).unwrap();
        let mut stream = connect(server.address())?;
        tls.complete_io(&mut stream)?;
        Ok(Self(BufReader::new(StreamOwned::new(tls, stream))))
    }

    pub fn server_certificate(&self) -> CertificateDer<'static> {
        self.0.get_ref().conn.peer_certificates().unwrap()[0].clone()
    }

    pub fn key_exchange(&self) -> NamedGroup {
        self.0.get_ref().conn.negotiated_key_exchange_group().unwrap().name()
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.0.get_mut().write_all(bytes.as_ref())?;
        self.0.get_mut().flush()
    }

    /// Sends the head of a request to filter, with these header lines.
    pub fn begin_filter(&mut self, headers: &[&str]) {
        self.send(format!("POST /filter HTTP/1.1\r\nHost: localhost\r\n{}\r\n\r\n", headers.join("\r\n"))).unwrap();
    }

    pub fn get(&mut self, path: &str) -> io::Result<Reply> {
        self.send(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n"))?;
        self.reply()
    }

    /// Reads one reply that states its length, or has no body.
    pub fn reply(&mut self) -> io::Result<Reply> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if self.0.read_line(&mut head)? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
        let length = head.to_lowercase().lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        self.0.read_exact(&mut body)?;
        Ok(Reply { status: head.split(' ').nth(1).unwrap().parse().unwrap(), body: String::from_utf8(body).unwrap() })
    }

    #[track_caller]
    pub fn wait_until_closed(self) {
        wait_until_closed(self.0);
    }
}

pub fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect_timeout(&address, PATIENCE)?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    Ok(stream)
}

/// Fails unless the server hangs up, politely or not.
#[track_caller]
pub fn wait_until_closed(mut stream: impl Read) {
    if let Err(error) = io::copy(&mut stream, &mut io::sink()) {
        assert!(!matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut), "the connection stays open");
    }
}
