//! The output `forward`.

use super::Lowered;
use crate::config::addresses::address;
use crate::config::fluent_bit::section::Section;
use crate::config::fluent_bit::{Context, accessor, tls};

pub fn lower(section: &mut Section<'_>, context: &mut Context<'_>) -> Option<Lowered> {
    let tls_name = section.text("tls.vhost");
    let tls = tls::connector(section, context);
    let address = address(section, ["host", "port"], "127.0.0.1", "24224");
    let address =
        section.text("unix_path").map_or(address, |path| path.map(|it| format!("unix:{it}")));
    let server = section
        .map()
        .with("address", address.clone())
        .maybe("tls_name", tls_name.filter(|_| tls.is_some()));
    let [key, user, password] =
        ["shared_key", "username", "password"].map(|it| section.optional_secret(it));
    let user = user.filter(|_| key.is_some());
    let host_name = Some(section.text_or("self_hostname", "localhost")).filter(|_| key.is_some());
    let compression = section.choice("compress", &["text", "gzip", "zstd"]);
    let is_off = |flag: Option<bool>| flag.filter(|is_on| !is_on);
    let settings = section
        .map()
        .with("servers", vec![server])
        .with("ack", section.is_on("require_ack_response"))
        .maybe("self_hostname", host_name)
        .maybe("shared_key", key)
        .maybe("password", password.filter(|_| user.is_some()))
        .maybe("username", user)
        .maybe("tls", tls)
        .maybe("compression", compression.filter(|name| *name != "text"))
        .maybe("tag", section.text("tag").and_then(|tag| accessor::template(section, &tag, 0, "")))
        .maybe("whole_seconds", section.is_on("time_as_integer").then_some(true))
        .maybe("metadata", is_off(section.flag("retain_metadata_in_forward_mode")))
        .maybe("keepalive", is_off(section.flag("net.keepalive")));
    section
        .refuse(&["upstream"], "run `logweir convert` without it, and list the nodes in `servers`");
    section.refuse(&["add_option"], "put the value into the records");
    section.refuse_if_on("empty_shared_key", "give both ends a `shared_key`");
    section.ignore(&["send_options", "fluentd_compat"]);
    let component = Some(settings.under("forward"));
    Some(Lowered { component, destination: address.value, steps: Vec::new() })
}
