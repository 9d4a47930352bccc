//! A headless Chromium, driven over WebDriver.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use ureq::Agent;

use super::http::Reply;
use super::ports::Port;
use super::process::Process;
use super::wait::wait_until;

/// As WebDriver writes these keys.
pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";

pub struct Browser {
    agent: Agent,
    session: String,
    _driver: Process,
    _port: Port,
    folder: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let (folder, port) = (TempDir::new().unwrap(), Port::reserve());
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={}", port.number()));
        let mut driver = Process::spawn("chromedriver", folder.path(), command);
        let agent = Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent();
        wait_until("chromedriver to listen", || {
            driver.assert_running();
            agent.get(format!("http://{port}/status")).call().is_ok()
        });
        let flags = [
            "--headless",
            // Its sandbox cannot start as root, which is how containers run tests.
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND",
            // It then ends with its driver, also if that is killed.
            "--remote-debugging-pipe",
        ];
        let wanted = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}});
        let mut browser =
            Self { agent, session: format!("http://{port}/session"), _driver: driver, _port: port, folder };
        let made = browser.post("", &json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session += &format!("/{}", made["sessionId"].as_str().unwrap());
        browser
    }

    /// Saves the page and opens the file. It has loaded when this returns.
    pub fn open(&self, html: impl AsRef<[u8]>) {
        let path = self.folder.path().join("page.html");
        fs::write(&path, html).unwrap();
        self.post("/url", &json!({"url": format!("file://{}", path.display())}));
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", &json!({"script": format!("return {expression}"), "args": []}))
    }

    /// What a reader sees of each element.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let texts = format!("[...document.querySelectorAll({})].map((it) => it.innerText)", json!(selector));
        serde_json::from_value(self.evaluate(&texts)).unwrap()
    }

    pub fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        self.post(
            "/actions",
            &json!({"actions": [{"type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes)}]}),
        );
    }

    /// `scheme` is `light` or `dark`.
    pub fn emulate(&self, width: u32, scheme: &str) {
        let screen = json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        let media = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        for (command, params) in [("setDeviceMetricsOverride", screen), ("setEmulatedMedia", media)] {
            self.post("/goog/cdp/execute", &json!({"cmd": format!("Emulation.{command}"), "params": params}));
        }
    }

    /// Prints the page to a PDF, which is thrown away.
    pub fn print(&self) {
        self.post("/print", &json!({}));
    }

    /// What has reached the console since the last call, failed loads too.
    pub fn console(&self) -> Value {
        self.post("/se/log", &json!({"type": "browser"}))
    }

    fn post(&self, path: &str, body: &Value) -> Value {
        let reply = Reply::read(self.agent.post(format!("{}{path}", self.session)).send(body.to_string())).unwrap();
        assert_eq!(reply.status, 200, "{path}: {}", reply.body);
        reply.json()["value"].take()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _if_running = self.agent.delete(&self.session).call();
    }
}
