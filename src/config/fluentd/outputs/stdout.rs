use super::{Buffering, Lowered};
use crate::config::fluentd::context::Context;
use crate::config::fluentd::section::Section;

pub fn lower(section: &mut Section<'_>, _: &mut Buffering, _: &mut Context) -> Option<Lowered> {
    Some(Lowered {
        component: section.map().under("stdout"),
        destination: String::new(),
        steps: Vec::new(),
    })
}
