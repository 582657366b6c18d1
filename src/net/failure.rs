//! Says in words why a client has not reached its server.

use std::error::Error;
use std::io;

use rustls::{AlertDescription as Alert, CertificateError};

/// The outer errors repeat the URL; the innermost says what happened.
pub fn root_cause(mut error: &dyn Error) -> String {
    #[expect(deprecated, reason = "the OpenSearch client's BuildError implements only `cause`")]
    while let Some(cause) = error.cause() {
        error = cause;
    }
    error.to_string()
}

/// The same, and what it means if TLS has failed.
pub fn failure_in_words(error: &(dyn Error + 'static)) -> String {
    let mut causes = std::iter::successors(Some(error), |&error| error.source());
    match causes.find_map(meaning) {
        Some(meaning) => format!("{meaning} ({})", root_cause(error)),
        None => root_cause(error),
    }
}

/// `rustls` gives only the name of a code.
fn meaning(error: &(dyn Error + 'static)) -> Option<&'static str> {
    if let Some(wrapper) = error.downcast_ref::<io::Error>() {
        return meaning(wrapper.get_ref()?);
    }
    Some(match error.downcast_ref()? {
        // The second is an authority of the same name, with another key.
        rustls::Error::InvalidCertificate(
            CertificateError::UnknownIssuer | CertificateError::BadSignature,
        ) => "no trusted authority has signed the server's certificate",
        rustls::Error::AlertReceived(alert) => match alert {
            Alert::CertificateRequired => "the server demands a client certificate",
            // TLS 1.2 has no alert of its own for the first.
            Alert::HandshakeFailure => "the server demands a client certificate, or other ciphers",
            Alert::UnknownCA
            | Alert::BadCertificate
            | Alert::CertificateUnknown
            | Alert::UnsupportedCertificate
            | Alert::DecryptError => "the server does not accept the client certificate",
            Alert::CertificateExpired | Alert::CertificateRevoked => {
                "the client certificate is no longer valid"
            }
            _ => return None,
        },
        _ => return None,
    })
}
