//! What `logweir tap` costs the server in the `ship` workload.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::Sizes;
use crate::program::Subject;
use crate::report::Measurement;
use crate::rig::Rig;
use crate::shape::Shape;
use crate::traffic::Traffic;
use crate::workload::SHIP;
use crate::{Result, report, run};

/// A tap tells about unseen records once a second.
const LAST_REPORT: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, PartialEq)]
enum Reader {
    Absent,
    Reading,
    Stalled,
}

pub fn run(logweir: &Subject, sizes: &Sizes) -> Result<()> {
    let traffic = Traffic::generate(SHIP.input, Shape::Usual, sizes.tapped_records);
    let one_record = format!("seq={}", traffic.records / 2);
    let cases = [
        ("no tap", Reader::Absent, None),
        ("a tap of everything", Reader::Reading, None),
        ("--where on a number, true once", Reader::Reading, Some(one_record.as_str())),
        ("--where with a regex, never true", Reader::Reading, Some("log~(?i)segfault|oom-kill")),
        ("a stalled reader", Reader::Stalled, None),
    ];
    let medians = super::medians_in_turns(cases, |&(_, reader, test)| {
        measure(logweir, &traffic, reader, test)
    })?;
    for ((name, reader, _), (measurement, (shown, unseen))) in cases.iter().zip(&medians) {
        report::figure(name, measurement);
        if *reader != Reader::Absent {
            let more = medians[0].0.per_cpu_second() / measurement.per_cpu_second() - 1.0;
            report::figure("  CPU per event, against no tap", format!("{:+.1}%", more * 100.0));
        }
        if *reader == Reader::Reading {
            report::figure("  records shown, and passed unseen", format!("{shown}, {unseen}"));
        }
    }
    Ok(())
}

/// Also gives the counts of the records that were shown, and that passed unseen.
fn measure(
    logweir: &Subject,
    traffic: &Traffic,
    reader: Reader,
    test: Option<&str>,
) -> Result<(Measurement, (u64, u64))> {
    Rig::run(logweir, &SHIP, |rig| {
        let tap = (reader != Reader::Absent).then(|| Tap::open(logweir, rig, reader, test));
        let (tap, input) = (tap.transpose()?, rig.addresses.input);
        let send = |frames: &Vec<_>| traffic.input.send(input, frames);
        let measurement = run::send_and_time(rig, traffic.records, &traffic.senders, send)?;
        let counts = tap.map(Tap::close).transpose()?.unwrap_or_default();
        run::verify(rig, logweir.program, &SHIP, traffic)?;
        Ok((measurement, counts))
    })
}

/// If a run fails, the tap ends with its server or its pipe.
struct Tap {
    process: Child,
    shown: Option<JoinHandle<u64>>,
    unseen: JoinHandle<u64>,
}

impl Tap {
    fn open(logweir: &Subject, rig: &Rig, reader: Reader, test: Option<&str>) -> Result<Self> {
        let mut command = Command::new(&logweir.binary);
        command.args(["tap", "**", "--data-dir"]).arg(rig.server.data_dir());
        command.args(test.map(|test| format!("--where={test}")));
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let stderr = process.stderr.take().expect("it is piped");
        let mut notices = BufReader::new(stderr).lines().map_while(|line| line.ok());
        let first = notices.next().unwrap_or_default();
        if !first.starts_with("watching") {
            return Err(format!("the tap did not open: {first}").into());
        }
        let count = |notice: String| notice.split(' ').next()?.parse::<u64>().ok();
        let unseen = thread::spawn(move || notices.filter_map(count).sum());
        let shown = process.stdout.take_if(|_| reader == Reader::Reading).map(|stdout| {
            thread::spawn(|| {
                BufReader::new(stdout).split(b'\n').map_while(|it| it.ok()).count() as u64
            })
        });
        Ok(Self { process, shown, unseen })
    }

    fn close(mut self) -> Result<(u64, u64)> {
        thread::sleep(LAST_REPORT);
        if let Some(status) = self.process.try_wait()? {
            return Err(format!("the tap ended by itself ({status})").into());
        }
        self.process.kill()?;
        self.process.wait()?;
        let total = |counter: JoinHandle<u64>| counter.join().expect("counting does not panic");
        Ok((self.shown.map_or(0, total), total(self.unseen)))
    }
}
