//! etcd, kube-apiserver and kube-controller-manager on loopback. No kubelet runs, so no container ever starts.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use parking_lot::{Condvar, Mutex};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::api::Api;
use super::certificates::{Authority, Identity};
use super::ports::Port;
use super::process::Process;
use super::programs::program;
use super::wait::wait_until;

pub const KUBERNETES_1_34: &str = "1.34.3";
pub const KUBERNETES_1_32: &str = "1.32.3";
pub const KUBERNETES_1_29: &str = "1.29.4";
pub const KUBERNETES_1_21: &str = "1.21.2";

const ETCD: &str = "3.4.16";
const CONTROLLERS: &str = "persistentvolume-binder,ephemeral-volume,pvc-protection,pv-protection,garbagecollector,\
                           namespace,serviceaccount,statefulset,deployment,replicaset,resourcequota,disruption";

/// Fields are dropped in order: processes first, their files and ports last.
pub struct ControlPlane {
    /// With all rights.
    pub api: Api,
    /// With all rights.
    pub kubeconfig: PathBuf,
    /// Signed the API server's certificate.
    pub authority: Authority,
    pub version: String,
    pub controller_manager: Process,
    pub api_server: Process,
    pub etcd: Process,
    pub api_port: Port,
    _etcd_ports: [Port; 2],
    folder: TempDir,
    _turn: Turn,
}

impl ControlPlane {
    /// Starts the release named in `BERTH_TEST_KUBERNETES`, or else the newest.
    pub fn start() -> Self {
        Self::start_with(&default_version(), &[])
    }

    /// Starts the release `version`. `api_server_flags` come last, so they can override the usual ones.
    pub fn start_with(version: &str, api_server_flags: &[&str]) -> Self {
        let turn = Turn::take();
        let keep = env::var_os("BERTH_TEST_KEEP").is_some();
        let folder = tempfile::Builder::new().prefix("berth-test-").disable_cleanup(keep).tempdir().unwrap();
        let path = folder.path();
        if keep {
            eprintln!("logs are kept in {}", path.display());
        }
        let authority = Authority::new(path, "ca");
        let (api_port, etcd_ports) = (Port::reserve(), [Port::reserve(), Port::reserve()]);
        let url = format!("https://{api_port}");
        let token: String = std::iter::repeat_with(fastrand::alphanumeric).take(32).collect();
        fs::write(path.join("tokens.csv"), format!("{token},admin,1,system:masters\n")).unwrap();
        let kubeconfig = write_kubeconfig(path, "admin", &url, &json!({"token": token}));
        let api = Api::new(&url, &authority.certificate, &token);

        let mut command = api_server_command(version, path, &authority.issue("api-server"), &api_port, &etcd_ports[0]);
        command.args(api_server_flags);
        let etcd = Process::spawn("etcd", path, etcd_command(path, &etcd_ports));
        let mut api_server = Process::spawn("kube-apiserver", path, command);
        wait_until_served(&api, &mut api_server);
        let served = api.get("/version");
        assert_eq!(served["minor"], minor_of(version).to_string(), "kube-apiserver is not release {version}");
        let controller_manager =
            Process::spawn("kube-controller-manager", path, controller_manager_command(version, &kubeconfig));

        Self {
            api,
            kubeconfig,
            authority,
            version: version.to_owned(),
            controller_manager,
            api_server,
            etcd,
            api_port,
            _etcd_ports: etcd_ports,
            folder,
            _turn: turn,
        }
    }

    /// A scratch folder that goes away with the control plane. It holds every process's log.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.api_port)
    }

    pub fn minor(&self) -> u32 {
        minor_of(&self.version)
    }

    /// Kills the API server if it runs, starts it again and waits until it serves.
    pub fn restart_api_server(&mut self) {
        self.api_server.restart();
        wait_until_served(&self.api, &mut self.api_server);
    }

    /// A fresh token of a service account that exists.
    pub fn token(&self, namespace: &str, account: &str) -> String {
        self.token_with(namespace, account, &json!({}))
    }

    /// Like `token`, with the `spec` of the TokenRequest.
    pub fn token_with(&self, namespace: &str, account: &str, spec: &Value) -> String {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        self.api.create(&path, &json!({"spec": spec}))["status"]["token"].as_str().unwrap().to_owned()
    }

    /// Writes a kubeconfig that has only the rights of a service account that exists.
    pub fn kubeconfig_of(&self, namespace: &str, account: &str) -> PathBuf {
        let user = json!({"token": self.token(namespace, account)});
        self.write_kubeconfig(&format!("{namespace}-{account}"), &self.url(), &user)
    }

    /// Writes `NAME.kubeconfig` for a server whose certificate this control plane's authority signed.
    pub fn write_kubeconfig(&self, name: &str, url: &str, user: &Value) -> PathBuf {
        write_kubeconfig(self.folder(), name, url, user)
    }
}

