//! Guests of the smallest and the largest shapes, and builds that fail.

use offshoot::{Error, Recipe};

use crate::cpu_state::sleepers_count_for;
use crate::rig::*;

#[tokio::test]
#[ignore = "long"]
async fn a_guest_of_128_mib_forks() {
    let source = python_on(1, 128).await.spawn_one().await;
    source.py("x = np.arange(4)").await;

    assert_eq!(source.fork_one().await.py("x.tolist()").await, "[0, 1, 2, 3]");
}

#[tokio::test]
#[ignore = "long"]
async fn sleepers_on_eight_vcpus_keep_counting() {
    sleepers_count_for(2, python_on(8, 512).await).await;
}

#[tokio::test]
#[ignore = "long"]
async fn a_diff_holds_pages_above_4_gib() {
    let source = python_on(1, 5120).await.spawn_one().await;
    let frames = "
high = np.full(16 << 20, 5, 'u1')
pagemap = open('/proc/self/pagemap', 'rb', buffering=0)
pagemap.seek(high.ctypes.data // 4096 * 8)
frames = np.frombuffer(pagemap.read(4096 * 8), '<u8') & ((1 << 55) - 1)
bool((frames >= 1 << 20).any())";
    assert_eq!(source.py(frames).await, "True");
    source.branch_new().await.delete().await.unwrap();
    source.py("high[::2] = 6").await;

    let child = source.branch_new().await.spawn_one().await;

    assert_eq!(child.py("(np.bincount(high) >> 20).tolist()[5:]").await, "[8, 8]");
    assert_eq!(child.sh("awk '/MemTotal/ { print int($2 / 2^20) }' /proc/meminfo").await, "4\n");
}

#[tokio::test]
async fn a_warm_up_that_raises_fails_the_build_and_leaves_no_tag() {
    let text = include_str!("../../../recipes/python-numpy/recipe.toml").replacen(
        "import numpy",
        "import absent",
        1,
    );
    let tag = new_tag();

    let error = RIG.runtime.build(&Recipe::parse(&text).unwrap(), tag.clone()).await.unwrap_err();

    assert!(
        matches!(&error, Error::Build(why) if why.contains("No module named 'absent'")),
        "{error}"
    );
    assert!(matches!(RIG.runtime.snapshot(&tag).await, Err(Error::SnapshotNotFound(_))));
}
