//! Makes a server's certificate when it starts, for those who have only an authority, or nothing.

use rcgen::{CertificateParams, DistinguishedName, DnType, DnValue, Issuer, KeyPair};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use yasna::models::TaggedDerValue;
use yasna::tags::{TAG_IA5STRING, TAG_PRINTABLESTRING, TAG_UTF8STRING};
use yasna::{ASN1Result, BERReader};

use super::x509::Parts;

pub type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

/// Signed by the first certificate of `authority`, or by itself.
pub fn generate(name: &str, authority: Option<&Identity>) -> Result<Identity, String> {
    let text = |error: rcgen::Error| error.to_string();
    let key = KeyPair::generate().map_err(text)?;
    let mut params = CertificateParams::new([name.to_owned()]).map_err(text)?;
    params.distinguished_name.push(DnType::CommonName, name);
    params.extended_key_usages = vec![rcgen::ExtendedKeyUsagePurpose::ServerAuth];
    let certificate = match authority {
        Some((chain, signing_key)) => {
            let mut issuer = CertificateParams::default();
            issuer.distinguished_name = subject(&chain[0]).ok_or(
                "the authority's name repeats a part, or is not plain text; issue a certificate with another tool",
            )?;
            params.signed_by(
                &key,
                &Issuer::new(issuer, KeyPair::try_from(signing_key).map_err(text)?),
            )
        }
        None => params.self_signed(&key),
    };
    Ok((vec![certificate.map_err(text)?.der().clone()], key.serialize_der().try_into()?))
}

/// A certificate whose key is thrown away, so that it vouches for nobody.
pub fn idle_authority() -> Result<CertificateDer<'static>, String> {
    generate("logweir.invalid", None).map(|(mut chain, _)| chain.remove(0))
}

/// Clients compare it byte for byte, so each part keeps its type of string.
fn subject(certificate: &[u8]) -> Option<DistinguishedName> {
    let mut name = DistinguishedName::new();
    for (kind, value) in yasna::parse_der(&Parts::read(certificate)?.subject, parts).ok()? {
        let text = String::from_utf8(value.value().to_vec()).ok()?;
        let value = match value.tag() {
            TAG_UTF8STRING => DnValue::Utf8String(text),
            TAG_PRINTABLESTRING => DnValue::PrintableString(text.try_into().ok()?),
            TAG_IA5STRING => DnValue::Ia5String(text.try_into().ok()?),
            _ => return None,
        };
        if name.get(&kind).is_some() {
            return None;
        }
        name.push(kind, value);
    }
    Some(name)
}

fn parts(name: BERReader<'_, '_>) -> ASN1Result<Vec<(DnType, TaggedDerValue)>> {
    let sets = name.collect_sequence_of(|set| {
        set.collect_set_of(|part| {
            part.read_sequence(|pair| {
                let kind = DnType::from_oid(pair.next().read_oid()?.components());
                Ok((kind, pair.next().read_tagged_der()?))
            })
        })
    });
    Ok(sets?.concat())
}
