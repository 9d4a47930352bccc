//! A proxy between Berth and the API server that records requests and makes chosen ones fail.

use std::error::Error;
use std::future::pending;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::stream;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::control_plane::ControlPlane;
use super::http::crypto;
use super::ports::Port;

type Failure = Box<dyn Error + Send + Sync>;
type Body = UnsyncBoxBody<Bytes, Failure>;

#[derive(Clone, Debug)]
pub enum Fault {
    /// New requests get this status, and open replies are cut off.
    Status(u16),
    /// New requests get the event by which a watch learns that its version is too old. Open replies are cut off.
    Expired,
    /// Connections stay open and never carry another byte, even after the fault is over.
    Silence,
    /// Every line of a reply arrives this much later.
    Lag(Duration),
    /// The first text is replaced by the second in replies.
    Garble(&'static str, &'static str),
}

/// A request as the proxy saw it.
#[derive(Clone, Debug)]
pub struct Call {
    pub method: String,
    pub path: String,
    pub query: String,
    pub is_watch: bool,
}

impl Call {
    pub fn is_write(&self) -> bool {
        self.method != "GET"
    }

    /// Whether this lists or watches the resource with this plural.
    pub fn follows(&self, resource: &str) -> bool {
        !self.is_write() && self.path.rsplit('/').next() == Some(resource)
    }

    pub fn is_binding(&self) -> bool {
        self.path.ends_with("/binding")
    }
}

struct Rule {
    fault: Fault,
    applies_to: Box<dyn Fn(&Call) -> bool + Send + Sync>,
}

type Interceptor = Arc<dyn Fn(&Call) -> Option<Fault> + Send + Sync>;

pub struct Proxy {
    relay: Arc<Relay>,
    _runtime: Runtime,
    port: Port,
}

struct Relay {
    upstream: SocketAddr,
    connector: TlsConnector,
    rule: watch::Sender<Option<Rule>>,
    interceptor: Mutex<Option<Interceptor>>,
    calls: Mutex<Vec<Call>>,
}

impl Proxy {
    pub fn start(plane: &ControlPlane) -> Self {
        let (acceptor, connector) = tls_ends(plane);
        let (upstream, port) = (plane.api_port.address(), Port::reserve());
        let relay = Arc::new(Relay {
            upstream,
            connector,
            rule: watch::Sender::new(None),
            interceptor: Mutex::default(),
            calls: Mutex::default(),
        });
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind(port.address())).unwrap();
        let shared = relay.clone();
        runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(shared.clone().serve(socket, acceptor.clone()));
            }
        });
        Self { relay, _runtime: runtime, port }
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.port)
    }

    /// Applies `fault` to the chosen calls, open ones too, in place of any earlier fault.
    pub fn inject(&self, fault: Fault, applies_to: impl Fn(&Call) -> bool + Send + Sync + 'static) {
        self.relay.rule.send_replace(Some(Rule { fault, applies_to: Box::new(applies_to) }));
    }

    /// Runs once for each new call, before it is passed on, and may give that one call a fault.
    pub fn intercept(&self, interceptor: impl Fn(&Call) -> Option<Fault> + Send + Sync + 'static) {
        *self.relay.interceptor.lock() = Some(Arc::new(interceptor));
    }

    pub fn heal(&self) {
        self.relay.rule.send_replace(None);
    }

    /// Every call so far that `wanted` accepts, whether or not it reached the API server.
    pub fn calls(&self, wanted: impl Fn(&Call) -> bool) -> Vec<Call> {
        self.relay.calls.lock().iter().filter(|call| wanted(call)).cloned().collect()
    }
}

impl Relay {
    async fn serve(self: Arc<Self>, socket: TcpStream, acceptor: TlsAcceptor) -> Result<(), Failure> {
        socket.set_nodelay(true)?;
        let io = TokioIo::new(acceptor.accept(socket).await?);
        let service = service_fn(|request| self.clone().answer(request));
        Ok(hyper::server::conn::http1::Builder::new().serve_connection(io, service).await?)
    }

    /// An error drops the connection, which is also how Berth learns that the API server is down.
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>, Failure> {
        let query = request.uri().query().unwrap_or_default().to_owned();
        let is_watch = query.contains("watch=true");
        let call =
            Call { method: request.method().to_string(), path: request.uri().path().to_owned(), query, is_watch };
        self.calls.lock().push(call.clone());
        let interceptor = self.interceptor.lock().clone();
        let own = tokio::task::block_in_place(|| interceptor.and_then(|interceptor| interceptor(&call)));
        let fault = own.or_else(|| fault_for(&self.rule.borrow(), &call));
        match fault {
            Some(Fault::Status(code)) => Ok(json_reply(code, &status_object(code))),
            Some(Fault::Expired) => Ok(json_reply(200, &json!({"type": "ERROR", "object": status_object(410)}))),
            Some(Fault::Silence) => pending().await,
            Some(Fault::Lag(_) | Fault::Garble(..)) | None => {
                let mut response = self.forward(request).await?;
                response.headers_mut().remove("content-length");
                Ok(response.map(|body| Delivery::start(body, call, self.rule.subscribe())))
            }
        }
    }

