use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const MAX_LEN: usize = 64;

/// The name of a snapshot: 1 to 64 letters, digits, `_`, `-` and `.`, safe as a file name.
///
/// A tag that has a dot starts with a letter, a digit or `_`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Tag(String);

/// A text that is not a [`Tag`].
#[derive(Debug, Clone, thiserror::Error)]
#[error(
    "invalid tag {0:?}: use 1 to {MAX_LEN} letters, digits, '_', '-' and '.', and start with a \
     letter or a digit"
)]
pub struct InvalidTag(String);

impl Tag {
    /// The tag as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Tag {
    type Error = InvalidTag;

    fn try_from(text: String) -> Result<Self, InvalidTag> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
        let bad_start = text.contains('.') && text.starts_with(['.', '-']);
        if (1..=MAX_LEN).contains(&text.len()) && text.bytes().all(allowed) && !bad_start {
            Ok(Self(text))
        } else {
            Err(InvalidTag(text.chars().take(2 * MAX_LEN).collect()))
        }
    }
}

impl FromStr for Tag {
    type Err = InvalidTag;

    fn from_str(text: &str) -> Result<Self, InvalidTag> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_is_one_plain_file_name() {
        for good in ["python", "py-3.11", "_x", "-x", &"a".repeat(64)] {
            assert!(good.parse::<Tag>().is_ok(), "{good}");
        }
        for bad in ["", ".", "..", ".x", "-x.y", "a/b", "a b", "a+b", "é", "a\0", &"a".repeat(65)]
        {
            assert!(bad.parse::<Tag>().is_err(), "{bad}");
        }
    }
}
