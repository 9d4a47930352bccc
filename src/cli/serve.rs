//! `berth serve`: turns its flags into policies and listeners, and runs the server.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use itertools::Itertools;
use tracing::level_filters::LevelFilter;

use super::logging;
use super::source::Source;
use crate::placement::model::{Autoscaler, Autoscalers, Choosing, Policies, ReservationPods};
use crate::server::{self, Options, TlsFiles};

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve the verbs and /v1, over HTTPS
    #[arg(long, env = "BERTH_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:8443", value_parser = address)]
    listen: SocketAddr,

    /// Where to serve /healthz, /readyz and /metrics, over HTTP
    #[arg(long, env = "BERTH_OPS_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:8081", value_parser = address)]
    ops_listen: SocketAddr,

    /// Also serve TopoLVM's extender protocol here, over HTTP. Whoever reaches it can reserve space
    #[arg(long, env = "BERTH_TOPOLVM_LISTEN", value_name = "ADDR", value_parser = address)]
    topolvm_listen: Option<SocketAddr>,

    /// The server's certificate chain, in PEM
    #[arg(long, env = "BERTH_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The server's private key, in PEM
    #[arg(long, env = "BERTH_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// The CA whose client certificates may reserve space and bind
    #[arg(long, env = "BERTH_CLIENT_CA", value_name = "FILE")]
    client_ca: Option<PathBuf>,

    /// Accept only client certificates with this common name or DNS name; may be repeated
    #[arg(long, env = "BERTH_CLIENT_NAME", value_name = "NAME", value_delimiter = ',')]
    client_name: Vec<String>,

    /// Where Berth keeps its own certificates when none are given [default: ~/.local/state/berth/tls]
    #[arg(long, env = "BERTH_TLS_DIR", value_name = "DIR")]
    tls_dir: Option<PathBuf>,

    /// Keep reservation pods in this namespace, so that holds outlive a restart and can bind other schedulers
    #[arg(long, env = "BERTH_HOLD_NAMESPACE", value_name = "NAME")]
    hold_namespace: Option<String>,

    /// Also reserve CPU, memory and ports against this scheduler, which must not call Berth; may be repeated
    #[arg(long, env = "BERTH_HOLD_AGAINST", value_name = "NAME", value_delimiter = ',', requires = "hold_namespace")]
    hold_against: Vec<String>,

    /// A Role in that namespace, with which the reservation pods are deleted
    #[arg(long, env = "BERTH_HOLD_OWNER", value_name = "ROLE", requires = "hold_namespace")]
    hold_owner: Option<String>,

    /// Ask this autoscaler for nodes when disks are full, which takes --hold-namespace
    #[arg(long, env = "BERTH_NODE_AUTOSCALER", value_name = "NAME", value_parser = autoscaler())]
    node_autoscaler: Option<Autoscaler>,

    /// Which autoscalers' marks against scale-down go on nodes with data [default: that of --node-autoscaler]
    #[arg(long, env = "BERTH_NODE_MARKS", value_name = "WHICH")]
    node_marks: Option<NodeMarks>,

    /// Leave the choice among the nodes that fit to the scheduler's own scores, even while it has a backlog
    #[arg(long, env = "BERTH_NEVER_CHOOSE")]
    never_choose: bool,

    /// How to write the log, on standard error
    #[arg(long, env = "BERTH_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: logging::Format,

    /// One of error, warn, info or debug
    #[arg(long, env = "BERTH_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,

    #[command(flatten)]
    source: Source,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum NodeMarks {
    All,
    None,
}

fn autoscaler() -> impl TypedValueParser<Value = Autoscaler> {
    PossibleValuesParser::new(["cluster-autoscaler", "karpenter"]).try_map(|name| serde_json::from_value(name.into()))
}

/// Also takes `:8443` for all interfaces and `localhost:8443`, as Go programs do.
fn address(text: &str) -> Result<SocketAddr> {
    let parsed = match text.rsplit_once(':') {
        Some(("", port)) => port.parse().ok().map(|port| (Ipv4Addr::UNSPECIFIED, port).into()),
        Some(("localhost", port)) => port.parse().ok().map(|port| (Ipv4Addr::LOCALHOST, port).into()),
        _ => text.parse().ok(),
    };
    parsed.context("give an address and a port, such as 127.0.0.1:8443, [::1]:8443 or :8443")
}

