use std::path::Path;

use crate::error::{Result, lift};

/// What an image holds, and how its guest is warmed. `docs/recipes.md` lists the keys.
#[derive(Debug, Clone)]
pub struct Recipe(pub(crate) offshoot_image::Recipe);

impl Recipe {
    /// A built-in recipe's name, such as `python-numpy`, or a folder that holds a `recipe.toml`.
    pub fn find(name: impl AsRef<Path>) -> Result<Self> {
        offshoot_image::Recipe::find(name.as_ref()).map(Self).map_err(lift)
    }

    /// The text of a `recipe.toml`.
    pub fn parse(text: &str) -> Result<Self> {
        offshoot_image::Recipe::parse("recipe.toml", text).map(Self).map_err(lift)
    }
}
