//! Says in words why a client's TLS handshake has failed. rustls gives only the name of a code.

use std::error::Error;
use std::io;

use rustls::{AlertDescription as Alert, CertificateError};

pub fn meaning(error: &(dyn Error + 'static)) -> Option<&'static str> {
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
