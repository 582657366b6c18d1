//! An output that another binary has added.

use super::{Buffering, Lowered};
use crate::config::added_outputs::{self, Form};
use crate::config::build::IntoNode;
use crate::config::fluentd::context::Context;
use crate::config::fluentd::section::Section;

pub fn lower(
    section: &mut Section<'_>,
    _: &mut Buffering,
    context: &mut Context,
) -> Option<Lowered> {
    let (component, destination) =
        added_outputs::lower(context.output_kind, section, |section, key, form| match form {
            Form::Size => Some(section.size(key)?.into_node(&section.span)),
            Form::Duration => Some(section.period(key)?.into_node(&section.span)),
            _ => None,
        });
    Some(Lowered { component, destination, steps: Vec::new() })
}
