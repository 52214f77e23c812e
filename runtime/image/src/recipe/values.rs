//! The values of a recipe's keys. Each is checked as it is read, so that its error has a line.

use std::fmt;
use std::ops::Deref;

use serde::Deserialize;
use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, Deserializer, SeqAccess, Visitor};

/// The most that Linux passes as one argument or variable.
const MAX_TEXT: usize = (128 << 10) - 1024;

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "i64")]
pub struct Within<const MIN: u32, const MAX: u32>(pub u32);

impl<const MIN: u32, const MAX: u32> TryFrom<i64> for Within<MIN, MAX> {
    type Error = String;

    fn try_from(number: i64) -> Result<Self, String> {
        let valid = u32::try_from(number).ok().filter(|number| (MIN..=MAX).contains(number));
        valid.map(Self).ok_or_else(|| format!("{number} is not between {MIN} and {MAX}"))
    }
}

/// The name of a package or a release. It cannot pass for an option or a path.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct DebianName(pub String);

impl TryFrom<String> for DebianName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        if name.starts_with(plain) && name.chars().all(|c| plain(c) || "+-.".contains(c)) {
            return Ok(Self(name));
        }
        Err(format!(
            "{name:?} is not a Debian name, which has lower-case letters, digits, + - and ."
        ))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct VariableName(pub String);

impl TryFrom<String> for VariableName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        if name.is_empty() || name.contains(['=', '\0']) {
            return Err(format!("{name:?} cannot be the name of a variable"));
        }
        Ok(Self(name))
    }
}

/// Text that can be passed to a program.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Text(pub String);

impl TryFrom<String> for Text {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, &'static str> {
        if text.contains('\0') || text.len() > MAX_TEXT {
            return Err("this may have no NUL character, and at most 127 KiB");
        }
        Ok(Self(text))
    }
}

/// A list of at most `MAX`.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Vec<T>")]
pub struct List<T, const MAX: usize>(Vec<T>);

impl<T, const MAX: usize> TryFrom<Vec<T>> for List<T, MAX> {
    type Error = String;

    fn try_from(items: Vec<T>) -> Result<Self, String> {
        match items.len() {
            len if len > MAX => Err(format!("this list has {len} items, and the limit is {MAX}")),
            _ => Ok(Self(items)),
        }
    }
}

impl<T, const MAX: usize> Default for List<T, MAX> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T, const MAX: usize> Deref for List<T, MAX> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

/// An absolute path in the guest.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Text")]
pub struct GuestPath(pub String);

impl TryFrom<Text> for GuestPath {
    type Error = String;

    fn try_from(Text(path): Text) -> Result<Self, String> {
        if !path.starts_with('/') {
            return Err(format!("{path:?} is a path in the guest, and must start with /"));
        }
        Ok(Self(path))
    }
}

/// A path under the recipe's folder, by its spelling. Symlinks are checked when it is read.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Text")]
pub struct LocalPath(pub String);

impl TryFrom<Text> for LocalPath {
    type Error = String;

    fn try_from(Text(path): Text) -> Result<Self, String> {
        if path.is_empty() || path.starts_with('/') || path.split('/').any(|name| name == "..") {
            return Err(format!("{path:?} must be a path inside the recipe's folder, without .."));
        }
        Ok(Self(path))
    }
}

/// What pip or npm is to install. It cannot pass for an option.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Text")]
pub struct Requirement(pub String);

impl Requirement {
    pub fn is_local(&self) -> bool {
        self.0.starts_with('.')
    }
}

impl TryFrom<Text> for Requirement {
    type Error = String;

    fn try_from(Text(text): Text) -> Result<Self, String> {
        let text = text.trim().to_owned();
        if text.is_empty() || text.starts_with('-') {
            return Err(format!("{text:?} is not a package; for options, use build.commands"));
        }
        if text.starts_with(['.', '/']) {
            return LocalPath::try_from(Text(text)).map(|path| Self(path.0));
        }
        Ok(Self(text))
    }
}

/// `user` or `user:group`, by name or number.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Text")]
pub struct UserName(pub String);

impl TryFrom<Text> for UserName {
    type Error = String;

    fn try_from(Text(user): Text) -> Result<Self, String> {
        let is_name = |name: &str| !name.is_empty() && !name.contains(char::is_whitespace);
        if user.split(':').count() > 2 || !user.split(':').all(is_name) {
            return Err(format!("{user:?} is not a user, such as \"app\" or \"1000:1000\""));
        }
        Ok(Self(user))
    }
}

/// Permissions. They are text, since the number 644 would not mean what it seems to.
#[derive(Debug, Clone, Copy)]
pub struct Mode(pub u32);

impl<'de> Deserialize<'de> for Mode {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer).unwrap_or_default();
        let mode = u32::from_str_radix(&text, 8).ok().filter(|&mode| mode <= 0o7777);
        mode.map(Self)
            .ok_or_else(|| de::Error::custom("a mode is octal, in quotes, such as \"755\""))
    }
}

/// A program and its arguments. One string is a line for the shell.
#[derive(Debug, Clone)]
pub struct Argv(pub Vec<String>);

impl Argv {
    pub fn shell(line: &str) -> Self {
        Self(["/bin/sh", "-ec", line].map(String::from).into())
    }
}

impl<'de> Deserialize<'de> for Argv {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ArgvVisitor)
    }
}

struct ArgvVisitor;

impl<'de> Visitor<'de> for ArgvVisitor {
    type Value = Argv;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a line for the shell, or a list of a program and its arguments")
    }

    fn visit_str<E: de::Error>(self, line: &str) -> Result<Argv, E> {
        if line.trim().is_empty() {
            return Err(E::custom("the command is empty"));
        }
        Text::try_from(line.to_owned()).map(|line| Argv::shell(&line.0)).map_err(E::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, words: A) -> Result<Argv, A::Error> {
        let words = Vec::<Text>::deserialize(SeqAccessDeserializer::new(words))?;
        if words.first().is_none_or(|program| program.0.is_empty()) {
            return Err(de::Error::custom("the command is empty"));
        }
        Ok(Argv(words.into_iter().map(|word| word.0).collect()))
    }
}
