//! Makes each folder of `recipes/` that has a `recipe.toml` a built-in recipe, with its files.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// What tools leave in a checkout. Hidden folders are left out too.
const LITTER: [&str; 2] = ["__pycache__", "node_modules"];
/// The rest of a recipe's folder, which is for people.
const NOT_FOR_IMAGES: [&str; 3] = ["README.md", "demo.py", "recipe.toml"];

fn main() -> io::Result<()> {
    // A new recipe gets a row there. Watching the folder would rebuild all for each demo's litter.
    println!("cargo::rerun-if-changed=../../recipes/README.md");
    let mut code = String::from("&[");
    for folder in sorted(&Path::new("../../recipes").canonicalize()?)? {
        let (name, toml) = (folder.file_name().unwrap_or_default(), folder.join("recipe.toml"));
        if toml.exists() {
            println!("cargo::rerun-if-changed={}", toml.display());
            code += &format!("BuiltIn {{ name: {name:?}, text: include_str!({toml:?}), files: &[");
            list(&folder, &folder, &mut code)?;
            code += "] },\n";
        }
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    fs::write(out.join("built_in.rs"), code + "]")
}

fn sorted(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut paths = paths.collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn list(top: &Path, folder: &Path, code: &mut String) -> io::Result<()> {
    for path in sorted(folder)? {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let metadata = path.metadata()?;
        if metadata.is_dir() {
            if !name.starts_with('.') && !LITTER.contains(&&*name) {
                list(top, &path, code)?;
            }
        } else if folder != top || !NOT_FOR_IMAGES.contains(&&*name) {
            println!("cargo::rerun-if-changed={}", path.display());
            let relative = path.strip_prefix(top).expect("it was found there");
            let mode = if metadata.mode() & 0o100 == 0 { 0o644 } else { 0o755 };
            *code += &format!("({relative:?}, {mode:#o}, include_bytes!({path:?})),");
        }
    }
    Ok(())
}
