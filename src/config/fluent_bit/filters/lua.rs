use crate::config::build::Map;
use crate::config::fluent_bit::Context;
use crate::config::fluent_bit::section::Section;

pub fn lower(section: &mut Section<'_>, context: &mut Context<'_>) -> Vec<Map> {
    let (code, script) = (section.text("code"), section.text("script"));
    let script = script.filter(|_| code.is_none()).map(|path| context.file(path));
    let mut settings = section
        .map()
        .maybe("script", script)
        .maybe("code", code)
        .maybe("call", section.required("call"));
    for key in ["time_as_table", "enable_flb_null"] {
        settings = settings.maybe(key, section.flag(key));
    }
    for key in ["type_int_key", "type_array_key"] {
        settings = settings.maybe(key, section.text(key));
    }
    section.ignore(&["protected_mode"]);
    vec![settings.with("sandbox", false).under("lua")]
}
