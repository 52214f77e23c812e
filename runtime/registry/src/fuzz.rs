//! Entry points for the fuzzers in `fuzz/`. None may panic or hang, whatever its bytes.

use crate::auth::{Challenge, Grant};
use crate::{Digest, Reference};

/// An image's name, or what a registry says about logins. A name that is taken reads back as itself.
pub fn address(text: &str) {
    if let Ok(reference) = text.parse::<Reference>() {
        let written = reference.to_string();
        assert_eq!(written.parse::<Reference>().map(|it| it.to_string()).ok(), Some(written));
    }
    let _ = text.parse::<Digest>();
    Challenge::parse(text);
    Grant::from_token(text.as_bytes(), false);
}
