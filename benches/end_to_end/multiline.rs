//! The `multiline` workload. One record in twenty is a Java trace of twenty lines, so about half of
//! the lines are joined. Its events are the records, of which there are half as many as lines.

use fastrand::Rng;

use crate::input::Protocol;
use crate::line::pick;
use crate::record::Record;
use crate::workload::{SHIP, Workload};

const TRACE_EVERY: u64 = 20;
const FRAMES_PER_TRACE: usize = 19;
const METHODS: &[&str] = &[
    "com.example.shop.cart.CartService.add(CartService.java",
    "com.example.shop.db.ConnectionPool.acquire(ConnectionPool.java",
    "org.springframework.web.servlet.DispatcherServlet.doDispatch(DispatcherServlet.java",
    "org.apache.catalina.core.ApplicationFilterChain.doFilter(ApplicationFilterChain.java",
    "java.base/java.util.concurrent.ThreadPoolExecutor.runWorker(ThreadPoolExecutor.java",
];

// Fluent Bit's timer cuts every open trace, however young, so it must not fire during a run. Its
// emitter is set up as in `mission`.
pub const WORKLOAD: Workload = Workload {
    name: "multiline",
    input: Protocol::Traces.bare(),
    logweir_steps: "
    - match: kube.**
      multiline: { parsers: [go, python, java], timeout: 10m }",
    fluent_bit_filters: "
    - name: multiline
      match: kube.*
      multiline.parser: go, python, java
      multiline.key_content: log
      flush_ms: 600000
      emitter_storage.type: filesystem
      emitter_mem_buf_limit: 1G",
    ..SHIP
};

/// A round number of records never ends with a trace, which would wait for the timeout.
pub fn with_trace(mut record: Record) -> Record {
    let mut rng = Rng::with_seed(record.seed);
    record.log.truncate(record.log.find('\n').unwrap_or(record.log.len()));
    if record.seq % TRACE_EVERY == TRACE_EVERY / 2 {
        record.log = format!("java.lang.IllegalStateException: order {} is closed", rng.u32(..));
        for _ in 0..FRAMES_PER_TRACE {
            record.log += &format!("\n\tat {}:{})", pick(&mut rng, METHODS), rng.u16(1..900));
        }
    }
    record
}

/// Two frames, which part in the middle of a trace when there are 500 records.
pub fn frames(records: Vec<Record>) -> Vec<Vec<u8>> {
    let records: Vec<_> = records.into_iter().map(with_trace).collect();
    let lines = records.iter().flat_map(|record| {
        record.log.split('\n').map(|line| Record { log: line.to_owned(), ..*record })
    });
    let lines: Vec<_> = lines.collect();
    lines.chunks(lines.len().div_ceil(2)).map(|lines| WORKLOAD.input.encode(lines)).collect()
}
