//! A real nginx, on loopback.

use std::process::Command;

use crate::process::Process;
use crate::{free_port, wait_until};

pub struct Nginx {
    pub port: u16,
    _process: Process,
    _directory: tempfile::TempDir,
}

impl Nginx {
    /// `listen` follows the address in the directive of that name, and `server` is the rest of its block.
    pub fn start(listen: &str, server: &str) -> Self {
        let (directory, port) = (tempfile::tempdir().unwrap(), free_port());
        let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|name| format!("{name}_temp_path {name};"))
            .concat();
        let config = format!(
            "daemon off; master_process off; pid pid; events {{}}
            http {{ access_log off; {paths} server {{ listen 127.0.0.1:{port} {listen}; {server} }} }}"
        );
        std::fs::write(directory.path().join("nginx.conf"), config).unwrap();
        let process = Process::start(
            Command::new("nginx")
                .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
                .arg(directory.path()),
        );
        wait_until("nginx", || {
            std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        Self {
            port,
            _process: process,
            _directory: directory,
        }
    }
}
