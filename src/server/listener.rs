//! Accepts connections, within limits that keep slow or anonymous clients from crowding the scheduler out.

use std::convert::Infallible;
use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use axum::response::IntoResponse;
use http::{HeaderValue, Request, StatusCode, header};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;
use tracing::{debug, info, warn};

use super::access::{Caller, Credentials, Rules};
use super::connection_limiter::{ConnectionLimiter, ConnectionSlot};
use super::drain_on_drop::DrainOnDrop;
use super::reply::Failure;
use super::tls::{HTTP_2, Reloading};
use crate::log_rate_limiter::LogRateLimiter;

const MAX_CONNECTIONS: usize = 1024;
const MAX_ANONYMOUS: usize = 64;
const HANDSHAKE: Duration = Duration::from_secs(5);
const FIRST_HEAD: Duration = Duration::from_secs(10);
/// Above the 90 s for which Go's client reuses an idle connection.
const IDLE: Duration = Duration::from_secs(120);
const STALLED_WRITE: Duration = Duration::from_secs(10);
const MAX_HEAD: u32 = 128 << 10;
/// On one HTTP/2 connection. A scheduler that has more binds under way opens another.
const MAX_STREAMS: u32 = 200;

/// Whether a listener has TLS, and whom it then accepts.
pub enum Security {
    Tls(Reloading, Rules),
    /// Whoever reaches the listener may use all of its routes.
    Plain,
}

/// An open socket, with what it serves.
pub struct Listener {
    name: &'static str,
    socket: TcpListener,
    service: Arc<Service>,
}

/// What all of one listener's connections share.
struct Service {
    security: Security,
    routes: Router,
    limiter: Arc<ConnectionLimiter>,
    anonymous: Semaphore,
    refused: LogRateLimiter,
}

/// What the handshake has settled about a connection.
#[derive(Clone, Copy)]
struct Peer {
    credentials: Credentials,
    is_past_limit: bool,
    speaks_http_2: bool,
}

impl Listener {
    pub fn new(name: &'static str, socket: TcpListener, security: Security, routes: Router) -> Self {
        let anonymous = Semaphore::new(MAX_ANONYMOUS);
        let refused = LogRateLimiter::default();
        Self {
            name,
            socket,
            service: Arc::new(Service {
                security,
                routes,
                limiter: ConnectionLimiter::new(MAX_CONNECTIONS),
                anonymous,
                refused,
            }),
        }
    }

    pub async fn run(self, stop: CancellationToken, connections: TaskTracker) {
        let address = self.socket.local_addr().map(|address| address.to_string()).unwrap_or_default();
        info!(listener = self.name, %address, "listening");
        while let Some(accepted) = stop.run_until_cancelled(self.socket.accept()).await {
            match accepted {
                Ok((stream, _)) => {
                    let Some(slot) = self.service.limiter.take().await else {
                        debug!(listener = self.name, "closed a connection past the limit");
                        continue;
                    };
                    let service = self.service.clone();
                    let stop = stop.clone();
                    connections.spawn(async move { slot.until_evicted(service.greet(stream, &slot, &stop)).await });
                }
                Err(error) => {
                    // Usually out of file descriptors, which only time mends.
                    debug!(listener = self.name, %error, "cannot accept");
                    sleep(Duration::from_millis(50)).await;
                }
            }
        }
    }
}

