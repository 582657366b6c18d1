//! An access log of eight columns, from Forward into an Arrow file.

use std::fs::File;
use std::path::Path;
use std::time::Instant;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_ipc::reader::FileReader;
use fastrand::Rng;
use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};

use super::{Sizes, report_run};
use crate::program::Subject;
use crate::record::{NODE_COUNT, Record};
use crate::report::{self, Measurement};
use crate::rig::Rig;
use crate::traffic::{RECORDS_PER_FRAME, Traffic};
use crate::workload::{SHIP, Workload};
use crate::{Result, forward, http, line};

const CONFIGURATION: &str = r#"
<source>
  @type forward
  bind 127.0.0.1
  port INPUT_PORT
</source>
<source>
  @type prometheus
  bind 127.0.0.1
  port METRICS_PORT
</source>
<match access>
  @type arrow_file
  path access.arrow
  schema_defs "ts=Timestamp[sec];stat_enabled,host=Ipaddr4,method=Utf8,path=Utf8,code=Int32,size=Int32,referer=Utf8,agent=Utf8"
  ts_column ts
</match>
"#;

const WORKLOAD: Workload = Workload { name: "arrow", fluent_conf: Some(CONFIGURATION), ..SHIP };
const SIZE_COLUMN: usize = 5;

pub fn run(logweir: &Subject, sizes: &Sizes) -> Result<()> {
    let mut traffic = Traffic::empty(WORKLOAD.input, NODE_COUNT);
    while traffic.records < sizes.rows.into() {
        let records = traffic.next_frame(RECORDS_PER_FRAME);
        traffic.senders[records[0].pod.node].push(forward::frame_of("access", &records, request));
    }
    let records = traffic.records;
    let measurement = Rig::run(logweir, &WORKLOAD, |rig| {
        let (addresses, cpu_before) = (rig.addresses, rig.server.cpu_time()?);
        let start = Instant::now();
        let send = |frames: &Vec<_>| traffic.input.send(addresses.input, frames);
        rig.while_sending(&traffic.senders, send, |_| Ok(()))?;
        rig.wait_until(|rig| {
            kill_process(rig.server.pid(), Signal::USR1)?;
            std::thread::sleep(std::time::Duration::from_millis(50));
            Ok(delivered(&http::get(addresses.metrics, "/metrics")?) >= records)
        })?;
        let (wall, cpu) = (start.elapsed(), rig.server.cpu_time()? - cpu_before);
        let peak_memory = rig.server.take_peak_memory()?;
        rig.server.stop()?;
        verify(&rig.server.path("access.arrow"), records)?;
        Ok(Measurement { records, wall, cpu, peak_memory })
    })?;
    report_run(&measurement);
    report::figure("rows per CPU-second", measurement.per_cpu_second().round());
    Ok(())
}

/// As the parser `apache2` gives it. Its size is the record's number.
fn request(record: &Record) -> Value {
    let rng = &mut Rng::with_seed(record.seed);
    json!({
        "host": std::net::Ipv4Addr::from(rng.u32(..)).to_string(),
        "user": null,
        "method": line::pick(rng, &["GET", "GET", "GET", "POST"]),
        "path": line::path(rng),
        "code": line::pick(rng, &[200, 200, 200, 304, 404]),
        "size": record.seq,
        "referer": rng.bool().then(|| format!("https://shop.example{}", line::path(rng))),
        "agent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/126.0.0.0 Safari/537.36",
    })
}

fn delivered(metrics: &str) -> u64 {
    let series = metrics.lines().find(|it| it.starts_with("logweir_output_delivered_records"));
    series.and_then(|line| line.rsplit(' ').next()?.parse().ok()).unwrap_or(0)
}

fn verify(file: &Path, records: u64) -> Result<()> {
    let mut numbers: Vec<i32> = Vec::new();
    for batch in FileReader::try_new(File::open(file)?, None)? {
        numbers.extend(batch?.column(SIZE_COLUMN).as_primitive::<Int32Type>().values());
    }
    numbers.sort_unstable();
    let is_each_once = numbers.iter().copied().eq(0..records as i32);
    is_each_once.then_some(()).ok_or_else(|| "the file does not have each row once".into())
}
