//! When the certificates in use expire.

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::metrics::Metrics;
use crate::net::tls::x509::Parts;
use crate::settings::{Files, Role};

const NAME: &str = "logweir_certificate_expiry_timestamp_seconds";
const HELP: &str = "When the first certificate of a chain that is in use expires.";

pub fn publish(earlier: &Files, files: &Files, metrics: &Metrics) {
    let current: Vec<_> = expiries(files).collect();
    for (file, expiry) in &current {
        let expiry = *expiry as f64;
        metrics.reading(NAME, HELP, &[("file", file)], move || expiry);
    }
    let gone = expiries(earlier).filter(|(file, _)| current.iter().all(|it| it.0 != *file));
    gone.for_each(|(file, _)| metrics.forget_reading(NAME, &[("file", &file)]));
}

fn expiries(files: &Files) -> impl Iterator<Item = (String, i64)> {
    files.iter().filter(|(_, it)| it.role == Role::Certificate).filter_map(|(source, answer)| {
        let chain = CertificateDer::pem_slice_iter(answer.bytes()?).map_while(Result::ok);
        let first = chain.filter_map(|it| Some(*Parts::read(&it)?.validity()?.end())).min()?;
        Some((source.path().display().to_string(), first))
    })
}
