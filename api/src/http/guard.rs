//! Who may send a request.

use std::net::IpAddr;

use warp::http::HeaderMap;
use warp::http::header::{AUTHORIZATION, HOST, ORIGIN};
use warp::http::uri::Authority;

use super::ApiError;
use crate::Token;
use crate::types::ErrorCode;

pub fn admit(token: Option<&Token>, headers: &HeaderMap) -> Result<(), ApiError> {
    refuse_pages(headers)?;
    match token {
        Some(token) => authenticate(token, headers),
        // A page can make its own name lead to loopback, and then has the daemon's origin.
        None if text(headers, HOST.as_str()).is_none_or(is_loopback) => Ok(()),
        None => forbid("without a token, the Host header must be localhost or a loopback address"),
    }
}

pub fn refuse_pages(headers: &HeaderMap) -> Result<(), ApiError> {
    let host = text(headers, HOST.as_str());
    // Some WebSocket clients give the daemon itself as their origin. So does its console.
    let is_foreign =
        |origin: &str| origin.split_once("://").is_none_or(|(_, site)| Some(site) != host);
    if text(headers, ORIGIN.as_str()).is_some_and(is_foreign)
        || matches!(text(headers, "sec-fetch-site"), Some("cross-site" | "same-site"))
    {
        return forbid("requests from web pages are refused");
    }
    Ok(())
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or("?"))
}

fn forbid(why: &str) -> Result<(), ApiError> {
    Err(ApiError::new(ErrorCode::Forbidden, why))
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    })
}

pub fn bearer(headers: &HeaderMap) -> Option<&[u8]> {
    headers.get(AUTHORIZATION)?.as_bytes().strip_prefix(b"Bearer ")
}

fn authenticate(token: &Token, headers: &HeaderMap) -> Result<(), ApiError> {
    let refuse = |why: &str| Err(ApiError::new(ErrorCode::Unauthorized, why));
    match bearer(headers) {
        None => refuse("missing bearer token"),
        Some(offered) if token.matches(offered) => Ok(()),
        Some(_) => refuse("invalid bearer token"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_web_page_is_refused_even_without_a_token_and_under_a_rebound_name() {
        for (host, header, admitted) in [
            ("127.0.0.1:8889", ("accept", "*/*"), true),
            ("[::1]:8889", ("origin", "http://[::1]:8889"), true),
            ("LOCALHOST", ("sec-fetch-site", "none"), true),
            ("127.0.0.1:8889", ("origin", "https://page.test"), false),
            ("127.0.0.1:8889", ("origin", "http://127.0.0.1:3000"), false),
            ("127.0.0.1:8889", ("origin", "null"), false),
            ("127.0.0.1:8889", ("sec-fetch-site", "cross-site"), false),
            ("page.test:8889", ("origin", "http://page.test:8889"), false),
            ("localhost.page.test", ("accept", "*/*"), false),
        ] {
            let headers = [("host", host), header]
                .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            assert_eq!(
                admit(None, &HeaderMap::from_iter(headers)).is_ok(),
                admitted,
                "{host} {header:?}"
            );
        }
    }
}
