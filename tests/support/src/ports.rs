//! Loopback ports that stay reserved while their server is down, so that it can be restarted.

use std::fmt;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Range;

use super::programs::cache_folder;

/// Below the range from which the kernel numbers outgoing connections.
const PORTS: Range<u16> = 21000..23000;

/// A port that no other test, in this process or another, takes until this is dropped. Displays as `127.0.0.1:PORT`.
pub struct Port {
    number: u16,
    _lock: File,
}

impl Port {
    pub fn reserve() -> Self {
        let folder = cache_folder().join("ports");
        fs::create_dir_all(&folder).unwrap();
        for _ in PORTS {
            let number = fastrand::u16(PORTS);
            let lock = File::create(folder.join(number.to_string())).unwrap();
            if lock.try_lock().is_ok() && is_unused(number) {
                return Self { number, _lock: lock };
            }
        }
        panic!("no free port in {PORTS:?}");
    }

    pub fn number(&self) -> u16 {
        self.number
    }

    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.number).into()
    }
}

impl fmt::Display for Port {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address().fmt(formatter)
    }
}

fn is_unused(number: u16) -> bool {
    TcpListener::bind((Ipv4Addr::LOCALHOST, number)).is_ok()
}
