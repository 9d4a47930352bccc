//! `berth serve --from`, with the certificates that it makes for itself.

use std::path::PathBuf;

use tempfile::TempDir;

use crate::run::{self, Outcome};
use support::certificates::Identity;
use support::http::{self, Reply};
use support::ports::Port;
use support::process::Process;
use support::wait::wait_for;

pub struct Served {
    _process: Process,
    /// The line that it tells its user to try.
    pub curl_line: String,
    pub port: Port,
    ops_port: Port,
    folder: TempDir,
}

impl Served {
    /// Further flags may follow the dump's path.
    pub fn start(dump: &str) -> Self {
        let (folder, port, ops_port) = (TempDir::new().unwrap(), Port::reserve(), Port::reserve());
        let mut command = run::command(&format!("serve --from {dump} --listen {port} --ops-listen {ops_port}"));
        command.arg("--tls-dir").arg(folder.path());
        let mut process = Process::spawn("berth", folder.path(), command);
        let curl_line = wait_for("Berth to print a curl line", || {
            process.assert_running();
            let log = process.log();
            log.split_inclusive('\n').find(|line| line.starts_with("curl ") && line.ends_with('\n')).map(str::to_owned)
        });
        Self { _process: process, curl_line, port, ops_port, folder }
    }

    pub fn ca(&self) -> PathBuf {
        self.folder.path().join("ca.crt")
    }

    pub fn get(&self, path: &str) -> Reply {
        Reply::read(http::client(&self.ca(), None).get(format!("https://{}{path}", self.port)).call()).unwrap()
    }

    pub fn post(&self, path: &str, body: &str) -> Reply {
        Reply::read(http::client(&self.ca(), None).post(format!("https://{}{path}", self.port)).send(body)).unwrap()
    }

    pub fn get_ops(&self, path: &str) -> Reply {
        Reply::read(http::client(&self.ca(), None).get(format!("http://{}{path}", self.ops_port)).call()).unwrap()
    }

    /// The client certificate that it made for a scheduler.
    pub fn scheduler(&self) -> Identity {
        Identity { certificate: self.folder.path().join("client.crt"), key: self.folder.path().join("client.key") }
    }

    /// Runs a command with `--server`.
    pub fn ask(&self, line: &str) -> Outcome {
        let mut command = run::command(&format!("{line} --server https://{}", self.port));
        run::finish(command.arg("--certificate-authority").arg(self.ca()))
    }
}
