//! The parsers of a Dockerfile, for its fuzzer. Planning is left out, since it looks up images.

use std::path::Path;

use super::chmod::Chmod;
use super::context::Context;
use super::mount::Options;
use super::pattern::Pattern;
use super::syntax::Dockerfile;
use super::{IGNORE, NAME, words};

pub fn dockerfile(text: &str) {
    let _ = (Dockerfile::parse(NAME, text), Context::new(Path::new("."), IGNORE, text));
    let split = words::split(text, '\\');
    let lookup = |name: &str| (name.len() == 1).then_some("a.b/é");
    let _ = words::expand_document(text, &lookup);
    for word in &split {
        let _ = (words::expand(word, '\\', &lookup), Options::parse(word));
        let _ = Chmod::parse(word).map(|chmod| chmod.apply(0o644, false));
        let _ = Pattern::for_paths(word).map(|pattern| pattern.matches("a/bé/c.py"));
    }
}