impl Args {
    fn configure(&self, policies: &mut Policies) {
        policies.reservation_pods = self.reservation_pods();
        policies.choosing = if self.never_choose { Choosing::Never } else { Choosing::InBacklog };
        policies.autoscaler = self.node_autoscaler;
        policies.node_marks = match self.node_marks {
            Some(NodeMarks::All) => Autoscalers::ALL,
            Some(NodeMarks::None) => Autoscalers::NONE,
            None => Autoscalers::matching(|autoscaler| Some(autoscaler) == self.node_autoscaler),
        };
        policies.removes_node_marks =
            self.node_marks.is_some() || self.node_autoscaler.is_some() || self.hold_namespace.is_some();
    }

    fn reservation_pods(&self) -> ReservationPods {
        match &self.hold_namespace {
            _ if self.source.from.is_some() => ReservationPods::Read,
            None => ReservationPods::Ignored,
            Some(namespace) => ReservationPods::Kept {
                namespace: namespace.as_str().into(),
                schedulers: self.hold_against.iter().unique().map(|name| name.as_str().into()).collect(),
                owner: self.hold_owner.as_deref().map(Into::into),
            },
        }
    }
}

pub async fn run(args: Args) -> Result<()> {
    logging::start(args.log_format, args.log_level);
    let cluster = args.source.open_to_serve(|policies| args.configure(policies)).await?;
    let (tls, own_ca) = match args.tls_cert.zip(args.tls_key) {
        Some((certificate, key)) => (TlsFiles { certificate, key, client_ca: args.client_ca }, None),
        None => {
            let own = server::ensure_own(&args.tls_dir.map_or_else(default_tls_dir, Ok)?, args.listen.ip())?;
            (TlsFiles { client_ca: args.client_ca.or(own.client_ca.clone()), ..own.clone() }, own.client_ca)
        }
    };
    if tls.client_ca.is_none() {
        tracing::warn!("without --client-ca no caller can reserve space or bind, so every answer is a dry run");
    }
    let options = Options {
        listen: args.listen,
        ops_listen: args.ops_listen,
        topolvm_listen: args.topolvm_listen,
        tls,
        client_names: args.client_name,
    };
    let announce = |address| {
        if let Some((dump, ca)) = args.source.from.as_deref().zip(own_ca.as_deref()) {
            let _nobody_reading = super::print(&format!("Try it:\n\n{}\n\n", curl_line(dump, ca, address)));
        }
    };
    server::serve(Arc::new(cluster), options, announce).await
}

fn default_tls_dir() -> Result<PathBuf> {
    let state = std::env::var_os("XDG_STATE_HOME").filter(|it| !it.is_empty()).map(PathBuf::from);
    let state = state.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    Ok(state.context("there is no home folder for certificates; give --tls-dir")?.join("berth/tls"))
}

/// Posts the `filter.json` beside the dump if there is one, as in the examples.
fn curl_line(dump: &Path, ca: &Path, address: SocketAddr) -> String {
    let quote = |word: String| {
        let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "@/._-:".contains(c));
        if is_plain { word } else { format!("'{}'", crate::text::escape_controls(&word).replace('\'', r"'\''")) }
    };
    let host =
        if address.ip().is_unspecified() { format!("localhost:{}", address.port()) } else { address.to_string() };
    let request = dump.with_file_name("filter.json");
    let target = if request.is_file() {
        format!("-d {} {}", quote(format!("@{}", request.display())), quote(format!("https://{host}/filter")))
    } else {
        quote(format!("https://{host}/v1/pools"))
    };
    let [ca, certificate, key] = [ca.into(), ca.with_file_name("client.crt"), ca.with_file_name("client.key")]
        .map(|path: PathBuf| quote(path.display().to_string()));
    if address.ip().to_canonical().is_loopback() {
        format!("curl --cacert {ca} {target}")
    } else {
        format!("curl --cacert {ca} --cert {certificate} --key {key} {target}")
    }
}
