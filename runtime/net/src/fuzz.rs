//! Entry points for the fuzzers in `fuzz/`. None may panic or hang, whatever its bytes.

use std::sync::Arc;

use hyper::Request;

use crate::handshake::Syn;
use crate::proxy::{Exemptions, plain};
use crate::secrets::{opening, swap};
use crate::{Proxy, Rule, Secret, placeholder};

const HOST: &str = "a.test";
const VALUE: &str = "the-value-of-the-secret";

/// A guest's first packet, and its first bytes on a connection.
pub fn opening(bytes: &[u8]) {
    Syn::parse(bytes);
    opening::classify(bytes, 80);
    if let Ok((head, _)) = plain::rewrite(bytes, HOST, "") {
        let mut headers = [httparse::EMPTY_HEADER; 256];
        let mut request = httparse::Request::new(&mut headers);
        assert_eq!(request.parse(&head), Ok(httparse::Status::Complete(head.len())));
        let hosts = request.headers.iter().filter(|it| it.name.eq_ignore_ascii_case("host"));
        assert_eq!(Vec::from_iter(hosts.map(|it| it.value)), [HOST.as_bytes()]);
    }
    swap_in(String::from_utf8_lossy(bytes).replace('$', &placeholder("KEY")).as_bytes());
}

fn swap_in(head: &[u8]) -> Option<()> {
    let mut headers = [httparse::EMPTY_HEADER; 16];
    let mut parsed = httparse::Request::new(&mut headers);
    parsed.parse(head).ok().filter(httparse::Status::is_complete)?;
    let start = Request::builder().method(parsed.method?).uri(parsed.path?);
    let request = parsed.headers.iter().fold(start, |so_far, it| so_far.header(it.name, it.value));
    let mut request = request.body(()).ok()?;

    let was_for_host = swap::is_for(&request, HOST, 80);
    swap::swap(&mut request, &[Arc::new(Secret::sample("KEY", VALUE))]);
    assert_eq!(swap::is_for(&request, HOST, 80), was_for_host);
    Some(())
}

/// What names a host. A rule that is taken reads back as itself.
pub fn address(text: &str) {
    if let Ok(rule) = text.parse::<Rule>() {
        assert_eq!(rule.to_string().parse::<Rule>().ok(), Some(rule));
    }
    let _ = (Rule::denying(text), Proxy::parse(text));
    Exemptions::parse(text).has_name(HOST, Some(80));
}
