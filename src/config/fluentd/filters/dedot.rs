use crate::config::build::Map;
use crate::config::fluentd::context::Context;
use crate::config::fluentd::section::Section;

pub fn lower(section: &mut Section<'_>, _: &mut Context) -> Vec<Map> {
    let settings = section
        .map()
        .maybe("separator", section.verbatim("de_dot_separator"))
        .with("reach", if section.is_on("de_dot_nested") { "flat_lists" } else { "top" })
        .with("overwrite", true);
    if section.flag("de_dot") == Some(false) {
        let warning = "with `de_dot false` Fluentd drops every record; here they pass unchanged";
        section.report.warning(&section.span, warning);
        return Vec::new();
    }
    vec![settings.under("dedot")]
}
