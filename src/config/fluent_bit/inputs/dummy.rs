//! The input `dummy`.

use crate::config::build::Map;
use crate::config::fluent_bit::Context;
use crate::config::fluent_bit::section::Section;

pub fn lower(section: &mut Section<'_>, _: &Context<'_>, number: usize) -> (Map, Vec<Map>) {
    let unsupported = ["copies", "metadata", "interval_*", "start_time_*", "fixed_timestamp"];
    section.refuse(&unsupported, "`rate` records are made each second, with the present time");
    section.ignore(&["flush_on_startup"]);
    let settings = section
        .map()
        .with("tag", section.text_or("tag", &format!("dummy.{number}")))
        .with("records", vec![section.text_or("dummy", r#"{"message":"dummy"}"#)])
        .maybe("per_second", section.text("rate"))
        .maybe("total", section.text("samples").filter(|count| count.value != "0"));
    (settings.under("generate"), Vec::new())
}
