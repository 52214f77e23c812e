//! What children must not have in common: randomness, names and a stale date.

use std::collections::HashSet;
use std::time::{Duration, UNIX_EPOCH};

use futures_util::{StreamExt, stream};
use offshoot::{Error, SpawnOptions};

use crate::rig::*;

#[tokio::test]
async fn a_hundred_children_answer_and_no_two_draw_the_same() {
    let source = python().spawn_one().await;
    source.py("import os, random, socket; random.seed(1); np.random.seed(1)").await;
    let children = source.branch_new().await.spawn_many(100).await;

    let ask = async |child: &Guest| {
        assert_eq!(child.py("numpy.zeros(5).tolist()").await, "[0.0, 0.0, 0.0, 0.0, 0.0]");
        let draws = "os.urandom(8).hex(), random.random(), np.random.rand(), socket.gethostname()";
        let draws = child.py(draws).await;
        assert!(draws.contains(child.id().as_str()));
        draws
    };
    let draws: Vec<_> = stream::iter(&children).map(ask).buffered(4).collect().await;

    for column in 0..4 {
        let values: HashSet<_> =
            draws.iter().map(|row| row.split(", ").nth(column).unwrap()).collect();
        assert_eq!(values.len(), 100, "column {column} of {draws:?}");
    }
}

#[tokio::test]
async fn the_generators_that_os_fork_forgets_differ_too() {
    let source = python().spawn_one().await;
    let draw = "ssl.RAND_bytes(8).hex(), tempfile.mktemp(), uuid.uuid4().hex";
    source.py(&format!("import ssl, tempfile, uuid; {draw}")).await;

    let children = source.fork_many(2).await;

    let (first, second) = (children[0].py(draw).await, children[1].py(draw).await);
    assert!(first.split(',').zip(second.split(',')).all(|(a, b)| a != b), "{first} {second}");
    assert_eq!(
        children[0].sh("getent hosts $(uname -n) > /dev/null && uname -n").await.trim(),
        children[0].id().as_str()
    );
}

#[tokio::test]
async fn an_eval_that_is_branched_in_the_middle_goes_on_with_new_generators() {
    let source = python().spawn_one().await;
    let thinking = source.py("import os, random, time; random.seed(1); open('/tmp/busy', 'w')\n\
         while not os.path.exists('/tmp/go'): time.sleep(0.05)\n\
         drawn = random.random(); drawn");
    let forking = async {
        source.await_file("/tmp/busy").await;
        let children = source.fork_many(2).await;
        for guest in children.iter().chain([&source]) {
            guest.sh("touch /tmp/go").await;
        }
        children
    };

    let (drawn, children) = tokio::join!(thinking, forking);

    assert_eq!(drawn, "0.13436424411240122");
    let all = HashSet::from([drawn, children[0].py("drawn").await, children[1].py("drawn").await]);
    assert_eq!(all.len(), 3);
}

#[tokio::test]
async fn without_reseed_only_the_interpreters_generators_repeat() {
    let source = python().spawn_one().await;
    source.py("import os, random; random.seed(1)").await;

    let children = source.fork_with(2, SpawnOptions::default().reseed(false)).await.unwrap();
    let children: Vec<_> = children.into_iter().map(Guest).collect();

    for child in &children {
        assert_eq!(child.py("random.random()").await, "0.13436424411240122");
    }
    assert_ne!(children[0].py("os.urandom(8)").await, children[1].py("os.urandom(8)").await);
}

#[tokio::test]
async fn a_child_that_cannot_be_refreshed_is_never_handed_out() {
    let source = python().spawn_one().await;
    // A refresh does not wait long for an interpreter, and a traceback is slow in the emulated host.
    source
        .py("import random, traceback; random.seed = lambda: 1 / 0; traceback.print_exc = int")
        .await;
    let snapshot = source.branch_new().await;

    let refused = snapshot.spawn(3).await.unwrap_err();

    assert!(matches!(&refused, Error::Guest(why) if why.contains("cannot reseed")), "{refused}");
    let listed = RIG.runtime.sandboxes().await.unwrap();
    assert!(listed.iter().all(|sandbox| sandbox.info().snapshot_tag != snapshot.tag()));
}

#[tokio::test]
async fn a_child_of_an_old_snapshot_has_the_hosts_date_and_no_leap_in_monotonic_time() {
    let now = || UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let source = python().spawn_one().await;
    source.sh("date -s 2001-01-01").await;
    let started = now();
    let before: f64 = source.py("import time; time.monotonic()").await.parse().unwrap();
    let snapshot = source.branch_new().await;
    let age = Duration::from_secs(5);
    tokio::time::sleep(age).await;

    let child = snapshot.spawn_one().await;

    let (earliest, date, latest) = (now(), child.py("time.time()").await.parse().unwrap(), now());
    assert!((earliest - 0.5..latest + 0.5).contains(&date), "{earliest} {date} {latest}");
    let passed = child.py("time.monotonic()").await.parse::<f64>().unwrap() - before;
    assert!((0.0..now() - started - age.as_secs_f64() + 0.1).contains(&passed), "{passed}");
}
