use std::sync::atomic::AtomicBool;

use super::*;

/// Changes one more page in a new layer.
fn deepen(store: &Store, stack: Stack, memory: &mut [u8], round: usize) -> Stack {
    memory[round % PAGES as usize * 4096] += 1;
    with_changes(store, stack, memory)
}

#[test]
fn merges_keep_a_stack_shallow_and_leave_large_old_layers_alone() {
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    let (store, _) = Store::open(dir.path()).unwrap();
    let mut memory = vec![2; SIZE];
    let base = with_changes(&store, Stack::zeros(PAGES), &[1; SIZE]);
    let old = with_changes(&store, base, &memory);

    let (mut stack, mut pending, mut merges) = (old.clone(), None, 0);
    for round in 0..150 {
        stack = deepen(&store, stack, &mut memory, round);
        // Each is adopted one BRANCH late.
        if let Some(merged) = pending.take() {
            assert!(old.with_merged(&merged).is_none());
            (stack, merges) = (stack.with_merged(&merged).unwrap(), merges + 1);
        }
        pending = stack.merge(&store, &AtomicBool::new(false)).unwrap();
        assert_eq!(pending.is_some(), stack.wants_merge());
        assert!(stack.depth() <= 17);
    }

    assert!((5..15).contains(&merges), "{merges}");
    assert_eq!(stack.layers()[1].id(), old.layers()[1].id());
    assert!(bytes_of(&stack.view().unwrap()) == memory);
}

#[test]
fn a_cancelled_merge_leaves_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let (store, _) = Store::open(dir.path()).unwrap();
    let mut memory = vec![0; SIZE];
    let stack = (0..20).fold(Stack::zeros(PAGES), |stack, n| deepen(&store, stack, &mut memory, n));

    assert!(stack.wants_merge() && stack.merge(&store, &AtomicBool::new(true)).unwrap().is_none());
    assert_eq!(files(dir.path()).len(), 20);
}
