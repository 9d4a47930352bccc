//! Follows a collection from a thread, across restarts of the API server.

use std::io::{BufRead, BufReader};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde_json::Value;

use super::api::{Api, items};

const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// Stops reporting when dropped.
pub struct Watch {
    stopped: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl Watch {
    /// Calls `on_object` with every object at `path`, again after each change, and again after a broken watch.
    /// Deletions are not reported.
    pub fn start(api: &Api, path: &str, mut on_object: impl FnMut(&Value) + Send + 'static) -> Self {
        let stopped = Arc::new(AtomicBool::new(false));
        let (api, path, flag) = (api.clone(), path.to_owned(), stopped.clone());
        let thread = thread::spawn(move || {
            while !flag.load(Ordering::Relaxed) {
                follow(&api, &path, &flag, &mut on_object);
                thread::sleep(RETRY_PAUSE);
            }
        });
        Self { stopped, thread }
    }

    /// False once the callback has panicked.
    pub fn is_running(&self) -> bool {
        !self.thread.is_finished()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::Relaxed);
    }
}

/// Lists, then watches until something fails or `stopped` is set.
fn follow(api: &Api, path: &str, stopped: &AtomicBool, on_object: &mut impl FnMut(&Value)) -> Option<()> {
    let version_of = |object: &Value| object["metadata"]["resourceVersion"].as_str().map(str::to_owned);
    let list = api.call("GET", path, None).ok()?;
    let mut version = version_of(&list)?;
    items(list).iter().for_each(&mut *on_object);
    while !stopped.load(Ordering::Relaxed) {
        let query = format!("{path}?watch=true&timeoutSeconds=30&resourceVersion={version}");
        let response = api.send("GET", &query, None).ok().filter(|response| response.status().is_success())?;
        for line in BufReader::new(response.into_body().into_reader()).lines() {
            let event: Value = serde_json::from_str(&line.ok()?).ok()?;
            if event["type"] == "ERROR" || stopped.load(Ordering::Relaxed) {
                return None;
            }
            version = version_of(&event["object"])?;
            if event["type"] != "DELETED" {
                on_object(&event["object"]);
            }
        }
    }
    None
}
