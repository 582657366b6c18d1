//! The `mission` workload, with each frame under a tag that the server has never seen.

use super::{Sizes, report_run};
use crate::program::Subject;
use crate::record::NODE_COUNT;
use crate::traffic::Traffic;
use crate::workload::MISSION;
use crate::{Result, forward, report, run};

const RECORDS_PER_TAG: u64 = 10;

pub fn run(logweir: &Subject, sizes: &Sizes) -> Result<()> {
    let mut traffic = Traffic::empty(MISSION.input, NODE_COUNT);
    for number in 0..sizes.tags {
        let records = traffic.next_frame(RECORDS_PER_TAG);
        let pod = records[0].pod;
        let frame = forward::forward_frame(&format!("{}.{number}", pod.tag), &records);
        traffic.senders[pod.node].push(frame);
    }
    report::figure("tags", sizes.tags);
    report_run(&run::measure(logweir, &MISSION, &traffic)?);
    Ok(())
}
