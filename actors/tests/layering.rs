//! The crate's folders import each other in one direction only.

use std::fs;
use std::path::{Path, PathBuf};

const ORDER: [&str; 10] = [
    "model",
    "support",
    "records",
    "guest",
    "capture",
    "compare",
    "snapshot",
    "lifecycle",
    "root",
    "handles",
];

fn sources(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| sources(entry.unwrap().path())).collect(),
        Err(_) => vec![path],
    }
}

#[test]
fn each_folder_imports_only_those_before_it() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    assert_eq!(fs::read_dir(&src).unwrap().count(), ORDER.len() + 1, "all but lib.rs are in order");
    for (place, folder) in ORDER.iter().enumerate() {
        for path in sources(src.join(folder)) {
            let text = fs::read_to_string(&path).unwrap();
            let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
            for imported in code.flat_map(|line| line.split("crate::").skip(1)) {
                let is_allowed = ORDER[..=place].iter().any(|other| imported.starts_with(other));
                assert!(is_allowed, "{} uses crate::{imported}", path.display());
            }
        }
    }
}
