//! Accepts connections, within limits that keep slow or anonymous clients from crowding the scheduler out.

use std::convert::Infallible;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use axum::Router;
use axum::response::IntoResponse;
use http::{HeaderValue, StatusCode, header};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_io_timeout::TimeoutStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;
use tracing::{debug, info, warn};

use super::access::{Credentials, Rules};
use super::places::{Place, Places};
use super::reply::Failure;
use super::tls::Reloading;

const MAX_CONNECTIONS: usize = 1024;
const MAX_ANONYMOUS: usize = 64;
const HANDSHAKE: Duration = Duration::from_secs(5);
const FIRST_HEAD: Duration = Duration::from_secs(10);
/// Above the 90 s for which Go's client reuses an idle connection.
const IDLE: Duration = Duration::from_secs(120);
const STALLED_WRITE: Duration = Duration::from_secs(10);
const MAX_HEAD: usize = 128 << 10;

pub enum Security {
    Tls(Reloading, Rules),
    /// Whoever reaches the listener may use all of its routes.
    Plain,
}

pub struct Listener {
    name: &'static str,
    socket: TcpListener,
    service: Arc<Service>,
}

struct Service {
    security: Security,
    routes: Router,
    places: Arc<Places>,
    anonymous: Semaphore,
    refused: AtomicU64,
}

impl Listener {
    pub fn new(name: &'static str, socket: TcpListener, security: Security, routes: Router) -> Self {
        let (anonymous, refused) = (Semaphore::new(MAX_ANONYMOUS), AtomicU64::new(0));
        Self {
            name,
            socket,
            service: Arc::new(Service { security, routes, places: Places::new(MAX_CONNECTIONS), anonymous, refused }),
        }
    }

    pub async fn run(self, stop: CancellationToken, connections: TaskTracker) {
        let address = self.socket.local_addr().map(|address| address.to_string()).unwrap_or_default();
        info!(listener = self.name, %address, "listening");
        while let Some(accepted) = stop.run_until_cancelled(self.socket.accept()).await {
            match accepted {
                Ok((stream, _)) => {
                    let Some(place) = self.service.places.take().await else {
                        debug!(listener = self.name, "closed a connection past the limit");
                        continue;
                    };
                    let (service, stop) = (self.service.clone(), stop.clone());
                    connections.spawn(async move { place.until_evicted(service.greet(stream, &place, &stop)).await });
                }
                Err(error) => {
                    // Usually out of file descriptors, which only time mends.
                    debug!(listener = self.name, %error, "cannot accept");
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            }
        }
    }
}

impl Service {
    async fn greet(&self, stream: TcpStream, place: &Place, stop: &CancellationToken) {
        let _best_effort = stream.set_nodelay(true);
        let mut stream = TimeoutStream::new(stream);
        stream.set_write_timeout(Some(STALLED_WRITE));
        let stream = Box::pin(stream);
        let Security::Tls(tls, rules) = &self.security else {
            return self.converse(stream, Credentials::Trusted { until: i64::MAX }, false, place, stop).await;
        };
        let stream =
            match stop.run_until_cancelled(tokio::time::timeout(HANDSHAKE, tls.acceptor().accept(stream))).await {
                Some(Ok(Ok(stream))) => stream,
                Some(Ok(Err(error))) if is_about_certificates(&error) => return self.log_refusal(&error),
                Some(Ok(Err(error))) => return debug!(%error, "a TLS handshake failed"),
                _ => return,
            };
        let credentials = rules.check(stream.get_ref().1.peer_certificates().and_then(<[_]>::first));
        if let Credentials::Refused(why) = credentials {
            self.log_refusal(&why);
        }
        let is_trusted = matches!(credentials, Credentials::Trusted { .. });
        if is_trusted {
            place.keep();
        }
        let seat = (!is_trusted).then(|| self.anonymous.try_acquire());
        self.converse(stream, credentials, matches!(seat, Some(Err(_))), place, stop).await;
    }

    /// A scheduler that may ignore Berth goes on without it, so nothing else would show this. The log thins out.
    fn log_refusal(&self, why: &dyn Display) {
        let count = self.refused.fetch_add(1, Ordering::Relaxed) + 1;
        if count.is_power_of_two() {
            warn!(connections = count, "a caller is refused: {why}");
        }
    }

    async fn converse<S>(
        &self,
        stream: S,
        credentials: Credentials,
        crowded: bool,
        place: &Place,
        stop: &CancellationToken,
    ) where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let has_asked = AtomicBool::new(false);
        let service = hyper::service::service_fn(|mut request| {
            has_asked.store(true, Ordering::Relaxed);
            place.note_use();
            let routes = self.routes.clone();
            let crowding = || {
                Failure::new(
                    StatusCode::SERVICE_UNAVAILABLE,
                    format!("the limit is {MAX_ANONYMOUS} connections without a certificate"),
                )
            };
            let caller = if crowded { Err(crowding()) } else { credentials.caller() };
            async move {
                match caller {
                    Ok(caller) => {
                        request.extensions_mut().insert(caller);
                        routes.oneshot(request).await
                    }
                    Err(failure) => Ok::<_, Infallible>(
                        ([(header::CONNECTION, HeaderValue::from_static("close"))], failure).into_response(),
                    ),
                }
            }
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(MAX_HEAD);
        let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
        let never_asks = async {
            tokio::time::sleep(if crowded { Duration::from_secs(1) } else { FIRST_HEAD }).await;
            if has_asked.load(Ordering::Relaxed) {
                std::future::pending::<()>().await;
            }
        };
        let drain = async {
            if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
                connection.as_mut().graceful_shutdown();
                let _client_gone = connection.await;
            }
        };
        tokio::select! {
            () = drain => {}
            () = never_asks => {}
        }
    }
}

fn is_about_certificates(error: &std::io::Error) -> bool {
    matches!(error.get_ref().and_then(|cause| cause.downcast_ref()), Some(rustls::Error::InvalidCertificate(_)))
}
