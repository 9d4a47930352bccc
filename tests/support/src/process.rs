//! A child process that never outlives its test, and shows the end of its log when the test fails.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::Duration;

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

use super::wait::wait_for;

const TAIL_LINES: usize = 25;
const TAIL_LINE_CHARS: usize = 400;

pub struct Process {
    name: String,
    command: Command,
    log: PathBuf,
    running: Option<Running>,
    exit: Option<ExitStatus>,
}

struct Running {
    child: Child,
    /// Kills the child when its standard input closes. That covers a test binary that dies without unwinding.
    watchdog: Child,
}

impl Process {
    /// Runs `command`, and appends its output to `NAME.log` in `folder`.
    pub fn spawn(name: &str, folder: &Path, command: Command) -> Self {
        let log = folder.join(format!("{name}.log"));
        let mut process = Self { name: name.to_owned(), command, log, running: None, exit: None };
        process.restart();
        process
    }

    /// Kills the process if it runs, and runs the same command again.
    pub fn restart(&mut self) {
        self.kill();
        let log = File::options().create(true).append(true).open(&self.log).unwrap();
        self.command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        let child = self.command.spawn().unwrap_or_else(|error| panic!("cannot run {:?}: {error}", self.command));
        let watchdog = Command::new("/bin/sh")
            .args(["-c", r#"read -r _; kill -KILL "$0""#, &child.id().to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .expect("cannot run /bin/sh");
        self.running = Some(Running { child, watchdog });
        self.exit = None;
    }

    /// Sends SIGKILL and waits for the end. Does nothing if the process has ended.
    pub fn kill(&mut self) {
        if let Some(Running { mut child, mut watchdog }) = self.running.take() {
            // The watchdog goes first: once the child is reaped, its id may be given to another process.
            let _ = watchdog.kill();
            let _ = watchdog.wait();
            let _ = child.kill();
            self.exit = child.wait().ok();
        }
    }

    /// Sends SIGTERM and waits for the end.
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        wait_for(&format!("{} to exit", self.name), || self.exit_status())
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.child()), signal).unwrap();
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        if self.running.as_mut().is_some_and(|running| running.child.try_wait().unwrap().is_some()) {
            self.kill();
        }
        self.exit
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        if let Some(status) = self.exit_status() {
            panic!("{} has ended: {status}", self.name);
        }
    }

    /// All output so far, from before restarts too.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn resident_bytes(&self) -> u64 {
        let pages: u64 = self.proc_file("statm").split(' ').nth(1).unwrap().parse().unwrap();
        pages * rustix::param::page_size() as u64
    }

    pub fn peak_bytes(&self) -> u64 {
        let status = self.proc_file("status");
        let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")).unwrap();
        kibibytes.trim().parse::<u64>().unwrap() << 10
    }

    /// Processor time used so far, in user and kernel mode.
    pub fn cpu_time(&self) -> Duration {
        let stat = self.proc_file("stat");
        let after_name = stat.rsplit_once(") ").unwrap().1;
        let ticks: u64 = after_name.split(' ').skip(11).take(2).map(|field| field.parse::<u64>().unwrap()).sum();
        Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second())
    }

    fn proc_file(&self, name: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{name}", self.child().id())).unwrap()
    }

    fn child(&self) -> &Child {
        &self.running.as_ref().unwrap_or_else(|| panic!("{} is not running", self.name)).child
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("---- end of {}'s log ----", self.name);
            for line in &lines[lines.len().saturating_sub(TAIL_LINES)..] {
                eprintln!("{line:.TAIL_LINE_CHARS$}");
            }
        }
    }
}