impl Service {
    /// Does the TLS handshake, if the listener has TLS, finds out who is calling, and serves the connection.
    async fn greet(&self, stream: TcpStream, slot: &ConnectionSlot, stop: &CancellationToken) {
        let _best_effort = stream.set_nodelay(true);
        let mut stream = TimeoutStream::new(stream);
        stream.set_write_timeout(Some(STALLED_WRITE));
        let stream = Box::pin(stream);
        let Security::Tls(tls, rules) = &self.security else {
            let peer = Peer { credentials: Credentials::Unchecked, is_past_limit: false, speaks_http_2: false };
            return self.converse(stream, peer, slot, stop).await;
        };
        let stream = match stop.run_until_cancelled(timeout(HANDSHAKE, tls.acceptor().accept(stream))).await {
            Some(Ok(Ok(stream))) => stream,
            Some(Ok(Err(error))) if is_about_certificates(&error) => return self.log_refusal(&error),
            Some(Ok(Err(error))) => return debug!(%error, "a TLS handshake failed"),
            _ => return,
        };
        let session = stream.get_ref().1;
        let credentials = rules.check(session.peer_certificates().and_then(<[_]>::first));
        if let Credentials::Refused(why) = credentials {
            self.log_refusal(&why);
        }
        if credentials.is_trusted() {
            slot.keep();
        }
        // The permit is held for as long as the connection lasts.
        let anonymous_permit = if credentials.is_trusted() { None } else { Some(self.anonymous.try_acquire()) };
        let speaks_http_2 = session.alpn_protocol() == Some(HTTP_2);
        let peer = Peer { credentials, is_past_limit: matches!(anonymous_permit, Some(Err(_))), speaks_http_2 };
        self.converse(stream, peer, slot, stop).await;
    }

    /// A scheduler that may ignore Berth goes on without it, so nothing else would show this.
    fn log_refusal(&self, why: &dyn Display) {
        if let Some(count) = self.refused.count("caller", Instant::now()) {
            warn!(connections = count, "a caller is refused: {why}");
        }
    }

    /// Serves HTTP on a connection until it closes, falls silent or is refused, or the server stops.
    async fn converse<S>(&self, stream: S, peer: Peer, slot: &ConnectionSlot, stop: &CancellationToken)
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let asked = Notify::new();
        let closing = stop.child_token();
        let service = hyper::service::service_fn(|request: Request<Incoming>| {
            let mut request =
                request.map(Body::new).map(|body| if peer.speaks_http_2 { Body::new(DrainOnDrop(body)) } else { body });
            asked.notify_one();
            slot.note_use();
            let routes = self.routes.clone();
            let caller = peer.caller();
            if caller.is_err() {
                closing.cancel();
            }
            async move {
                match caller {
                    Ok(caller) => {
                        request.extensions_mut().insert(caller);
                        request.extensions_mut().insert(peer.credentials);
                        routes.oneshot(request).await
                    }
                    Err(failure) => Ok::<_, Infallible>(
                        ([(header::CONNECTION, HeaderValue::from_static("close"))], failure).into_response(),
                    ),
                }
            }
        });
        let protocol = peer.protocol();
        let mut connection = std::pin::pin!(protocol.serve_connection(TokioIo::new(stream), service));
        let drain = async {
            if closing.run_until_cancelled(connection.as_mut()).await.is_none() {
                connection.as_mut().graceful_shutdown();
                let _client_gone = connection.await;
            }
        };
        // Only requests count, as an HTTP/2 client can ping for ever without taking its reply.
        let falls_silent = async {
            let first = if peer.is_past_limit { Duration::from_secs(1) } else { FIRST_HEAD };
            if timeout(first, asked.notified()).await.is_ok() {
                while timeout(IDLE, asked.notified()).await.is_ok() {}
                closing.cancel();
                sleep(IDLE).await;
            }
        };
        tokio::select! {
            () = drain => {}
            () = falls_silent => {}
        }
    }
}

impl Peer {
    fn caller(self) -> Result<Caller, Failure> {
        if self.is_past_limit {
            let limit = format!("the limit is {MAX_ANONYMOUS} connections without a certificate");
            return Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, limit));
        }
        self.credentials.caller()
    }

    fn protocol(self) -> auto::Builder<TokioExecutor> {
        let mut builder = auto::Builder::new(TokioExecutor::new());
        builder.http1().max_buf_size(MAX_HEAD as usize);
        // The limit on connections without a certificate must also bound their requests.
        let streams = if self.credentials.is_trusted() { MAX_STREAMS } else { 1 };
        builder.http2().max_header_list_size(MAX_HEAD).max_concurrent_streams(streams);
        if self.speaks_http_2 { builder.http2_only() } else { builder.http1_only() }
    }
}

fn is_about_certificates(error: &std::io::Error) -> bool {
    matches!(error.get_ref().and_then(|cause| cause.downcast_ref()), Some(rustls::Error::InvalidCertificate(_)))
}
