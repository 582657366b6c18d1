use crate::config::build::{self, Map};
use crate::config::fluentd::context::Context;
use crate::config::fluentd::section::Section;

pub fn lower(section: &mut Section<'_>, _: &mut Context) -> Vec<Map> {
    section.default_to("group_key", "kubernetes.container_name");
    let fields = section.list("group_key").unwrap_or_default();
    let fields = fields.iter().map(|dotted| format!("${{{}}}", build::nested_keys(dotted).value));
    let key = Some(fields.collect::<Vec<_>>().join("/")).filter(|key| !key.is_empty());
    let limit = above_zero(section, "group_bucket_limit").unwrap_or(6000);
    let period = above_zero(section, "group_bucket_period_s").unwrap_or(60);
    let report_every =
        above_zero(section, "group_warning_delay_s").map(|delay| format!("{delay}s"));
    if let Some(reset) = section.text("group_reset_rate_s").filter(|reset| reset.value != "-1") {
        let warning = "this has no effect: a group over its limit keeps its rate, and is not muted";
        section.report.warning(&reset.span, warning);
    }
    let settings = section
        .map()
        .maybe("key", key)
        .with("rate", format!("{limit}/{period}s"))
        .maybe("excess", (section.flag("group_drop_logs") == Some(false)).then_some("pass"))
        .maybe("report_every", report_every)
        .with("summary", false);
    vec![settings.under("quota")]
}

fn above_zero(section: &mut Section<'_>, key: &str) -> Option<u64> {
    let number = section.integer(key)?;
    let checked = Some(number.value).filter(|number| *number > 0);
    section.checked(checked.ok_or_else(|| number.span.error("expected a number above zero")))
}
