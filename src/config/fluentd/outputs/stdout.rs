use super::format::{self, Purpose};
use super::{Buffering, Lowered};
use crate::config::fluentd::context::Context;
use crate::config::fluentd::section::Section;

pub fn lower(section: &mut Section<'_>, _: &mut Buffering, _: &mut Context) -> Option<Lowered> {
    let format = format::lower(section, Purpose::Stdout);
    Some(Lowered {
        component: section.map().with("format", format).under("stdout"),
        destination: String::new(),
        steps: Vec::new(),
    })
}
