//! Serving the console's files. They are the same for everyone, so they need no token.

use bytes::Bytes;
use warp::Reply;
use warp::http::{HeaderValue, StatusCode, Uri};
use warp::reply::Response;

use crate::http::reply::bytes;

/// Each file's name and contents. There are none in a program that was built without Node.
pub type ConsoleFiles = &'static [(&'static str, &'static [u8])];

const TEXT: &str = "text/plain; charset=utf-8";
const TYPES: [(&str, &str); 4] = [
    (".html", "text/html; charset=utf-8"),
    (".js", "text/javascript; charset=utf-8"),
    (".css", "text/css; charset=utf-8"),
    (".svg", "image/svg+xml"),
];
/// No text can become markup or code, and nothing is loaded from elsewhere. The terminal writes styles.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";
const HEADERS: [(&str, &str); 5] = [
    ("content-security-policy", POLICY),
    ("cross-origin-opener-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-cache"),
];
const NOT_BUILT: &str = "This program was built without its console, which needs Node 20 or later.\n\n\
    Install one of Offshoot's packages. Or, in its source, run scripts/build-console and then build the \
    program again.\n";

/// `None` for a request that is not the console's.
pub fn answer(files: ConsoleFiles, method: &str, path: &str) -> Option<Response> {
    let name = match path.strip_prefix("/ui").filter(|_| matches!(method, "GET" | "HEAD"))? {
        "" => return Some(warp::redirect::found(Uri::from_static("/ui/")).into_response()),
        "/" => "index.html",
        rest => rest.strip_prefix('/')?,
    };
    let mut response = match files.iter().find(|(known, _)| *known == name) {
        Some((_, contents)) => {
            let kind = TYPES.iter().find(|(ending, _)| name.ends_with(ending));
            bytes(StatusCode::OK, kind.map_or(TEXT, |(_, kind)| kind), Bytes::from_static(contents))
        }
        None if files.is_empty() => bytes(StatusCode::NOT_FOUND, TEXT, NOT_BUILT.into()),
        None => bytes(StatusCode::NOT_FOUND, TEXT, "The console has no such file.\n".into()),
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    Some(response)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::http::reply::body_of;

    #[tokio::test]
    async fn a_program_without_the_console_says_how_to_get_it() {
        let said = body_of(answer(&[], "GET", "/ui/").unwrap()).await;

        assert!(str::from_utf8(&said).unwrap().contains("scripts/build-console"));
        assert!(answer(&[], "POST", "/ui/").is_none() && answer(&[], "GET", "/uid").is_none());
    }
}
