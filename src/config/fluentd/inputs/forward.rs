use super::Lowered;
use crate::config::fluentd::context::Context;
use crate::config::fluentd::section::Section;
use crate::config::section::address;

pub fn lower(section: &mut Section<'_>, _: &mut Context) -> Option<Lowered> {
    let listen = address(section, ["bind", "port"], "0.0.0.0", "24224");
    Some(Lowered {
        component: section.map().with("listen", listen).under("forward"),
        steps: Vec::new(),
    })
}
