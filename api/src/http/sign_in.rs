//! Tokens that stand for a key for a while, so that a browser never keeps the key itself.
//!
//! A sign-in is the key and its end, encrypted under the daemon's own token. So it outlasts a restart, and
//! the key in it is checked on each request like any other. A one-time token is only remembered.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::SystemTime;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use sha2::{Digest, Sha256};
use warp::http::header::{AUTHORIZATION, SEC_WEBSOCKET_PROTOCOL};
use warp::http::{HeaderMap, HeaderValue};

use super::{ApiError, guard};
use crate::Token;
use crate::types::ErrorCode;

pub const PATH: &str = "/v1/sign-ins";
/// A browser's WebSocket can send no header. It offers this protocol, and then its sign-in as another.
pub const PROTOCOL: &str = "offshoot";
const LASTING: &str = "sign-in.";
const ONE_TIME: &str = "one-time.";
const ONE_TIME_SECS: u64 = 300;
/// For each key. A further one takes the place of the oldest.
const MAX_ONE_TIME: usize = 32;

/// A key, and when the token that stands for it ends.
type Grant = (Vec<u8>, u64);

pub struct SignIns {
    cipher: LessSafeKey,
    /// By the hash of each token.
    one_time: Mutex<HashMap<[u8; 32], Grant>>,
}

impl SignIns {
    pub fn new(token: Option<&Token>) -> Self {
        let secret =
            token.map_or(random::<32>().into(), |token| token.reveal().as_bytes().to_vec());
        let key = Sha256::new_with_prefix(LASTING).chain_update(secret).finalize();
        let key = UnboundKey::new(&AES_256_GCM, &key).expect("the hash has a key's length");
        Self { cipher: LessSafeKey::new(key), one_time: Mutex::default() }
    }

    /// Returns the token, and when it ends.
    pub fn lasting(&self, key: &[u8], secs: u64) -> (String, u64) {
        let (nonce, end) = (random::<NONCE_LEN>(), now() + secs);
        let mut sealed = [&end.to_le_bytes(), key].concat();
        let unique = Nonce::assume_unique_for_key(nonce);
        let done = self.cipher.seal_in_place_append_tag(unique, Aad::empty(), &mut sealed);
        done.expect("a key is short enough to encrypt");
        (format!("{LASTING}{}", BASE64_URL_SAFE_NO_PAD.encode([&nonce[..], &sealed].concat())), end)
    }

    pub fn one_time(&self, key: &[u8]) -> (String, u64) {
        let token = format!("{ONE_TIME}{}", BASE64_URL_SAFE_NO_PAD.encode(random::<32>()));
        let (mut all, end) = (self.one_time.lock().unwrap(), now() + ONE_TIME_SECS);
        all.retain(|_, (_, end)| *end > now());
        let own = Vec::from_iter(all.iter().filter(|(_, (other, _))| other == key));
        let oldest = own.iter().min_by_key(|(_, (_, end))| *end).map(|(hash, _)| **hash);
        oldest.filter(|_| own.len() >= MAX_ONE_TIME).map(|oldest| all.remove(&oldest));
        all.insert(Sha256::digest(&token).into(), (key.into(), end));
        (token, end)
    }

    /// Puts the key in place of a token that stands for it. Any other request is left as it is.
    pub fn resolve(&self, path: &str, headers: &mut HeaderMap) -> Result<(), ApiError> {
        let offered = guard::bearer(headers).or_else(|| {
            let protocols = headers.get(SEC_WEBSOCKET_PROTOCOL)?.as_bytes();
            Some(protocols.strip_prefix(PROTOCOL.as_bytes())?.strip_prefix(b",")?.trim_ascii())
        });
        let offered = offered.unwrap_or_default();
        let (found, which) = if let Some(sealed) = offered.strip_prefix(LASTING.as_bytes()) {
            if path == PATH {
                return Err(ApiError::new(ErrorCode::Forbidden, "a sign-in cannot make another"));
            }
            (self.open(sealed), "the sign-in has expired")
        } else if offered.starts_with(ONE_TIME.as_bytes()) && path == PATH {
            let hash: [u8; 32] = Sha256::digest(offered).into();
            (self.one_time.lock().unwrap().remove(&hash), "the link has been used, or has expired")
        } else {
            return Ok(());
        };
        let header = found
            .filter(|(_, end)| *end > now())
            .and_then(|(key, _)| HeaderValue::from_bytes(&[b"Bearer ", &key[..]].concat()).ok());
        let expired = || ApiError::new(ErrorCode::Unauthorized, which);
        headers.insert(AUTHORIZATION, header.ok_or_else(expired)?);
        Ok(())
    }

    fn open(&self, sealed: &[u8]) -> Option<Grant> {
        let mut bytes = BASE64_URL_SAFE_NO_PAD.decode(sealed).ok()?;
        let (nonce, rest) = bytes.split_first_chunk_mut()?;
        let plain =
            self.cipher.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), rest);
        let (end, key) = plain.ok()?.split_first_chunk()?;
        Some((key.into(), u64::from_le_bytes(*end)))
    }
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("Linux has random numbers");
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn daemon(token: &str) -> SignIns {
        SignIns::new(Some(&Token::new(&token.repeat(16)).unwrap()))
    }

    fn key_of(daemon: &SignIns, path: &str, token: &str) -> Result<String, u16> {
        let mut headers = HeaderMap::new();
        headers.insert(AUTHORIZATION, format!("Bearer {token}").parse().unwrap());
        daemon.resolve(path, &mut headers).map_err(|error| error.status.as_u16())?;
        Ok(String::from_utf8(guard::bearer(&headers).unwrap().into()).unwrap())
    }

    #[test]
    fn a_sign_in_lasts_until_its_end_under_the_same_token_and_makes_no_other() {
        let (token, _) = daemon("a").lasting(b"key", 60);

        assert_eq!(key_of(&daemon("a"), "/version", &token).unwrap(), "key");
        assert_eq!(key_of(&daemon("a"), PATH, &token), Err(403));
        assert_eq!(key_of(&daemon("b"), "/version", &token), Err(401));
        assert_eq!(key_of(&daemon("a"), "/version", &daemon("a").lasting(b"key", 0).0), Err(401));
    }

    #[test]
    fn a_one_time_token_only_signs_in_and_only_once() {
        let daemon = daemon("a");
        let (token, _) = daemon.one_time(b"key");

        assert_eq!(key_of(&daemon, "/version", &token).unwrap(), token);
        assert_eq!(key_of(&daemon, PATH, &token).unwrap(), "key");
        assert_eq!(key_of(&daemon, PATH, &token), Err(401));
    }
}
