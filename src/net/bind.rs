//! Makes sockets for an address.

use std::io;
use std::net::ToSocketAddrs;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use socket2::{Domain, SockAddr, Socket, Type};

use super::Address;

pub const ACCEPT_QUEUE: i32 = 4096;

/// Which other sockets of our own may have the same port.
#[derive(Clone, Copy, Default)]
pub struct Company {
    /// One that allows it.
    pub predecessor: bool,
    /// One for IPv4, which `[::]` would otherwise take too.
    pub ipv4: bool,
}

/// Also gives the address with the port that the system chose.
pub fn bind(address: &Address, kind: Type, company: Company) -> io::Result<(Socket, Address)> {
    let bound = match address {
        Address::Tcp(address) => bind_ip(address, kind, company),
        Address::Unix(path) => listen_at(path, kind, None).map(|socket| (socket, address.clone())),
    };
    bound.map_err(|error| {
        io::Error::new(error.kind(), format!("cannot listen on {address}: {error}"))
    })
}

fn bind_ip(address: &str, kind: Type, company: Company) -> io::Result<(Socket, Address)> {
    let address = address.to_socket_addrs()?.min().ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = Socket::new(Domain::for_address(address), kind, None)?;
    socket.set_reuse_address(kind == Type::STREAM)?;
    socket.set_reuse_port(company.predecessor)?;
    if company.ipv4 && address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.bind(&address.into())?;
    if kind == Type::STREAM {
        socket.listen(ACCEPT_QUEUE)?;
    }
    socket.set_reuse_port(false)?;
    socket.set_nonblocking(true)?;
    let bound = socket.local_addr()?.as_socket().unwrap_or(address);
    Ok((socket, Address::Tcp(bound.to_string())))
}

pub fn listen_at(path: &Path, kind: Type, mode: Option<u32>) -> io::Result<Socket> {
    let is_socket = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
    if is_socket
        && connect_unix(path).is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    {
        std::fs::remove_file(path)?;
    }
    path.parent().map(std::fs::create_dir_all).transpose()?;
    let socket = Socket::new(Domain::UNIX, kind, None)?;
    with_unix_address(path, |address| socket.bind(address))?;
    Address::Unix(path.to_owned()).set_mode(mode)?;
    if kind == Type::STREAM {
        socket.listen(ACCEPT_QUEUE)?;
    }
    socket.set_nonblocking(true)?;
    Ok(socket)
}

pub fn connect_unix(path: &Path) -> io::Result<std::os::unix::net::UnixStream> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    with_unix_address(path, |address| socket.connect(address))?;
    Ok(socket.into())
}

/// A socket address holds about 100 bytes, so a deeper path is reached through its open folder.
fn with_unix_address(
    path: &Path,
    action: impl FnOnce(&SockAddr) -> io::Result<()>,
) -> io::Result<()> {
    match (SockAddr::unix(path), path.parent().zip(path.file_name())) {
        (Err(_), Some((folder, name))) => {
            let folder = std::fs::File::open(folder)?;
            action(&SockAddr::unix(
                Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name),
            )?)
        }
        (address, _) => action(&address?),
    }
}
