//! One run: one program on one workload.

use std::time::Instant;

use crate::input::Protocol;
use crate::program::{Program, Subject};
use crate::report::Measurement;
use crate::rig::Rig;
use crate::sink::Tally;
use crate::traffic::Traffic;
use crate::workload::Workload;
use crate::{Result, verify};

pub fn measure(subject: &Subject, workload: &Workload, traffic: &Traffic) -> Result<Measurement> {
    Rig::run(subject, workload, |rig| {
        let (input, folder) = (rig.addresses.input, rig.server.path("logs"));
        let send = |frames: &Vec<_>| match traffic.input.protocol {
            Protocol::Files => crate::text_inputs::write_file(&folder, frames),
            _ => traffic.input.send(input, frames),
        };
        let measurement = send_and_time(rig, traffic.records, &traffic.senders, send)?;
        verify(rig, subject.program, workload, traffic)?;
        Ok(measurement)
    })
}

/// Measures from the first send to the last arrival.
pub fn send_and_time<S: Send>(
    rig: &mut Rig,
    records: u64,
    senders: impl IntoIterator<Item = S>,
    send: impl Fn(S) -> Result<()> + Sync,
) -> Result<Measurement> {
    rig.sink.open(records)?;
    let (cpu_before, start) = (rig.server.cpu_time()?, Instant::now());
    let measurement = rig.while_sending(senders, send, |rig| {
        rig.wait_for_arrivals(Tally::is_complete)?;
        Ok(Measurement {
            records,
            wall: start.elapsed(),
            cpu: rig.server.cpu_time()?.saturating_sub(cpu_before),
            peak_memory: rig.server.take_peak_memory()?,
        })
    })?;
    if measurement.cpu.is_zero() {
        return Err("too few records to measure CPU time".into());
    }
    Ok(measurement)
}

/// Stops the server, and checks that it did the workload on all of the traffic.
pub fn verify(
    rig: &mut Rig,
    program: Program,
    workload: &Workload,
    traffic: &Traffic,
) -> Result<()> {
    if workload.counts_streams {
        verify::stream_counts(rig.addresses.metrics, traffic)?;
    }
    rig.verify_arrivals()?;
    verify::documents(&rig.sink.take_samples(), |seq| traffic.record(seq), workload, program)
}
