//! A guest's absolute paths, as bytes.

pub fn join(folder: &[u8], name: &[u8]) -> Vec<u8> {
    [folder.strip_suffix(b"/").unwrap_or(folder), b"/", name].concat()
}

/// The folders above a path, the nearest first, without the root.
pub fn parents(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    (1..path.len()).rev().filter(|at| path[*at] == b'/').map(|at| &path[..at])
}

/// The rest of a path that is `top` or lies under it.
pub fn below<'a>(top: &[u8], path: &'a [u8]) -> Option<&'a [u8]> {
    match path.strip_prefix(top.strip_suffix(b"/").unwrap_or(top))? {
        [] => Some(&[]),
        rest => rest.strip_prefix(b"/"),
    }
}

pub fn is_name(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..") && !name.contains(&b'/') && !name.contains(&0)
}

/// Whether it is absolute, and has no `.`, `..` or spare slash.
pub fn is_plain(path: &[u8]) -> bool {
    let has_only_names = |rest: &[u8]| rest.split(|byte| *byte == b'/').all(is_name);
    path == b"/" || path.strip_prefix(b"/").is_some_and(has_only_names)
}

/// A byte that is not UTF-8 becomes `\xE9`, as in a list of files.
pub fn to_text(path: &[u8]) -> String {
    let mut text = String::new();
    for chunk in path.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02X}")));
    }
    text
}
