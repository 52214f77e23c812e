//! Lists each folder of `recipes/` that has a `recipe.toml` as a built-in recipe.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let variable = |name| PathBuf::from(env::var_os(name).expect("cargo sets it"));
    println!("cargo::rerun-if-changed=../../recipes");
    let mut recipes = Vec::new();
    for folder in fs::read_dir(Path::new("../../recipes"))? {
        let folder = folder?;
        match fs::read_to_string(folder.path().join("recipe.toml")) {
            Ok(text) => recipes.push((folder.file_name().display().to_string(), text)),
            Err(error) if folder.path().join("recipe.toml").exists() => return Err(error),
            Err(_) => {}
        }
    }
    recipes.sort();
    fs::write(variable("OUT_DIR").join("built_in.rs"), format!("&{recipes:?}"))
}
