use crate::config::build::Map;
use crate::config::fluent_bit::Context;
use crate::config::fluent_bit::section::Section;

pub fn lower(section: &mut Section<'_>, _: &mut Context<'_>) -> Vec<Map> {
    // Fluent Bit puts its default in the place of a rate or a window of 1 or less.
    let rate = number(section, "rate").filter(|rate| *rate > 1.0).unwrap_or(1.0);
    let window = number(section, "window").map(f64::trunc).filter(|w| *w > 1.0).unwrap_or(5.0);
    let seconds = interval(section).trunc().max(1.0);
    section.ignore(&["print_status"]);
    let rate = format!("{}/{}s", (rate * window).ceil(), seconds * window);
    vec![section.map().with("rate", rate).with("summary", false).under("quota")]
}

fn number(section: &mut Section<'_>, key: &str) -> Option<f64> {
    let text = section.text(key)?;
    let number = text.value.parse().ok().filter(|number: &f64| number.is_finite());
    section.checked(number.ok_or_else(|| text.span.error("expected a number")))
}

fn interval(section: &mut Section<'_>) -> f64 {
    let text = section.text_or("interval", "1");
    let unit = text.value.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let count = text.value[..text.value.len() - unit.len()].parse().unwrap_or(1.0);
    let seconds = match unit {
        "" | "s" => 1.0,
        "m" => 60.0,
        "h" => 3600.0,
        "d" => 86_400.0,
        _ => {
            let warning = "as in Fluent Bit, a unit other than s, m, h or d means seconds";
            section.report.warning(&text.span, warning);
            1.0
        }
    };
    count * seconds
}
