//! Private keys under a passphrase, in the two forms that OpenSSL writes: PKCS #8 with PBKDF2, and
//! the older PEM with a `DEK-Info` line. No error quotes the key.

use std::num::NonZeroU32;

use aws_lc_rs::cipher::{self, DecryptingKey, DecryptionContext, UnboundCipherKey};
use aws_lc_rs::pbkdf2;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use cbc::cipher::{BlockModeDecrypt, KeyIvInit};
use rustls::pki_types::PrivateKeyDer;
use yasna::{ASN1ErrorKind, ASN1Result, BERReader};

const PBES2: &[u64] = &[1, 2, 840, 113_549, 1, 5, 13];
const PBKDF2: &[u64] = &[1, 2, 840, 113_549, 1, 5, 12];
/// A hundred times what any tool asks for, and a few seconds of work.
const MAX_ROUNDS: u32 = 60_000_000;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    #[error("the key is encrypted, and no passphrase is given")]
    NoPassphrase,
    #[error("the passphrase is wrong")]
    WrongPassphrase,
    #[error(
        "the key is damaged, or its cipher is neither AES-CBC nor 3DES; `openssl pkey -aes256` rewrites it"
    )]
    Unsupported,
}

#[derive(Clone, Copy)]
enum Cipher {
    Aes(&'static cipher::Algorithm, usize),
    TripleDes,
}

const CIPHERS: [(&str, &[u64], Cipher); 4] = [
    ("AES-128-CBC", &[2, 16, 840, 1, 101, 3, 4, 1, 2], Cipher::Aes(&cipher::AES_128, 16)),
    ("AES-192-CBC", &[2, 16, 840, 1, 101, 3, 4, 1, 22], Cipher::Aes(&cipher::AES_192, 24)),
    ("AES-256-CBC", &[2, 16, 840, 1, 101, 3, 4, 1, 42], Cipher::Aes(&cipher::AES_256, 32)),
    ("DES-EDE3-CBC", &[1, 2, 840, 113_549, 3, 7], Cipher::TripleDes),
];

struct Sealed {
    cipher: Cipher,
    key: Vec<u8>,
    iv: Vec<u8>,
    data: Vec<u8>,
}

/// `None` if `pem` holds no encrypted key.
pub fn decrypt(
    pem: &str,
    passphrase: Option<&str>,
) -> Option<Result<PrivateKeyDer<'static>, KeyError>> {
    let mut lines = pem.lines().map(str::trim);
    let label =
        lines.find(|line| line.starts_with("-----BEGIN") && line.contains("PRIVATE KEY"))?;
    let (headers, body): (Vec<_>, Vec<_>) =
        lines.take_while(|line| !line.starts_with("-----")).partition(|line| line.contains(':'));
    let dek_info = headers.iter().find_map(|line| line.strip_prefix("DEK-Info:"));
    if dek_info.is_none() && !label.contains("ENCRYPTED") {
        return None;
    }
    let open = || {
        let passphrase = passphrase.ok_or(KeyError::NoPassphrase)?.as_bytes();
        let der = STANDARD.decode(body.concat()).map_err(|_| KeyError::Unsupported)?;
        let sealed = match dek_info {
            Some(info) => traditional(info.trim(), der, passphrase),
            None => yasna::parse_der(&der, |reader| pkcs8(reader, passphrase)).ok(),
        };
        let plain = sealed.and_then(Sealed::open).ok_or(KeyError::Unsupported)?;
        unpadded(plain).and_then(|key| key.try_into().ok()).ok_or(KeyError::WrongPassphrase)
    };
    Some(open())
}

/// The key is a chain of MD5 digests of the passphrase and the start of the IV.
fn traditional(dek_info: &str, data: Vec<u8>, passphrase: &[u8]) -> Option<Sealed> {
    let (name, iv) = dek_info.split_once(',')?;
    let (cipher, iv) =
        (CIPHERS.iter().find(|(known, ..)| *known == name)?.2, hex::decode(iv).ok()?);
    let first = md5::compute([passphrase, iv.get(..8)?].concat());
    let second = md5::compute([&first[..], passphrase, &iv[..8]].concat());
    let key = [&first[..], &second[..]].concat()[..cipher.key_bytes()].to_vec();
    Some(Sealed { cipher, key, iv, data })
}

