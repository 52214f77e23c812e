//! Embeds the console, if `scripts/build-console` has built it.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let built = Path::new(env!("CARGO_MANIFEST_DIR")).join("../console/built");
    println!("cargo::rerun-if-changed={}", built.display());
    let mut table = String::from("&[");
    for file in fs::read_dir(built.join("files")).into_iter().flatten() {
        let file = file?;
        table += &format!("({:?}, include_bytes!({:?})),", file.file_name(), file.path());
    }
    let out = env::var_os("OUT_DIR").expect("cargo sets it");
    fs::write(Path::new(&out).join("console.rs"), table + "]")
}
