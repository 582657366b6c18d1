//! The certificates that clients show.

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::UnixTime;

use super::Check;
use crate::net::tls::x509::Parts;

pub const PARTS: Check = Check {
    name: "certificate",
    run: parts,
    seeds: || vec![BASE64_STANDARD.decode(SEED).unwrap()],
};

/// Of version 1, and signed by itself.
const SEED: &str = "MIH/MIGmAgEBMAoGCCqGSM49BAMCMAwxCjAIBgNVBAMMAWEwHhcNMjcwMTA0MTczOTA0WhcNMjcw\
    MjAzMTczOTA0WjAMMQowCAYDVQQDDAFhMFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAE1i0sJ5Cy\
    SomEryUnGiMqxxQ1Jn51vcO7sFdMteNaFmrRyIhh7r7M4Ux75EfyOXkpdWSIsS9KTAum8Uh4BKSz\
    FjAKBggqhkjOPQQDAgNIADBFAiEAu5JgQlq1/PWjsXqfjl2qfHS7NjFNf+bRJOv+ek45iZ4CIB0C\
    FzUkeBWkK+2hAPweaLxAlCPJ06JozPb/Lg9bimQ5";

/// All that is trusted lies within what is signed.
fn parts(input: &[u8]) -> bool {
    let Some(parts) = Parts::read(input) else { return false };
    let is_signed = |part: &&Vec<u8>| memchr::memmem::find(&parts.signed, part).is_some();
    assert!([&parts.issuer, &parts.subject, &parts.key_info].iter().all(is_signed));
    parts.is_valid_at(UnixTime::since_unix_epoch(std::time::Duration::ZERO));
    true
}
