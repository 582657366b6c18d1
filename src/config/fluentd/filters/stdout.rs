use crate::config::build::Map;
use crate::config::fluentd::context::Context;
use crate::config::fluentd::outputs::format::{self, Purpose};
use crate::config::fluentd::section::Section;

pub fn lower(section: &mut Section<'_>, context: &mut Context) -> Vec<Map> {
    let format = format::lower(section, Purpose::StdoutFilter);
    let name = context.names.reserve("stdout.filter");
    context.outputs.add(&name, section.map().with("format", format).under("stdout"));
    vec![section.map().with("copy_to", name)]
}
