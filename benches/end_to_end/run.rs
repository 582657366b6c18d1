//! One run: one program on one workload.

use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use crate::program::{Addresses, Program};
use crate::report::Measurement;
use crate::server::Server;
use crate::sink::Sink;
use crate::traffic::Traffic;
use crate::workload::Workload;
use crate::{Result, verify};

const POLL: Duration = Duration::from_millis(5);
/// Records count as lost once none has arrived for this long.
const STALL_LIMIT: Duration = Duration::from_secs(30);

pub fn measure(
    program: Program,
    binary: &Path,
    workload: &Workload,
    traffic: &Traffic,
) -> Result<Measurement> {
    let sink = Sink::start(traffic.records, traffic.protocol.seq_marker())?;
    let addresses = free_addresses(&sink)?;
    let mut server = Server::start(program, binary, workload, addresses)?;

    let mut run = || -> Result<Measurement> {
        server.wait_until_ready(|| program.is_ready(addresses))?;
        let measurement = send_and_time(&mut server, traffic, addresses, &sink)?;
        if workload.counts_streams {
            verify::stream_counts(addresses.metrics, traffic)?;
        }
        // What a server sends again as it stops is a duplicate too.
        server.stop()?;
        verify::each_arrived_once(&sink.tally(), traffic.records)?;
        verify::documents(&sink.take_samples(), workload, program)?;
        Ok(measurement)
    };
    run().map_err(|error| format!("{error}{}", server.log_tail()).into())
}

fn free_addresses(sink: &Sink) -> Result<Addresses> {
    let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let (input, metrics) = (bind()?, bind()?);
    Ok(Addresses { input: input.local_addr()?, metrics: metrics.local_addr()?, sink: sink.address })
}

/// Measures from the first send to the last arrival.
fn send_and_time(
    server: &mut Server,
    traffic: &Traffic,
    addresses: Addresses,
    sink: &Sink,
) -> Result<Measurement> {
    let (report_failure, failures) = mpsc::channel();
    let (cpu_before, start) = (server.cpu_time()?, Instant::now());
    let measurement = thread::scope(|scope| {
        for frames in &traffic.senders {
            scope.spawn(|| {
                if let Err(error) = traffic.protocol.send(addresses.input, frames) {
                    let _ = report_failure.send(format!("a sender failed: {error}"));
                }
            });
        }
        wait_for_arrivals(server, sink, traffic.records, &failures)
            .and_then(|()| {
                Ok(Measurement {
                    records: traffic.records,
                    wall: start.elapsed(),
                    cpu: server.cpu_time()? - cpu_before,
                    peak_memory_kib: server.peak_memory_kib()?,
                })
            })
            // Frees the senders, which this scope waits for.
            .inspect_err(|_| server.kill())
    })?;
    match failures.try_recv() {
        Ok(failure) => Err(failure.into()),
        Err(_) if measurement.cpu.is_zero() => Err("too few records to measure CPU time".into()),
        Err(_) => Ok(measurement),
    }
}

fn wait_for_arrivals(
    server: &mut Server,
    sink: &Sink,
    records: u64,
    failures: &Receiver<String>,
) -> Result<()> {
    let (mut arrived, mut last_arrival) = (0, Instant::now());
    while arrived < records {
        let failure = failures.recv_timeout(POLL);
        server.ensure_running()?;
        if let Ok(failure) = failure {
            return Err(failure.into());
        }
        let tally = sink.tally();
        if tally.fault.is_some() || last_arrival.elapsed() > STALL_LIMIT {
            return verify::each_arrived_once(&tally, records);
        }
        if tally.distinct > arrived {
            (arrived, last_arrival) = (tally.distinct, Instant::now());
        }
    }
    Ok(())
}
