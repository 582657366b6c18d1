//! A server between its senders and a sink, watched for a failure of any of the three.

use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use crate::output::{self, Destination};
use crate::program::{Addresses, Subject};
use crate::server::{POLL, Server};
use crate::sink::{Sink, Tally};
use crate::workload::Workload;
use crate::{Result, verify};

/// Records count as lost once none has arrived for this long.
const STALL_LIMIT: Duration = Duration::from_secs(30);

pub struct Rig {
    pub server: Server,
    pub sink: Sink,
    pub addresses: Addresses,
    report_failure: Sender<String>,
    failures: Receiver<String>,
}

impl Rig {
    /// Runs `test` on a server that is ready, and whose sink is still closed.
    pub fn run<T>(
        subject: &Subject,
        workload: &Workload,
        test: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let mut sink = Sink::closed(workload, subject.conditions.distance)?;
        let addresses = free_addresses(sink.address)?;
        let mut server = Server::start(subject, workload, addresses)?;
        if let Some(pipe) = server.take_stdout() {
            sink.follow(pipe);
        } else if workload.output.destination == Destination::File {
            sink.follow(File::create_new(server.path(output::FILE))?);
        }
        let (report_failure, failures) = mpsc::channel();
        let mut rig = Self { server, sink, addresses, report_failure, failures };
        let ready = rig.server.wait_until_ready(|| subject.program.is_ready(workload, addresses));
        ready
            .and_then(|()| test(&mut rig))
            .map_err(|error| format!("{error}{}", rig.server.log_tail()).into())
    }

    /// Runs `send` on a thread for each of `senders`, and `watch` beside them.
    pub fn while_sending<S: Send, T>(
        &mut self,
        senders: impl IntoIterator<Item = S>,
        send: impl Fn(S) -> Result<()> + Sync,
        watch: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let (send, report_failure) = (&send, &self.report_failure.clone());
        let watched = thread::scope(|scope| {
            for sender in senders {
                scope.spawn(move || {
                    if let Err(error) = send(sender) {
                        let _ = report_failure.send(format!("a sender failed: {error}"));
                    }
                });
            }
            // Frees the senders, which this scope waits for.
            watch(self).inspect_err(|_| self.server.kill())
        })?;
        self.failures.try_recv().map_or(Ok(watched), |failure| Err(failure.into()))
    }

    pub fn wait_until(&mut self, mut done: impl FnMut(&Self) -> Result<bool>) -> Result<()> {
        while !done(self)? {
            let failure = self.failures.recv_timeout(POLL);
            self.server.ensure_running()?;
            if let Ok(failure) = failure {
                return Err(failure.into());
            }
        }
        Ok(())
    }

    /// Waits until `enough` has arrived, and fails if records stop coming before that.
    pub fn wait_for_arrivals(&mut self, mut enough: impl FnMut(&Tally) -> bool) -> Result<()> {
        let (mut arrived, mut last_arrival) = (0, Instant::now());
        self.wait_until(|rig| {
            let tally = rig.sink.tally();
            if tally.distinct > arrived {
                (arrived, last_arrival) = (tally.distinct, Instant::now());
            }
            if tally.fault.is_some() || last_arrival.elapsed() > STALL_LIMIT {
                verify::each_arrived_once(&tally)?;
            }
            Ok(enough(&tally))
        })
    }

    /// Stops the server first, because what it sends again as it stops is a duplicate too.
    pub fn verify_arrivals(&mut self) -> Result<()> {
        self.server.stop()?;
        self.sink.finish();
        verify::each_arrived_once(&self.sink.tally())
    }
}

pub fn free_addresses(sink: SocketAddr) -> Result<Addresses> {
    let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let (input, metrics) = (bind()?, bind()?);
    Ok(Addresses { input: input.local_addr()?, metrics: metrics.local_addr()?, sink })
}
