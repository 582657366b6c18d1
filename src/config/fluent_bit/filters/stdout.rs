use crate::config::build::Map;
use crate::config::fluent_bit::Context;
use crate::config::fluent_bit::section::Section;

/// All such filters share one output.
const OUTPUT: &str = "stdout.filter";

pub fn lower(section: &mut Section<'_>, context: &mut Context<'_>) -> Vec<Map> {
    if !context.outputs.has(OUTPUT) {
        context.outputs.add(OUTPUT, section.map().under("stdout"));
    }
    vec![section.map().with("copy_to", OUTPUT)]
}
