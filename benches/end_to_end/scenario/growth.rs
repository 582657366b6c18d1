//! CPU time and memory at one size and at ten times that size.

use super::Sizes;
use crate::program::Subject;
use crate::routing::{self, USUAL_RULES};
use crate::shape::Shape;
use crate::traffic::Traffic;
use crate::workload::{MISSION, WALK, Workload};
use crate::{Result, report, run};

/// What grows, its lesser size, and the run of a size in so many usual records.
type Dimension = (&'static str, usize, fn(size: usize, records: u64) -> (Workload, Shape, u64));

pub fn run(logweir: &Subject, sizes: &Sizes) -> Result<()> {
    let records = sizes.growth_records;
    let dimensions: [Dimension; 5] = [
        ("records in `mission`", records as usize, |size, _| (MISSION, Shape::Usual, size as u64)),
        ("keys in `walk`", 200, |size, records| {
            // As many records at either size, so that the work grows with the keys alone.
            (WALK, Shape::Wide(size as u64), Shape::Wide(2000).scaled(4 * records))
        }),
        ("tags in `mission`", 10_000, |size, _| {
            let shape = Shape::ManyTags(size);
            (MISSION, shape, size as u64 * shape.records_per_frame())
        }),
        ("`rules`", USUAL_RULES, |size, records| (routing::rules(size), Shape::Usual, records)),
        ("`matches`", USUAL_RULES, |size, records| (routing::matches(size), Shape::Usual, records)),
    ];
    for (name, size, plan) in dimensions {
        let sizes = [size, 10 * size];
        let runs = sizes.map(|size| {
            let (workload, shape, records) = plan(size, records);
            (Traffic::generate(workload.input, shape, records), workload)
        });
        let [(lesser, ()), (greater, ())] =
            super::medians_in_turns(runs, |(traffic, workload)| {
                Ok((run::measure(logweir, workload, traffic)?, ()))
            })?;
        report::figure(&format!("{} {name}", sizes[0]), &lesser);
        report::figure(&format!("{} {name}", sizes[1]), &greater);
        let cpu = greater.cpu.div_duration_f64(lesser.cpu) / 10.0;
        report::figure("  CPU time for each of them", format!("{cpu:.2} times"));
        let memory = greater.peak_memory as f64 / lesser.peak_memory as f64;
        report::figure("  peak memory", format!("{memory:.2} times"));
    }
    Ok(())
}
