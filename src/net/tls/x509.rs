//! The parts of a certificate that `rustls` does not show.

use rustls::pki_types::{CertificateDer, SignatureVerificationAlgorithm, UnixTime};
use yasna::Tag;
use yasna::tags::TAG_UTCTIME;

/// Each is DER, unless it says otherwise.
pub struct Parts {
    /// All that the issuer signed.
    pub signed: Vec<u8>,
    /// Without its tag and length.
    pub algorithm: Vec<u8>,
    /// Just the bits.
    pub signature: Vec<u8>,
    /// Version 1 has no extensions, and so says nothing of what the key is for.
    pub is_version_one: bool,
    pub issuer: Vec<u8>,
    pub subject: Vec<u8>,
    pub key_info: Vec<u8>,
    validity: Vec<u8>,
}

impl Parts {
    pub fn read(certificate: &[u8]) -> Option<Self> {
        let [signed, outer_algorithm, signature] = elements(certificate)?.try_into().ok()?;
        let mut fields = elements(&signed)?;
        let is_version_one = tagged(fields.first()?)?.0 != Tag::context(0);
        if !is_version_one {
            fields.remove(0);
            fields.truncate(6);
        }
        let [_serial, algorithm, issuer, validity, subject, key_info] = fields.try_into().ok()?;
        let (algorithm, signature) =
            (tagged(&algorithm).filter(|_| algorithm == outer_algorithm)?.1, bits(&signature)?);
        Some(Self {
            signed,
            algorithm,
            signature,
            is_version_one,
            issuer,
            subject,
            key_info,
            validity,
        })
    }

    /// In seconds since 1970.
    pub fn validity(&self) -> Option<std::ops::RangeInclusive<i64>> {
        let [first, last] = elements(&self.validity)?.try_into().ok()?;
        Some(seconds(&first)?..=seconds(&last)?)
    }

    pub fn is_valid_at(&self, now: UnixTime) -> bool {
        self.validity().is_some_and(|seconds| seconds.contains(&now.as_secs().cast_signed()))
    }

    /// Whether this certificate's key made `signature`.
    pub fn has_signed(
        &self,
        algorithm: &dyn SignatureVerificationAlgorithm,
        message: &[u8],
        signature: &[u8],
    ) -> bool {
        let key = || {
            let [kind, key] = elements(&self.key_info)?.try_into().ok()?;
            bits(&key).filter(|_| {
                tagged(&kind).is_some_and(|(_, kind)| kind == *algorithm.public_key_alg_id())
            })
        };
        key().is_some_and(|key| algorithm.verify_signature(&key, message, signature).is_ok())
    }
}

/// Appends those of `issuers` that lead from the end of `chain` toward a root, which clients have.
pub fn complete(chain: &mut Vec<CertificateDer<'static>>, issuers: Vec<CertificateDer<'static>>) {
    let mut issuers: Vec<_> = issuers
        .into_iter()
        .filter_map(|issuer| Some((Parts::read(&issuer)?, issuer)))
        .filter(|(parts, issuer)| parts.subject != parts.issuer && !chain.contains(issuer))
        .collect();
    while let Some(last) = chain.last().and_then(|last| Parts::read(last))
        && let Some(next) = issuers.iter().position(|(parts, _)| parts.subject == last.issuer)
    {
        chain.push(issuers.remove(next).1);
    }
}

fn elements(sequence: &[u8]) -> Option<Vec<Vec<u8>>> {
    yasna::parse_der(sequence, |reader| reader.collect_sequence_of(|item| item.read_der())).ok()
}

fn tagged(der: &[u8]) -> Option<(Tag, Vec<u8>)> {
    let value = yasna::parse_der(der, |reader| reader.read_tagged_der()).ok()?;
    Some((value.tag(), value.value().to_vec()))
}

/// Keys and signatures are whole bytes, which a first byte of zero says.
fn bits(der: &[u8]) -> Option<Vec<u8>> {
    Some(tagged(der)?.1.strip_prefix(&[0])?.to_vec())
}

fn seconds(time: &[u8]) -> Option<i64> {
    let (tag, text) = tagged(time)?;
    let century = match text.first()? {
        _ if tag != TAG_UTCTIME => "",
        b'0'..=b'4' => "20",
        _ => "19",
    };
    let time =
        jiff::civil::DateTime::strptime("%Y%m%d%H%M%SZ", [century.as_bytes(), &text].concat());
    Some(time.ok()?.duration_since(jiff::civil::date(1970, 1, 1).into()).as_secs())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_certificate_is_valid_between_its_dates_in_either_form() {
        let mut params = rcgen::CertificateParams::default();
        params.not_before = rcgen::date_time_ymd(1999, 1, 1);
        params.not_after = rcgen::date_time_ymd(2050, 1, 1);
        let certificate = params.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap();
        let parts = Parts::read(certificate.der()).unwrap();
        let is_valid = |at| parts.is_valid_at(UnixTime::since_unix_epoch(Duration::from_secs(at)));
        let times = [915_148_799, 915_148_800, 2_524_608_000, 2_524_608_001];
        assert_eq!(times.map(is_valid), [false, true, true, false]);
    }
}