pub fn default_version() -> String {
    env::var("BERTH_TEST_KUBERNETES").unwrap_or_else(|_| KUBERNETES_1_34.to_owned())
}

/// A command for one of the servers of the release `version`, such as `kube-scheduler`. The newest release gets the
/// feature gates in `BERTH_TEST_GATES`.
pub fn kubernetes_command(version: &str, name: &str) -> Command {
    let mut command = Command::new(program("kubernetes-server", version, name));
    if let Ok(gates) = env::var("BERTH_TEST_GATES")
        && version == KUBERNETES_1_34
    {
        command.arg(format!("--feature-gates={gates}"));
    }
    command
}

fn minor_of(version: &str) -> u32 {
    version.split('.').nth(1).and_then(|minor| minor.parse().ok()).expect("a release such as 1.34.3")
}

fn etcd_command(folder: &Path, [clients, peers]: &[Port; 2]) -> Command {
    let mut command = Command::new(program("etcd", ETCD, "etcd"));
    command.current_dir(folder).args(["--data-dir=etcd", "--unsafe-no-fsync"]).args([
        format!("--listen-client-urls=http://{clients}"),
        format!("--advertise-client-urls=http://{clients}"),
        format!("--listen-peer-urls=http://{peers}"),
    ]);
    command
}

fn api_server_command(version: &str, folder: &Path, identity: &Identity, port: &Port, etcd: &Port) -> Command {
    let (certificate, key) = (identity.certificate.display(), identity.key.display());
    let mut command = kubernetes_command(version, "kube-apiserver");
    command.current_dir(folder).args([
        format!("--etcd-servers=http://{etcd}"),
        format!("--secure-port={}", port.number()),
        format!("--tls-cert-file={certificate}"),
        format!("--tls-private-key-file={key}"),
        format!("--service-account-key-file={certificate}"),
        format!("--service-account-signing-key-file={key}"),
    ]);
    command.args([
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        // The reconciler refuses to publish a loopback address.
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.0.0.0/24",
        "--service-account-issuer=https://localhost",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        // Pods need no token without a kubelet, and nothing would lift the not-ready taint of a new node.
        "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
    ]);
    command
}

fn controller_manager_command(version: &str, kubeconfig: &Path) -> Command {
    let mut command = kubernetes_command(version, "kube-controller-manager");
    command.arg("--kubeconfig").arg(kubeconfig).arg(format!("--controllers={CONTROLLERS}"));
    command.args(["--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=1000"]);
    if minor_of(version) < 24 {
        command.arg("--port=0");
    }
    command
}

fn wait_until_served(api: &Api, api_server: &mut Process) {
    wait_until("the API server", || {
        api_server.assert_running();
        ["/readyz", "/api/v1/namespaces/default"].iter().all(|path| api.call("GET", path, None).is_ok())
    });
}

fn write_kubeconfig(folder: &Path, name: &str, url: &str, user: &Value) -> PathBuf {
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": folder.join("ca.crt")}}],
        "users": [{"name": "test", "user": user}],
    });
    let path = folder.join(format!("{name}.kubeconfig"));
    fs::write(&path, kubeconfig.to_string()).unwrap();
    path
}

/// The right to run a control plane. Each takes about 500 MB, so only a few run at once, whatever the test threads.
struct Turn;

static FREE_TURNS: Mutex<usize> = Mutex::new(3);
static TURN_RETURNED: Condvar = Condvar::new();

impl Turn {
    fn take() -> Self {
        let mut free = FREE_TURNS.lock();
        TURN_RETURNED.wait_while(&mut free, |free| *free == 0);
        *free -= 1;
        Self
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *FREE_TURNS.lock() += 1;
        TURN_RETURNED.notify_one();
    }
}
