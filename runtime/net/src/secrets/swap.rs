//! Putting secrets in place of their placeholders, in a request's headers.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::{AUTHORIZATION, HOST, HeaderValue};
use hyper::{Method, Request};

use super::opening::host_of;
use super::{Secret, placeholder};

/// Each swap can make a header 16 KiB longer.
const MAX_SWAPS: usize = 16;

/// Whether a request on a connection to `host` is for that host, and may carry a secret. A server that
/// shares its address would otherwise pass it to another site, and a `TRACE` would send it back.
pub fn is_for<B>(request: &Request<B>, host: &str, port: u16) -> bool {
    let is_host = |named: &[u8]| host_of(named, port).is_some_and(|named| named == host);
    let named = Vec::from_iter(request.headers().get_all(HOST));
    matches!(named[..], [one] if is_host(one.as_bytes()))
        && request.uri().authority().is_none_or(|named| is_host(named.as_str().as_bytes()))
        && ![Method::TRACE, Method::CONNECT].contains(request.method())
}

/// Returns the names of the secrets that the request now carries.
pub fn swap<B>(request: &mut Request<B>, secrets: &[Arc<Secret>]) -> Vec<String> {
    let mut used = Vec::new();
    for secret in secrets {
        let placeholder = placeholder(&secret.name);
        let mut replace = |text: &str| {
            let room = MAX_SWAPS - used.len();
            let count = text.matches(&placeholder).take(room).count();
            used.extend(std::iter::repeat_n(secret.name.clone(), count));
            (count > 0).then(|| text.replacen(&placeholder, &secret.value, count))
        };
        for (name, value) in request.headers_mut().iter_mut().filter(|(name, _)| *name != HOST) {
            let Ok(text) = str::from_utf8(value.as_bytes()) else { continue };
            let swapped = match basic_login(text).filter(|_| name == AUTHORIZATION) {
                Some(login) => {
                    replace(&login).map(|login| format!("Basic {}", BASE64_STANDARD.encode(login)))
                }
                None => replace(text),
            };
            if let Some(Ok(swapped)) = swapped.map(HeaderValue::try_from) {
                *value = swapped;
            }
        }
    }
    used
}

fn basic_login(header: &str) -> Option<String> {
    let (_, encoded) = header.split_once(' ').filter(|(it, _)| it.eq_ignore_ascii_case("basic"))?;
    String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()
}
