//! Reads the certificates and keys that settings name.

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::encrypted_key;
use crate::settings::{Error, FilePath, Result, Role, Secret, files, read_text_as};

/// The settings `cert` and `key`, if both are given.
pub fn pair<'f>(
    cert: &'f Option<FilePath>,
    key: &'f Option<FilePath>,
) -> Result<Option<(&'f FilePath, &'f FilePath)>> {
    match (cert, key) {
        (Some(file), None) | (None, Some(file)) => {
            Err(file.span.error("`cert` and `key` go together"))
        }
        _ => Ok(cert.as_ref().zip(key.as_ref())),
    }
}

pub fn read(file: &FilePath) -> Result<Vec<u8>> {
    read_text_as(Role::Tls, &file.path)
        .map(String::into_bytes)
        .map_err(|error| error.at(&file.span))
}

/// Certificates that are shown to peers, and whose expiry is therefore reported.
pub fn own_chain(file: &FilePath) -> Result<Vec<CertificateDer<'static>>> {
    let chain = certificates(file)?;
    files::read(&file.path, Role::Certificate).map_err(Error::new)?;
    Ok(chain)
}

pub fn certificates(file: &FilePath) -> Result<Vec<CertificateDer<'static>>> {
    let found: std::result::Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(&read(file)?).collect();
    found
        .ok()
        .filter(|found| !found.is_empty())
        .ok_or_else(|| unusable(file, "it holds no PEM certificate"))
}

/// The parser's error is left out, because it can quote the key.
pub fn private_key(file: &FilePath) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(&read(file)?)
        .map_err(|_| unusable(file, "it holds no unencrypted PEM private key"))
}

/// A key that is not encrypted needs no passphrase, and is not spoilt by one.
pub fn unlocked_key(
    file: &FilePath,
    passphrase: Option<&Secret>,
) -> Result<PrivateKeyDer<'static>> {
    encrypted_key::decrypt(&crate::event::lossy(&read(file)?), passphrase.map(Secret::expose))
        .map_or_else(|| private_key(file), |key| key.map_err(|cause| unusable(file, cause)))
}

pub fn unusable(file: &FilePath, cause: impl std::fmt::Display) -> Error {
    file.span.error(format!("cannot use {}: {cause}", file.path.display()))
}