fn pkcs8(reader: BERReader<'_, '_>, passphrase: &[u8]) -> ASN1Result<Sealed> {
    reader.read_sequence(|info| {
        let (cipher, key, iv) = parameters_of(PBES2, info.next(), |scheme| {
            let (salt, rounds, function) = parameters_of(PBKDF2, scheme.next(), |derivation| {
                let (salt, rounds) =
                    (derivation.next().read_bytes()?, derivation.next().read_u32()?);
                derivation.read_optional(|key_length| key_length.read_u32())?;
                Ok((salt, rounds, derivation.read_optional(hash_function)?))
            })?;
            let (name, iv) = scheme.next().read_sequence(|encryption| {
                Ok((encryption.next().read_oid()?, encryption.next().read_bytes()?))
            })?;
            let cipher = known(CIPHERS.iter().find(|(_, oid, _)| *oid == name.components()))?.2;
            let rounds = known(NonZeroU32::new(rounds).filter(|_| rounds <= MAX_ROUNDS))?;
            let (function, mut key) =
                (function.unwrap_or(pbkdf2::PBKDF2_HMAC_SHA1), vec![0; cipher.key_bytes()]);
            pbkdf2::derive(function, rounds, &salt, passphrase, &mut key);
            Ok((cipher, key, iv))
        })?;
        Ok(Sealed { cipher, key, iv, data: info.next().read_bytes()? })
    })
}

fn parameters_of<'a, T>(
    algorithm: &[u64],
    reader: BERReader<'a, '_>,
    read: impl for<'r> FnOnce(&mut yasna::BERReaderSeq<'a, 'r>) -> ASN1Result<T>,
) -> ASN1Result<T> {
    reader.read_sequence(|identifier| {
        known((identifier.next().read_oid()?.components() == algorithm).then_some(()))?;
        identifier.next().read_sequence(read)
    })
}

fn hash_function(reader: BERReader<'_, '_>) -> ASN1Result<pbkdf2::Algorithm> {
    reader.read_sequence(|identifier| {
        let name = identifier.next().read_oid()?;
        identifier.read_optional(|parameters| parameters.read_null())?;
        known(match name.components().strip_prefix(&[1, 2, 840, 113_549, 2]) {
            Some([7]) => Some(pbkdf2::PBKDF2_HMAC_SHA1),
            Some([9]) => Some(pbkdf2::PBKDF2_HMAC_SHA256),
            Some([10]) => Some(pbkdf2::PBKDF2_HMAC_SHA384),
            Some([11]) => Some(pbkdf2::PBKDF2_HMAC_SHA512),
            _ => None,
        })
    })
}

fn known<T>(found: Option<T>) -> ASN1Result<T> {
    found.ok_or_else(|| yasna::ASN1Error::new(ASN1ErrorKind::Invalid))
}

/// A wrong passphrase gives noise, which shows in the padding or else in the structure.
fn unpadded(mut plain: Vec<u8>) -> Option<Vec<u8>> {
    plain.truncate(plain.len().checked_sub((*plain.last()?).into())?);
    yasna::parse_der(&plain, |reader| reader.read_der()).ok().map(|_| plain)
}

impl Cipher {
    fn key_bytes(self) -> usize {
        match self {
            Self::Aes(_, bytes) => bytes,
            Self::TripleDes => 24,
        }
    }
}

impl Sealed {
    fn open(self) -> Option<Vec<u8>> {
        let Self { cipher, key, iv, mut data } = self;
        match cipher {
            Cipher::Aes(algorithm, _) => {
                let key = DecryptingKey::cbc(UnboundCipherKey::new(algorithm, &key).ok()?).ok()?;
                key.decrypt(&mut data, DecryptionContext::Iv128(iv[..].try_into().ok()?)).ok()?;
            }
            Cipher::TripleDes => {
                let mut chain = cbc::Decryptor::<des::TdesEde3>::new_from_slices(&key, &iv).ok()?;
                for block in data.chunks_mut(8) {
                    chain.decrypt_block(block.try_into().ok()?);
                }
            }
        }
        Some(data)
    }
}
