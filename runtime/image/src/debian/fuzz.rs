//! The parsers of a mirror's lists, for their fuzzer.

use std::sync::LazyLock;

use super::index::{self, Index};
use super::mirror::{Mirror, Source};
use super::{release, version};

/// Nothing is fetched from it.
static SOURCES: LazyLock<Vec<Source>> = LazyLock::new(|| {
    Mirror { main: "http://localhost".into(), security: "".into() }.sources("sid")
});

pub fn package_lists(text: &str) {
    let _ = release::parse(text, "trixie");
    let (left, right) = text.split_once(' ').unwrap_or((text, "1"));
    assert_eq!(version::compare(left, right), version::compare(right, left).reverse());

    let mut abridged = Vec::new();
    index::abridge(text.as_bytes(), &mut abridged).expect("memory can be written");
    let abridged = String::from_utf8(abridged).expect("whole lines are kept");
    let _ = Index::new([(&SOURCES[0], abridged.as_str())].into_iter()).resolve(&["a"], |_| true);
}
