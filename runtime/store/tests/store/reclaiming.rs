use super::*;

#[test]
fn what_is_published_or_gone_is_not_reclaimed_as_a_draft() {
    let dir = tempfile::tempdir().unwrap();
    let (store, _) = Store::open(dir.path()).unwrap();
    let stack = with_changes(&store, Stack::zeros(1), &pages_of(&[1]));
    let before_publishing = stack.describe();
    publish(&store, "a", &stack);
    let gone = with_changes(&store, stack.clone(), &pages_of(&[2])).describe();
    let (draft, _) = store.draft().unwrap();
    store.keep_all();
    drop(store);

    let (mut unswept, listed) = Store::open_unswept(dir.path()).unwrap();
    assert!(matches!(unswept.reclaim_draft(stack.layers()[0].id()), Err(StoreError::Claimed(_))));
    assert!(unswept.reclaim_stack(&gone).unwrap_err().to_string().starts_with("cannot reclaim"));
    let taken = unswept.reclaim_draft(draft.id()).unwrap();
    assert!(matches!(unswept.reclaim_draft(draft.id()), Err(StoreError::Claimed(_))));
    let reclaimed = unswept.reclaim_stack(&before_publishing).unwrap();
    let store = unswept.sweep().unwrap();

    store.remove(&tag("a"), None).unwrap();
    drop(listed);
    assert!(taken.path().exists() && bytes_of(&reclaimed.view().unwrap()) == pages_of(&[1]));
    drop((taken, reclaimed));
    assert_eq!(files(dir.path()), [] as [PathBuf; 0]);
}

#[test]
fn a_store_that_is_never_swept_loses_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let (store, _) = Store::open(dir.path()).unwrap();
    let stack = with_changes(&store, Stack::zeros(1), &pages_of(&[1]));
    store.keep_all();
    let description = stack.describe();
    drop((store, stack));

    for _ in 0..2 {
        let (mut unswept, _) = Store::open_unswept(dir.path()).unwrap();
        let stack = unswept.reclaim_stack(&description).unwrap();
        assert!(bytes_of(&stack.view().unwrap()) == pages_of(&[1]));
    }
}
