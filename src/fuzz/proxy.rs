//! Taking a PROXY header off a stream.

use futures_util::FutureExt;
use tokio::io::AsyncReadExt;

use super::Check;
use crate::net::read_proxy_header;

pub const HEADER: Check = Check {
    name: "proxy_header",
    run: |bytes| {
        let mut whole = bytes;
        let named = read_proxy_header(&mut whole).now_or_never().expect("nothing to wait for");
        let (start, end) = bytes.split_at(bytes.len() / 3);
        let in_parts = read_proxy_header(&mut start.chain(end)).now_or_never();
        assert_eq!(in_parts.as_ref(), Some(&named));
        if named.is_ok() {
            let (_, length) = proxy_header::ProxyHeader::parse(bytes, <_>::default()).unwrap();
            assert_eq!(whole, &bytes[length..], "what follows the header must stay");
        }
        named.is_ok()
    },
    seeds: || {
        vec![
            b"PROXY TCP4 192.0.2.1 192.0.2.2 7 8\r\nrest".into(),
            b"PROXY TCP6 2001:db8::1 ::1 7 8\r\nrest".into(),
            b"PROXY UNKNOWN\r\nrest".into(),
            b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x10\xc0\0\x02\x01\xc0\0\x02\x02\0\x07\0\x08\xea\0\x01xrest".into(),
        ]
    },
};
