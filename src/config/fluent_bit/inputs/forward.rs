//! The input `forward`.

use super::{listen, transport};
use crate::config::build::{self, IntoNode, Map};
use crate::config::fluent_bit::Context;
use crate::config::fluent_bit::section::{Section, words};

pub fn lower(section: &mut Section<'_>, context: &Context<'_>, _: usize) -> (Map, Vec<Map>) {
    let tcp = listen(section, "24224");
    let listen =
        section.text("unix_path").map_or(tcp, |path| path.map(|path| format!("unix:{path}")));
    section.refuse(&["unix_perm"], "set the socket's permissions by its folder or the umask");
    section.refuse_if_on("empty_shared_key", "give `shared_key`");
    let mut settings = section.map().with("listen", listen).and(transport(section, context));
    let (users, host) = (users(section), section.text("self_hostname"));
    match section.secret("shared_key") {
        Some(key) => {
            let host = host.map_or("localhost".to_owned(), |host| host.value);
            settings = settings.with("shared_key", key).with("self_hostname", host);
        }
        None if users.is_empty() => {}
        None => section.report.error(&section.span, "`security.users` needs `shared_key`"),
    }
    let settings = settings.unless_empty("users", users);

    let (prefix, tag) = (section.text("tag_prefix"), section.text("tag"));
    let tag = prefix
        .map(|prefix| build::literal(&prefix).map(|prefix| prefix + "${tag}"))
        .or(tag.as_ref().map(build::literal));
    let retag = |tag| {
        section
            .map()
            .with("rules", vec![section.map().with("tag", tag)])
            .with("once", true)
            .under("rewrite_tag")
    };
    (settings.under("forward"), tag.map(retag).into_iter().collect())
}

fn users(section: &mut Section<'_>) -> Vec<Map> {
    let mut users = Vec::new();
    for (_, node) in section.nodes(&["security.users"]) {
        let part = |value: &String| node.span.text(value.clone());
        let [name, password] = &words(node.text().unwrap_or_default(), 2)[..] else {
            section.report.error(&node.span, "expected a user's name, a space and a password");
            continue;
        };
        let name = section.expanded(&part(name).into_node(&node.span));
        let password = section.secret_from("password", part(password));
        users.push(Map::at(&node.span).maybe("username", name).with("password", password));
    }
    users
}
