//! `recipe.toml`: what an image holds, and how its guest is warmed.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

pub use offshoot_agent::protocol::Language;
use serde::Deserialize;

const BUILT_IN: [(&str, &str); 1] =
    [("python-numpy", include_str!("../../../recipes/python-numpy/recipe.toml"))];
const MAX_LEN: u64 = 1 << 20;

/// Why a recipe cannot be used.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct RecipeError(String);

/// A checked recipe, with the text that it came from.
#[derive(Debug, Clone)]
pub struct Recipe {
    text: String,
    keys: Keys,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    #[serde(default, rename = "description")]
    _description: String,
    base: Base,
    #[serde(default)]
    machine: Machine,
    #[serde(default)]
    env: BTreeMap<VariableName, String>,
    interpreter: Option<Interpreter>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Base {
    debian: DebianName,
    #[serde(default)]
    packages: Vec<DebianName>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Machine {
    vcpus: Within<1, 8>,
    memory_mib: Within<128, 262_144>,
    disk_mib: Within<256, 1_048_576>,
}

impl Default for Machine {
    fn default() -> Self {
        Self { vcpus: Within(1), memory_mib: Within(512), disk_mib: Within(4096) }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Interpreter {
    language: LanguageName,
    #[serde(default)]
    warm_up: String,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum LanguageName {
    Python,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "i64")]
struct Within<const MIN: u32, const MAX: u32>(u32);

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
struct DebianName(String);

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
struct VariableName(String);

impl TryFrom<String> for VariableName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        if name.is_empty() || name.contains(['=', '\0']) {
            return Err(format!("{name:?} cannot be the name of a variable"));
        }
        Ok(Self(name))
    }
}

impl Recipe {
    /// The names that [`Self::find`] knows without a file.
    pub fn built_in_names() -> impl Iterator<Item = &'static str> {
        BUILT_IN.iter().map(|(name, _)| *name)
    }

    /// A built-in recipe's name, a folder that holds `recipe.toml`, or such a file.
    pub fn find(name: &Path) -> Result<Self, RecipeError> {
        if let Some((name, text)) = BUILT_IN.iter().find(|(known, _)| name.as_os_str() == *known) {
            return Self::parse(name, text);
        }
        if !name.exists() {
            let known = Self::built_in_names().collect::<Vec<_>>().join(", ");
            let name = name.display();
            return Err(RecipeError(format!(
                "{name} is neither a folder nor a built-in recipe ({known})"
            )));
        }
        let path = if name.is_dir() { name.join("recipe.toml") } else { name.into() };
        let unreadable =
            |why: String| RecipeError(format!("cannot read {}: {why}", path.display()));
        if path.metadata().is_ok_and(|file| !file.is_file() || file.len() > MAX_LEN) {
            return Err(unreadable("a recipe is a file of at most 1 MiB".into()));
        }
        let bytes = fs::read(&path).map_err(|error| unreadable(error.to_string()))?;
        let text = str::from_utf8(&bytes).map_err(|_| unreadable("save it as UTF-8".into()))?;
        Self::parse(&path.display().to_string(), text)
    }

    /// `origin` is what an error calls the text.
    pub fn parse(origin: &str, text: &str) -> Result<Self, RecipeError> {
        let text = text.trim_start_matches('\u{FEFF}').replace("\r\n", "\n");
        let keys = toml::from_str(&text).map_err(|error| {
            let before = text.get(..error.span().unwrap_or_default().start).unwrap_or_default();
            let number = before.matches('\n').count();
            let line: String =
                text.lines().nth(number).unwrap_or_default().chars().take(100).collect();
            RecipeError(format!("{origin}:{}: {}\n    {line}", number + 1, error.message()))
        })?;
        Ok(Self { text, keys })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn vcpus(&self) -> u8 {
        self.keys.machine.vcpus.0 as u8
    }

    pub fn memory_mib(&self) -> u32 {
        self.keys.machine.memory_mib.0
    }

    pub fn env(&self) -> Vec<(String, String)> {
        self.keys.env.iter().map(|(name, value)| (name.0.clone(), value.clone())).collect()
    }

    /// The language of the warm interpreter, and the code that warms it.
    pub fn interpreter(&self) -> Option<(Language, &str)> {
        let Interpreter { language: LanguageName::Python, warm_up } =
            self.keys.interpreter.as_ref()?;
        Some((Language::Python, warm_up))
    }

    pub(crate) fn disk_mib(&self) -> u32 {
        self.keys.machine.disk_mib.0
    }

    pub(crate) fn suite(&self) -> &str {
        &self.keys.base.debian.0
    }

    /// The recipe's own, and the interpreter's.
    pub(crate) fn packages(&self) -> Vec<String> {
        let named = self.keys.base.packages.iter().map(|name| name.0.clone());
        let mut packages: Vec<_> =
            named.chain(self.interpreter().map(|_| "python3".into())).collect();
        packages.sort();
        packages.dedup();
        packages
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(text: &str) -> String {
        Recipe::parse("recipe.toml", text).unwrap_err().to_string()
    }

    #[test]
    fn a_recipe_saved_on_windows_means_the_same() {
        let recipe = Recipe::find(Path::new("python-numpy")).unwrap();
        let windows = format!("\u{FEFF}{}", recipe.text().replace('\n', "\r\n"));

        assert_eq!((recipe.vcpus(), recipe.memory_mib()), (1, 512));
        assert_eq!(Recipe::parse("x", &windows).unwrap().interpreter(), recipe.interpreter());
    }

    #[test]
    fn an_error_gives_the_line_and_the_cause() {
        let base = "[base]\ndebian = 'bookworm'\n";
        let expect = |rest: &str, start: &str| {
            let error = error(&format!("{base}{rest}"));
            assert!(error.starts_with(start), "{error}");
        };
        expect("[machine]\nvcpus = 9", "recipe.toml:4: 9 is not between 1 and 8");
        expect(
            "[machine]\nmemory = 1",
            "recipe.toml:4: unknown field `memory`, expected one of `vcpus`",
        );
        expect("packages = ['--hook=x']", "recipe.toml:3: \"--hook=x\" is not a Debian name");
        expect("packages = ['./x.deb']", "recipe.toml:3: \"./x.deb\" is not a Debian name");
        assert!(error("").contains("missing field `base`"));
    }
}
