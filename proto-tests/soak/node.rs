//! An OpenSearch that is the run's own child process. No other is ever stopped.

use std::process::Command;

use rustix::process::Signal;

use super::Clock;
use crate::support::environment::variable_value;
use crate::support::http;
use crate::support::net::{ReservedPort, port_of};
use crate::support::process::Process;

pub struct Node {
    process: Process,
    port: ReservedPort,
    clock: Clock,
}

impl Node {
    pub fn launch(clock: Clock) -> Self {
        let port = ReservedPort::new();
        let mut node = Self { process: spawn(&port), port, clock };
        node.wait_until_ready();
        node
    }

    pub fn url(&self) -> String {
        self.port.url()
    }

    pub fn stop(&mut self, signal: Signal) {
        self.process.signal(signal);
        self.clock.wait_until("OpenSearch to end", || self.process.has_ended());
    }

    /// Starts it on the same port and data.
    pub fn restart(&mut self) {
        self.process = spawn(&self.port);
        self.wait_until_ready();
    }

    fn wait_until_ready(&mut self) {
        let health = format!("{}/_cluster/health?wait_for_status=yellow&timeout=1s", self.url());
        self.clock.wait_until("OpenSearch to start", || {
            assert!(!self.process.has_ended(), "OpenSearch has ended");
            http::get(&health).is_ok_and(|reply| reply.status == 200)
        });
    }
}

fn spawn(port: &ReservedPort) -> Process {
    let launcher = variable_value("SOAK_LAUNCHER").expect("restarts need `make soak`");
    let setting = format!("-Ehttp.port={}", port_of(&port.address()));
    Process::spawn(Command::new("bash").args([launcher, setting]))
}
