//! Asks a running Berth, over `/v1`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::source::Source;
use crate::input;

/// A snapshot of a large cluster is a fresh list of everything.
const DEADLINE: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
#[command(next_help_heading = "A running Berth")]
pub struct Remote {
    /// Ask the Berth at this URL, such as https://127.0.0.1:8443, instead of reading a cluster
    #[arg(long, env = "BERTH_SERVER", value_name = "URL")]
    server: Option<String>,

    /// The CA of that Berth's certificate
    #[arg(long, env = "BERTH_CERTIFICATE_AUTHORITY", value_name = "FILE")]
    certificate_authority: Option<PathBuf>,

    /// Do not verify that Berth's certificate
    #[arg(long, env = "BERTH_INSECURE_SKIP_TLS_VERIFY", conflicts_with = "certificate_authority")]
    insecure_skip_tls_verify: bool,

    /// A client certificate, for a Berth that does not listen on loopback
    #[arg(long, env = "BERTH_CLIENT_CERTIFICATE", value_name = "FILE", requires = "client_key")]
    client_certificate: Option<String>,

    /// The client certificate's private key
    #[arg(long, env = "BERTH_CLIENT_KEY", value_name = "FILE", requires = "client_certificate")]
    client_key: Option<String>,
}

impl Remote {
    /// Whether `--server` is given. Fails if a flag that conflicts with it is given too.
    pub fn is_chosen(&self, source: &Source) -> Result<bool> {
        ensure!(self.server.is_none() || source.from.is_none(), "give either --server or --from");
        ensure!(
            self.server.is_none() || source.config.is_none(),
            "--config has no effect with --server: that Berth has its own"
        );
        Ok(self.server.is_some())
    }

    /// With a body it is a POST.
    pub async fn ask(&self, path: &str, body: Option<String>) -> Result<String> {
        let server = self.server.as_deref().unwrap_or_default().trim_end_matches('/');
        let url = if server.contains("://") { server.to_owned() } else { format!("https://{server}") };
        ensure!(url.starts_with("https://"), "--server must be an https:// URL");
        let client = self.client(url.parse().with_context(|| format!("--server {server:?} is not a URL"))?)?;
        let exchange = async {
            let request = if body.is_some() { http::Request::post(path) } else { http::Request::get(path) };
            let response = client.send(request.body(body.unwrap_or_default().into_bytes().into())?).await?;
            anyhow::Ok((response.status(), response.into_body().collect_bytes().await?))
        };
        let (status, body) =
            tokio::time::timeout(DEADLINE, exchange).await.context("no answer in time").flatten().map_err(|error| {
                let cause = error.root_cause().to_string();
                anyhow!("cannot ask {url}: {cause}{}", self.hint(&cause))
            })?;
        if status.is_success() {
            return Ok(String::from_utf8(body.into())?);
        }
        let reply: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        Err(reply
            .get("error")
            .and_then(|it| it.as_str())
            .map_or_else(|| anyhow!("{url} answered {status}"), |error| anyhow!("{error}")))
    }

    /// Advice to append to a connection error, or nothing.
    fn hint(&self, cause: &str) -> &'static str {
        match (cause.contains("invalid peer certificate"), &self.certificate_authority) {
            (true, None) => "; give --certificate-authority or --insecure-skip-tls-verify",
            (true, Some(_)) => "; check --certificate-authority and the URL's host name",
            _ if cause.contains("Connection refused") => "; is Berth running there, or kubectl port-forward?",
            _ => "",
        }
    }

    fn client(&self, url: http::Uri) -> Result<kube::Client> {
        let mut config = kube::Config::new(url);
        if let Some(path) = &self.certificate_authority {
            let pem = input::read_text(path, input::MAX_CONFIG)?;
            let roots: Vec<_> =
                CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().map(|it| it.to_vec()).collect();
            ensure!(!roots.is_empty(), "{} holds no PEM certificate", path.display());
            config.root_cert = Some(roots);
        }
        config.proxy_url = crate::cluster::proxy_from_environment(&config.cluster_url);
        config.accept_invalid_certs = self.insecure_skip_tls_verify;
        config.default_retry = false;
        config.connect_timeout = Some(Duration::from_secs(10));
        config.auth_info.client_certificate = self.client_certificate.clone();
        config.auth_info.client_key = self.client_key.clone();
        Ok(config.try_into()?)
    }
}
