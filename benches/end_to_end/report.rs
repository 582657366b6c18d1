//! The figures of each run, the table of their medians, and the lines that scenarios print.

use std::fmt;
use std::time::Duration;

use crate::program::Program;

const MIB: f64 = (1 << 20) as f64;

pub struct Measurement {
    pub records: u64,
    pub cpu: Duration,
    pub wall: Duration,
    pub peak_memory: u64,
}

impl Measurement {
    pub fn per_cpu_second(&self) -> f64 {
        self.records as f64 / self.cpu.as_secs_f64()
    }

    fn per_second(&self) -> f64 {
        self.records as f64 / self.wall.as_secs_f64()
    }

    fn peak_mib(&self) -> f64 {
        self.peak_memory as f64 / MIB
    }
}

impl fmt::Display for Measurement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} events per CPU-second ({:.2?} of CPU in {:.2?}), {:.0} MiB",
            thousands(self.per_cpu_second()),
            self.cpu,
            self.wall,
            self.peak_mib(),
        )
    }
}

/// The rounds of one program on one workload.
pub struct Row {
    /// With the shape of its records, unless that is the usual one.
    workload: String,
    program: Program,
    pub measurements: Vec<Measurement>,
    pub failed: bool,
}

impl Row {
    pub fn new(workload: String, program: Program) -> Self {
        Self { workload, program, measurements: Vec::new(), failed: false }
    }

    fn median(&self, figure: fn(&Measurement) -> f64) -> f64 {
        let mut values: Vec<f64> = self.measurements.iter().map(figure).collect();
        values.sort_by(f64::total_cmp);
        values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
    }

    fn ratio_to_peer(&self, rows: &[Row]) -> Option<f64> {
        let peer = rows.iter().find(|row| {
            row.workload == self.workload && row.program != Program::Logweir && !row.failed
        })?;
        let rate = |row: &Row| row.median(Measurement::per_cpu_second);
        (self.program != peer.program).then(|| rate(self) / rate(peer))
    }
}

pub fn print(rows: &[Row]) {
    let width = rows.iter().map(|row| row.workload.len()).fold("workload".len(), usize::max) + 2;
    let line = |workload: &str, program: &str, [cpu, memory, wall, ratio]: [&str; 4]| {
        let line =
            format!("{workload:<width$}{program:<12}{cpu:>13}{memory:>10}{wall:>10}{ratio:>15}");
        println!("{}", line.trim_end());
    };
    println!();
    let headings = ["events/CPU-s", "peak MiB", "events/s", "vs the other"];
    line("workload", "program", headings);
    for row in rows {
        let program = row.program.to_string();
        if row.failed {
            line(&row.workload, &program, ["FAILED", "", "", ""]);
            continue;
        }
        let ratio = row.ratio_to_peer(rows);
        let figures = [
            thousands(row.median(Measurement::per_cpu_second)),
            format!("{:.1}", row.median(Measurement::peak_mib)),
            thousands(row.median(Measurement::per_second)),
            ratio.map_or_else(String::new, |ratio| format!("{ratio:.2}x")),
        ];
        line(&row.workload, &program, figures.each_ref().map(|f| &**f));
    }
}

/// Printed at once, so that a long scenario that fails still leaves what it had measured.
pub fn figure(name: &str, value: impl fmt::Display) {
    println!("  {name:<48}{value}");
}

pub fn size(name: &str, bytes: u64) {
    figure(name, format_args!("{:.1} MiB", bytes as f64 / MIB));
}

pub fn time(name: &str, time: Duration) {
    figure(name, format_args!("{:.3} s", time.as_secs_f64()));
}

pub fn millis(name: &str, time: Duration) {
    figure(name, format_args!("{:.2} ms", time.as_secs_f64() * 1000.0));
}

/// The median, the 99th percentile and the longest of `times`, if there are any.
pub fn percentiles(times: &mut [Duration]) -> impl Iterator<Item = (&'static str, Duration)> {
    times.sort();
    [("median", 50), ("p99", 99), ("max", 100)].into_iter().filter_map(|(label, percent)| {
        Some((label, *times.get((times.len() * percent).div_ceil(100).saturating_sub(1))?))
    })
}

fn thousands(rate: f64) -> String {
    format!("{:.1}k", rate / 1000.0)
}
