//! A descriptor that a VMM has kept cannot change what is published.

use std::os::unix::fs::{FileExt, MetadataExt};

use super::*;

#[test]
fn a_layer_is_copied_only_if_someone_can_still_write_to_it() {
    let memory = pages_of(&[1, 0, 2, 3]);
    for is_kept in [false, true] {
        let dir = tempfile::tempdir().unwrap();
        assert!(finds_writers(dir.path()));
        let (store, mut stack) = (Store::open(dir.path()).unwrap().0, Stack::zeros(4));
        let (draft, file) = store.draft().unwrap();
        let (path, inode) = (draft.path().to_owned(), file.metadata().unwrap().ino());
        let all = vec![Change::Written(0, &memory)];
        stack.push(draft.finish(write_changes(&file, all, &stack.view().unwrap()).unwrap()));
        let kept = is_kept.then_some(file);

        let published = publish(&store, "a", &stack);
        kept.iter().for_each(|file| file.write_all_at(b"altered", 0).unwrap());

        assert_eq!(path.metadata().unwrap().ino() != inode, is_kept);
        assert!(bytes_of(&published.contents().unwrap().memory.view().unwrap()) == memory);
        drop((published, stack, store));
        assert!(open_only_tag(dir.path()).unwrap() == memory);
    }
}
