use crate::config::build::Map;
use crate::config::fluent_bit::Context;
use crate::config::fluent_bit::section::{Section, Text};
use crate::settings::{Role, files};

pub fn lower(section: &mut Section<'_>, context: &mut Context<'_>) -> Vec<Map> {
    let (code, script) = (section.text("code"), section.text("script"));
    let script = script.filter(|_| code.is_none()).map(|path| context.file(path));
    let env = may_read_variables(code.as_ref(), script.as_ref()).then(|| env(section, context));
    let call_group = section.text("call_group");
    let call = if call_group.is_some() { section.text("call") } else { section.required("call") };
    let mut settings = section
        .map()
        .maybe("script", script)
        .maybe("code", code)
        .maybe("call", call)
        .maybe("call_group", call_group)
        .maybe("env", env.filter(|env| !env.is_empty()));
    for key in ["time_as_table", "enable_flb_null", "parallel"] {
        settings = settings.maybe(key, section.flag(key));
    }
    for key in ["type_int_key", "type_array_key"] {
        settings = settings.maybe(key, section.text(key));
    }
    section.ignore(&["protected_mode"]);
    vec![settings.with("sandbox", false).under("lua")]
}

/// Variables may be secrets, so a converted file asks for each one that a script gets.
fn may_read_variables(code: Option<&Text>, script: Option<&Text>) -> bool {
    let read = |path: &Text| files::read(path.value.as_ref(), Role::Configuration).ok();
    let file = script.and_then(read).unwrap_or_default();
    let source = code.map_or_else(|| String::from_utf8_lossy(&file), |code| (&code.value).into());
    ["FLB_ENV", "require", "dofile", "loadfile"].iter().any(|word| source.contains(word))
}

/// The file's own variables, and the host's name unless the process has that variable.
fn env(section: &Section<'_>, context: &Context<'_>) -> Map {
    const HOST: &str = "HOSTNAME";
    let mut env = section.map();
    for (name, value) in &context.document.variables {
        if !value.value.is_empty() {
            env.add(name, section.secret_from(name, value.clone()));
        }
    }
    if !env.has(HOST) && std::env::var_os(HOST).is_none() {
        env.add(HOST, section.map().with("env", HOST).with("default", crate::net::host_name()));
    }
    env
}
