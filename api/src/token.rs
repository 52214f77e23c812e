//! The bearer token.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::rand::{GetRandomFlags, getrandom};
use subtle::ConstantTimeEq;

const MIN_LEN: usize = 16;
const PLACEHOLDERS: [&str; 2] = ["REPLACE_ME", "CHANGE_ME"];

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error("cannot use the token file {}: {reason}", path.display())]
    File { path: PathBuf, reason: String },
    #[error(
        "a token needs at least {MIN_LEN} visible ASCII characters, and cannot be a placeholder"
    )]
    Weak,
}

/// A secret. It has no `Debug`, so that it cannot slip into a log.
#[derive(Clone)]
pub struct Token(String);

impl Token {
    pub fn new(text: &str) -> Result<Self, TokenError> {
        let text = text.trim_start_matches('\u{FEFF}').trim();
        let placeholder = PLACEHOLDERS.iter().any(|start| text.starts_with(start));
        if text.len() < MIN_LEN
            || placeholder
            || !text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        {
            return Err(TokenError::Weak);
        }
        Ok(Self(text.into()))
    }

    pub fn read(path: &Path) -> Result<Self, TokenError> {
        let unusable = |reason: String| TokenError::File { path: path.into(), reason };
        let text = fs::read_to_string(path).map_err(|error| unusable(error.to_string()))?;
        Self::new(&text).map_err(|error| unusable(error.to_string()))
    }

    /// Reads the file, first giving it a random token that only its owner can read if it is missing.
    pub fn read_or_create(path: &Path) -> Result<Self, TokenError> {
        if !path.exists() {
            create(path).map_err(|error| TokenError::File {
                path: path.into(),
                reason: error.to_string(),
            })?;
        }
        Self::read(path)
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }

    pub(crate) fn matches(&self, offered: &[u8]) -> bool {
        self.0.as_bytes().ct_eq(offered).into()
    }
}

fn create(path: &Path) -> io::Result<()> {
    let mut bytes = [0u8; 32];
    getrandom(&mut bytes, GetRandomFlags::empty())?;
    let partial = path.with_extension("partial");
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&partial)?;
    writeln!(file, "{}", bytes.map(|byte| format!("{byte:02x}")).concat())?;
    file.sync_all()?;
    fs::rename(partial, path)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_token_is_made_once_and_is_private() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("token");

        let first = Token::read_or_create(&path).unwrap();

        assert!(Token::read_or_create(&path).unwrap().matches(first.reveal().as_bytes()));
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn weak_tokens_are_refused() {
        for weak in ["", "short", "REPLACE_ME_with_a_real_one", "two lines\nof a long secret"] {
            assert!(Token::new(weak).is_err(), "{weak}");
        }
    }
}
