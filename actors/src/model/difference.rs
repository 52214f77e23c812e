use offshoot_agent::protocol::compare::Facts;

/// A path at which two trees of files differ.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Difference {
    /// It is absolute. A byte that is not UTF-8 is spelt as `\xE9`.
    pub path: String,
    /// What has become of it.
    pub change: DifferenceKind,
    /// Whether it is a folder, or was one if it is deleted.
    pub is_dir: bool,
}

/// How a path has changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum DifferenceKind {
    /// Nothing was there.
    Added,
    /// Its contents, type, permissions or owner differ.
    Modified,
    /// Nothing is there any more.
    Deleted,
}

impl Difference {
    pub(crate) fn new(path: &[u8], before: Option<&Facts>, after: Option<&Facts>) -> Self {
        let change = match (before, after) {
            (None, _) => DifferenceKind::Added,
            (_, None) => DifferenceKind::Deleted,
            _ => DifferenceKind::Modified,
        };
        let is_dir = after.or(before).is_some_and(Facts::is_folder);
        Self { path: offshoot_diff::path::to_text(path), change, is_dir }
    }
}
