//! Who may connect: the shared key, users, and rules by network.

use std::io;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Settings;
use crate::codec::forward::handshake::{Helo, Ping};
use crate::input::networks::Network;
use crate::settings::{Error, Result, Secret, Spanned, suggestion};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct User {
    /// The name that the sender gives.
    username: String,
    /// The user's password.
    password: Secret,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Client {
    /// Where the sender is. A host name is looked up at the start.
    network: Network,
    /// In place of the input's.
    shared_key: Option<Secret>,
    /// The users allowed from there. Default: all.
    #[serde(default)]
    users: Vec<Spanned<String>>,
}

pub struct Security {
    shared_key: Secret,
    host: String,
    users: Vec<User>,
    clients: Vec<Client>,
    allow_anonymous: bool,
}

impl Security {
    pub fn new(settings: Settings) -> Result<Option<Self>> {
        let Settings { shared_key, self_hostname, users, clients, allow_anonymous, .. } = settings;
        let Some(shared_key) = shared_key else {
            let needs_key = !users.is_empty()
                || !clients.is_empty()
                || allow_anonymous.is_some()
                || self_hostname.is_some();
            let message = "`users`, `clients`, `allow_anonymous` and `self_hostname` belong to the handshake, which needs `shared_key`";
            return if needs_key { Err(Error::new(message)) } else { Ok(None) };
        };
        let names: Vec<_> = users.iter().map(|user| user.username.as_str()).collect();
        if let Some(user) = clients
            .iter()
            .flat_map(|client| &client.users)
            .find(|user| !names.contains(&user.value.as_str()))
        {
            return Err(user.span.error(format!(
                "{:?} is not in `users`; {}",
                user.value,
                suggestion(&user.value, &names)
            )));
        }
        if allow_anonymous == Some(false) && clients.is_empty() {
            return Err(Error::new(
                "with `allow_anonymous: false` and no `clients`, nobody can connect",
            ));
        }
        // Fluentd refuses a server that has its own host name, as one on the same machine would.
        let host = self_hostname.unwrap_or_else(|| format!("logweir.{}", crate::net::host_name()));
        Ok(Some(Self {
            shared_key,
            host,
            users,
            clients,
            allow_anonymous: allow_anonymous.unwrap_or(true),
        }))
    }

    pub fn resolve_hosts(&self) -> io::Result<()> {
        self.clients.iter().try_for_each(|client| client.network.resolve())
    }

    /// Gives the PONG that accepts the sender, or the reason to refuse it.
    pub fn judge(
        &self,
        peer: Option<IpAddr>,
        helo: &Helo,
        ping: &Ping<'_>,
    ) -> std::result::Result<Vec<u8>, &'static str> {
        let client = self.clients.iter().find(|client| client.network.contains(peer));
        if client.is_none() && !self.allow_anonymous {
            return Err("the address is not allowed");
        }
        let key = client
            .and_then(|client| client.shared_key.as_ref())
            .unwrap_or(&self.shared_key)
            .expose();
        if !ping.knows_key(helo, key) {
            return Err("shared_key mismatch");
        }
        let allowed = client.map_or(&[][..], |client| &client.users);
        let is_sender = |user: &User| {
            user.username.as_bytes() == ping.user
                && (allowed.is_empty() || allowed.iter().any(|name| name.value == user.username))
                && ping.knows_password(helo, user.password.expose())
        };
        if !self.users.is_empty() && !self.users.iter().any(is_sender) {
            return Err("username/password mismatch");
        }
        Ok(ping.accept(helo, &self.host, key))
    }
}
