//! The three messages of the handshake, for both ends. Each is written in one piece, because
//! Fluent Bit and Fluentd fail on a partial read.

use aws_lc_rs::digest::{Context, SHA512};
use subtle::ConstantTimeEq;

use crate::event::msgpack::{Token, Value, write};

pub fn random_salt() -> [u8; 16] {
    let mut salt = [0; 16];
    aws_lc_rs::rand::fill(&mut salt).expect("the system has a random source");
    salt
}

fn digest(parts: &[&[u8]]) -> String {
    let mut context = Context::new(&SHA512);
    parts.iter().for_each(|part| context.update(part));
    hex::encode(context.finish())
}

fn matches(given: &[u8], parts: &[&[u8]]) -> bool {
    given.ct_eq(digest(parts).as_bytes()).into()
}

/// The elements after the name, if `message` has that name and `N` of them.
fn fields<'a, const N: usize>(message: Value<'a>, name: &str) -> Option<[Value<'a>; N]> {
    let mut items = message.items();
    items.next().filter(|first| first.token().bytes() == Some(name.as_bytes()))?;
    items.collect::<Vec<_>>().try_into().ok()
}

pub struct Helo {
    pub nonce: Vec<u8>,
    /// The salt for a password.
    pub auth: Vec<u8>,
}

impl Helo {
    pub fn random() -> Self {
        Self { nonce: random_salt().into(), auth: random_salt().into() }
    }

    pub fn read(message: Value<'_>) -> Option<Self> {
        let [options] = fields(message, "HELO")?;
        let bytes =
            |key: &[u8]| options.get(key).and_then(|value| value.token().bytes()).map(Vec::from);
        Some(Self { nonce: bytes(b"nonce")?, auth: bytes(b"auth").unwrap_or_default() })
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        write::array(&mut out, 2);
        write::str(&mut out, "HELO");
        write::map(&mut out, 3);
        for (key, salt) in [("nonce", &self.nonce), ("auth", &self.auth)] {
            write::str(&mut out, key);
            write::bin(&mut out, salt);
        }
        write::str(&mut out, "keepalive");
        write::bool(&mut out, true);
        out
    }

    /// The client's answer.
    pub fn ping(&self, host: &str, salt: &[u8], key: &str, user: Option<(&str, &str)>) -> Vec<u8> {
        let proof = digest(&[salt, host.as_bytes(), &self.nonce, key.as_bytes()]);
        let password = user
            .map(|(name, password)| digest(&[&self.auth, name.as_bytes(), password.as_bytes()]))
            .unwrap_or_default();
        let mut out = Vec::new();
        write::array(&mut out, 6);
        for field in [
            b"PING",
            host.as_bytes(),
            salt,
            proof.as_bytes(),
            user.unwrap_or_default().0.as_bytes(),
            password.as_bytes(),
        ] {
            write::str(&mut out, field);
        }
        out
    }

    /// The client's verdict on the server's answer.
    pub fn check_pong(&self, message: Value<'_>, salt: &[u8], key: &str) -> Result<(), String> {
        let [accepted, reason, host, proof] =
            fields(message, "PONG").ok_or("the answer is not a PONG")?;
        let [reason, host, proof] =
            [reason, host, proof].map(|field| field.token().bytes().unwrap_or_default());
        if accepted.token() != Token::Bool(true) {
            return Err(format!("the server refused: {:?}", String::from_utf8_lossy(reason)));
        }
        let genuine = matches(proof, &[salt, host, &self.nonce, key.as_bytes()]);
        if genuine { Ok(()) } else { Err("the server does not know the shared key".to_owned()) }
    }
}

pub struct Ping<'a> {
    host: &'a [u8],
    salt: &'a [u8],
    key_proof: &'a [u8],
    pub user: &'a [u8],
    password_proof: &'a [u8],
}

impl<'a> Ping<'a> {
    pub fn read(message: Value<'a>) -> Option<Self> {
        let [host, salt, key_proof, user, password_proof] =
            fields(message, "PING")?.map(|field| field.token().bytes());
        Some(Self {
            host: host?,
            salt: salt?,
            key_proof: key_proof?,
            user: user.unwrap_or_default(),
            password_proof: password_proof.unwrap_or_default(),
        })
    }

    pub fn knows_key(&self, helo: &Helo, key: &str) -> bool {
        matches(self.key_proof, &[self.salt, self.host, &helo.nonce, key.as_bytes()])
    }

    pub fn knows_password(&self, helo: &Helo, password: &str) -> bool {
        matches(self.password_proof, &[&helo.auth, self.user, password.as_bytes()])
    }

    pub fn accept(&self, helo: &Helo, host: &str, key: &str) -> Vec<u8> {
        pong(true, ["", host, &digest(&[self.salt, host.as_bytes(), &helo.nonce, key.as_bytes()])])
    }
}

pub fn refuse(reason: &str) -> Vec<u8> {
    pong(false, [reason, "", ""])
}

fn pong(accepted: bool, fields: [&str; 3]) -> Vec<u8> {
    let mut out = Vec::new();
    write::array(&mut out, 5);
    write::str(&mut out, "PONG");
    write::bool(&mut out, accepted);
    fields.iter().for_each(|field| write::str(&mut out, field));
    out
}
