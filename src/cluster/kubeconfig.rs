//! Makes a client of the API server from a kubeconfig, or from the pod's service account.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use itertools::Itertools;
use kube::config::ExecAuthCluster;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::proxy::proxy_from_environment;

/// Which kubeconfig and context to use. What is absent is found as kubectl finds it, or in the pod.
#[derive(Clone, Debug, Default)]
pub struct Kubeconfig {
    pub path: Option<PathBuf>,
    pub context: Option<String>,
}

impl Kubeconfig {
    pub(super) async fn client(&self) -> Result<kube::Client> {
        let mut config = self.load()?;
        config.default_retry = false;
        config.connect_timeout = Some(Duration::from_secs(5));
        let _already_installed = crate::crypto::for_client().install_default();
        // A credential plugin runs while the client is built.
        tokio::task::spawn_blocking(|| kube::Client::try_from(config))
            .await?
            .context("cannot make a client from the kubeconfig")
    }

    fn load(&self) -> Result<kube::Config> {
        if let Some(path) = &self.path {
            let load = || self.config_of(kube::config::Kubeconfig::read_from(path)?);
            return load().with_context(|| format!("cannot use the kubeconfig {}", path.display()));
        }
        let load = || match kube::config::Kubeconfig::from_env()? {
            Some(file) => self.config_of(file),
            None => self.config_of(kube::config::Kubeconfig::read()?),
        };
        if self.context.is_some() {
            return load().context("cannot use the kubeconfig");
        }
        let in_pod = |error| kube::Config::incluster().map_err(|_| error);
        load().or_else(in_pod).context("no cluster found: give --kubeconfig, or --from for a file")
    }

    /// kube's own conversion chooses proxies by other rules than kubectl, and fails on values that kubectl takes.
    fn config_of(&self, file: kube::config::Kubeconfig) -> Result<kube::Config> {
        let name = self.context.clone().or(file.current_context).context("it has no current context")?;
        let context = file.contexts.into_iter().find(|it| it.name == name).and_then(|it| it.context);
        let context = context.with_context(|| format!("it has no context {name:?}"))?;
        let cluster = file.clusters.into_iter().find(|it| it.name == context.cluster).and_then(|it| it.cluster);
        let cluster = cluster.with_context(|| format!("it has no cluster {:?}", context.cluster))?;
        let user = file.auth_infos.into_iter().find(|it| Some(&it.name) == context.user.as_ref());
        let loaded = ExecAuthCluster::try_from(&cluster)?;

        let mut config = kube::Config::new(cluster.server.context("its cluster has no server")?.parse()?);
        config.proxy_url = match cluster.proxy_url.filter(|url| !url.is_empty()) {
            Some(url) => Some(url.parse().context("its proxy-url is not a URL")?),
            None => proxy_from_environment(&config.cluster_url),
        };
        if let Some(pem) = &loaded.certificate_authority_data {
            let certificates = CertificateDer::pem_slice_iter(pem).map_ok(|certificate| certificate.to_vec());
            config.root_cert = Some(certificates.try_collect().context("its certificate authority is not PEM")?);
        }
        config.default_namespace = context.namespace.unwrap_or(config.default_namespace);
        config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
        config.disable_compression = cluster.disable_compression.unwrap_or(false);
        config.tls_server_name = cluster.tls_server_name;
        config.auth_info = user.and_then(|it| it.auth_info).unwrap_or_default();
        if let Some(exec) = config.auth_info.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
            exec.cluster = Some(loaded);
        }
        Ok(config)
    }
}
