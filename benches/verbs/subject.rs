//! The Berth under measurement, with its defaults and the certificates that it makes for itself.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use tempfile::TempDir;

use crate::connection::Connection;
use support::metrics::Metrics;
use support::ports::Port;
use support::process::Process;

pub struct Subject {
    process: Process,
    port: Port,
    ops_port: Port,
    folder: TempDir,
}

impl Subject {
    pub fn start(kubeconfig: &str) -> anyhow::Result<Self> {
        let (folder, port, ops_port) = (TempDir::new()?, Port::reserve(), Port::reserve());
        fs::write(folder.path().join("kubeconfig"), kubeconfig)?;
        let mut command = support::berth::command();
        command.args(["serve", "--listen", &port.to_string(), "--ops-listen", &ops_port.to_string()]);
        // In a backlog filter would pass one node, and leave prioritize nothing to be timed on.
        command.arg("--never-choose");
        command.arg("--kubeconfig").arg(folder.path().join("kubeconfig"));
        command.arg("--tls-dir").arg(folder.path().join("tls"));
        Ok(Self { process: Process::spawn("berth", folder.path(), command), port, ops_port, folder })
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub fn tls_dir(&self) -> PathBuf {
        self.folder.path().join("tls")
    }

    pub fn log(&self) -> String {
        self.process.log()
    }

    pub async fn is_ready(&mut self) -> bool {
        self.process.assert_running();
        self.ask_ops("/readyz").await.is_ok()
    }

    pub async fn metric(&self, name: &str) -> anyhow::Result<f64> {
        Metrics(self.ask_ops("/metrics").await?).value(name, &[]).with_context(|| format!("no metric {name}"))
    }

    pub fn cpu(&self) -> Duration {
        self.process.cpu_time()
    }

    /// The most memory that was ever resident.
    pub fn peak_bytes(&self) -> u64 {
        self.process.peak_bytes()
    }

    async fn ask_ops(&self, path: &str) -> anyhow::Result<String> {
        let body = Connection::plain(self.ops_port.address()).await?.get(path).await?;
        Ok(String::from_utf8(body.into())?)
    }
}