    async fn forward(&self, mut request: Request<Incoming>) -> Result<Response<Incoming>, Failure> {
        request.headers_mut().remove("accept-encoding");
        let socket = TcpStream::connect(self.upstream).await?;
        socket.set_nodelay(true)?;
        let io = TokioIo::new(self.connector.connect(self.upstream.ip().into(), socket).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(io).await?;
        tokio::spawn(connection);
        Ok(sender.send_request(request).await?)
    }
}

/// Passes a reply on in whole lines, under whatever fault holds at the time.
struct Delivery {
    /// Each piece with the time of its arrival. `None` is the clean end; a closed channel is a broken reply.
    pieces: mpsc::UnboundedReceiver<(Instant, Option<Bytes>)>,
    call: Call,
    rule: watch::Receiver<Option<Rule>>,
}

impl Delivery {
    fn start(mut body: Incoming, call: Call, rule: watch::Receiver<Option<Rule>>) -> Body {
        let (sender, pieces) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            let mut buffer = BytesMut::new();
            while let Some(frame) = body.frame().await {
                buffer.extend_from_slice(&frame?.into_data().unwrap_or_default());
                if let Some(end) = buffer.iter().rposition(|&byte| byte == b'\n') {
                    sender.send((Instant::now(), Some(buffer.split_to(end + 1).freeze())))?;
                }
            }
            sender.send((Instant::now(), Some(buffer.freeze())))?;
            Ok::<_, Failure>(sender.send((Instant::now(), None))?)
        });
        let frames = stream::try_unfold(Self { pieces, call, rule }, |mut delivery| async {
            Ok(delivery.next().await?.map(|piece| (Frame::data(piece), delivery)))
        });
        StreamBody::new(frames).boxed_unsync()
    }

    async fn next(&mut self) -> Result<Option<Bytes>, Failure> {
        loop {
            let fault = fault_for(&self.rule.borrow_and_update(), &self.call);
            match fault {
                Some(Fault::Status(_) | Fault::Expired) => return Err("cut off".into()),
                Some(Fault::Silence) => return pending().await,
                Some(Fault::Lag(_) | Fault::Garble(..)) | None => {}
            }
            let (arrived, piece) = tokio::select! {
                biased;
                changed = self.rule.changed() => {
                    changed?;
                    continue;
                }
                piece = self.pieces.recv() => piece.ok_or("the API server broke off")?,
            };
            if let Some(Fault::Lag(lag)) = fault {
                sleep_until(arrived + lag).await;
            }
            return Ok(piece.map(|piece| match fault {
                Some(Fault::Garble(from, to)) => String::from_utf8_lossy(&piece).replace(from, to).into(),
                _ => piece,
            }));
        }
    }
}

fn fault_for(rule: &Option<Rule>, call: &Call) -> Option<Fault> {
    rule.as_ref().filter(|rule| (rule.applies_to)(call)).map(|rule| rule.fault.clone())
}

fn status_object(code: u16) -> Value {
    let reason = match code {
        410 => "Expired",
        429 => "TooManyRequests",
        503 => "ServiceUnavailable",
        _ => "InternalError",
    };
    json!({
        "apiVersion": "v1",
        "kind": "Status",
        "metadata": {},
        "status": "Failure",
        "code": code,
        "reason": reason,
        "message": "injected fault",
    })
}

fn json_reply(status: u16, body: &Value) -> Response<Body> {
    let body = Full::from(format!("{body}\n")).map_err(Failure::from).boxed_unsync();
    let reply = Response::builder().status(status).header("content-type", "application/json");
    if status == 429 { reply.header("retry-after", "1") } else { reply }.body(body).unwrap()
}

/// For a server on loopback that the control plane's clients trust.
pub fn server_config(plane: &ControlPlane) -> ServerConfig {
    let identity = plane.authority.issue("proxy");
    let chain = vec![CertificateDer::from_pem_file(identity.certificate).unwrap()];
    ServerConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::from_pem_file(identity.key).unwrap())
        .unwrap()
}

fn tls_ends(plane: &ControlPlane) -> (TlsAcceptor, TlsConnector) {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(&plane.authority.certificate).unwrap()).unwrap();
    let client = ClientConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    (Arc::new(server_config(plane)).into(), Arc::new(client).into())
}
