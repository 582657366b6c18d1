//! The two ends of a connection.

use std::fmt::{self, Display};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

/// `HOST:PORT`, `"[::]:PORT"` or `unix:PATH`. With port 0 the system chooses, and `logweir status`
/// shows which. A listener makes a missing folder, and `[::]` takes IPv4 too, unless another input
/// has the port for that.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", title = "address", extend("pattern" = ":"))]
#[schemars(extend("patternErrorMessage" = "Expected HOST:PORT or unix:PATH."))]
pub enum Address {
    Tcp(String),
    Unix(PathBuf),
}

impl Address {
    pub fn loopback(port: u16) -> Self {
        Self::Tcp(format!("127.0.0.1:{port}"))
    }

    /// Whether only this host can reach it.
    pub fn is_local(&self) -> bool {
        let Self::Tcp(address) = self else { return true };
        address.starts_with("localhost:")
            || address.parse().is_ok_and(|address: SocketAddr| address.ip().is_loopback())
    }

    pub(super) fn unlink(&self) {
        if let Self::Unix(path) = self {
            let _ = std::fs::remove_file(path);
        }
    }

    /// Sets the permissions of a Unix socket's file.
    pub fn set_mode(&self, mode: Option<u32>) -> io::Result<()> {
        let (Self::Unix(path), Some(mode)) = (self, mode) else { return Ok(()) };
        std::fs::set_permissions(path, std::fs::Permissions::from_mode(mode))
    }

    /// Whether this is of IPv6, and `other` is of IPv4 with the same port.
    pub fn is_ipv6_twin_of(&self, other: &Self) -> bool {
        let [own, other] = [self, other].map(|address| address.to_string().parse().ok());
        matches!((own, other), (Some(SocketAddr::V6(own)), Some(SocketAddr::V4(other))) if own.port() == other.port() && own.port() != 0)
    }

    /// Whether the system chooses the port.
    pub fn is_any_port(&self) -> bool {
        matches!(self, Self::Tcp(address) if address.ends_with(":0"))
    }
}

impl std::str::FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text.strip_prefix("unix:"), text.rsplit_once(':')) {
            (Some(path), _) if !path.is_empty() => Ok(Self::Unix(path.into())),
            (None, Some((host, port)))
                if !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok() =>
            {
                Ok(Self::Tcp(text.to_owned()))
            }
            _ => Err(format!(
                "{text:?} is not an address; write HOST:PORT, such as 0.0.0.0:24224, or unix:/PATH"
            )),
        }
    }
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => f.write_str(address),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

/// The other end of a connection. On a Unix socket it has no address, nor has a mix of senders.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Peer(pub(super) Option<SocketAddr>);

impl Peer {
    /// For what has come through no network.
    pub const LOCAL: Self = Self(None);

    pub fn ip(self) -> Option<IpAddr> {
        self.0.map(|address| address.ip().to_canonical())
    }

    #[must_use]
    pub fn without_port(self) -> Self {
        Self(self.ip().map(|ip| (ip, 0).into()))
    }
}

impl Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(address) => address.fmt(f),
            None => f.write_str("-"),
        }
    }
}
