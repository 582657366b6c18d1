//! The sources `forward` and `unix`, which speak the same protocol.

use super::{Lowered, transport};
use crate::config::build::{self, Map};
use crate::config::fluentd::context::Context;
use crate::config::fluentd::section::{Child, Section};

pub fn lower(section: &mut Section<'_>, context: &mut Context) -> Option<Lowered> {
    let [dropped, unusual] = ["chunk_size_limit", "chunk_size_warn_limit"]
        .map(|key| section.size(key).map(|bytes| bytes.map(build::size)));
    // What is not an event becomes a dead letter either way.
    section.ignore(&["skip_invalid_event"]);
    let security = section.child("security").map(|child| security(child.section));
    let settings = transport::lower(section, "24224", &["tcp", "tls"], context)
        .settings
        .and(security.unwrap_or_else(|| section.map()))
        .maybe("tag", section.text("tag"))
        .maybe("tag_prefix", section.text("add_tag_prefix").map(|it| it.map(|prefix| prefix + ".")))
        .and(transport::sender_keys(section))
        .maybe("keepalive", section.is_on("deny_keepalive").then_some(false))
        .maybe("drop_frames_over", dropped)
        .maybe("warn_of_frames_over", unusual);
    Some(finish(settings))
}

pub fn lower_unix(section: &mut Section<'_>, _: &mut Context) -> Option<Lowered> {
    let usual = std::env::var("FLUENT_SOCKET");
    let path = section.text_or("path", usual.as_deref().unwrap_or("/var/run/fluent/fluent.sock"));
    section.ignore(&["backlog", "blocking_timeout"]);
    let listen = path.map(|path| format!("unix:{path}"));
    Some(finish(section.map().with("listen", listen).maybe("tag", section.text("tag"))))
}

fn finish(settings: Map) -> Lowered {
    Lowered {
        component: settings.with("zero_time_is_now", true).under("forward"),
        steps: Vec::new(),
    }
}

fn security(mut section: Section<'_>) -> Map {
    let keys = section.keys();
    if keys.iter().any(|key| key == "<user>") && keys.iter().all(|key| key != "user_auth") {
        let cause = "no <user> is checked without `user_auth true`; if that is meant, write `user_auth false`";
        section.report.error(&section.span, cause);
    }
    let (checks_users, anonymous) =
        (section.is_on("user_auth"), section.flag("allow_anonymous_source"));
    let users = section.children("user").into_iter().filter(|_| checks_users).map(user);
    let users: Vec<_> = users.collect();
    let clients = section.children("client").into_iter().map(|child| client(child, checks_users));
    let clients: Vec<_> = clients.collect();
    if checks_users && users.is_empty() {
        section.report.error(&section.span, "`user_auth` needs a <user>");
    }
    if anonymous == Some(false) && clients.is_empty() {
        section.report.error(&section.span, "`allow_anonymous_source false` needs a <client>");
    }
    let key = section.secret("shared_key");
    if key.is_none() {
        section.required("shared_key");
    }
    // It is often a variable that only the container sets, and senders take any name.
    let settings = section
        .map()
        .maybe("shared_key", key)
        .maybe("self_hostname", section.text("self_hostname"))
        .unless_empty("users", users)
        .unless_empty("clients", clients)
        .maybe("allow_anonymous", anonymous.filter(|allowed| !allowed));
    section.finish_with_warnings();
    settings
}

fn user(Child { mut section, .. }: Child<'_>) -> Map {
    let (name, password) = (section.required("username"), section.secret("password"));
    let settings = section.map().maybe("username", name).maybe("password", password);
    section.finish_with_warnings();
    settings
}

fn client(Child { mut section, .. }: Child<'_>, checks_users: bool) -> Map {
    let settings = section
        .map()
        .maybe("network", transport::client_network(&mut section))
        .maybe("shared_key", section.secret("shared_key"))
        .maybe("users", section.list("users").filter(|users| checks_users && !users.is_empty()));
    section.finish_with_warnings();
    settings
}
