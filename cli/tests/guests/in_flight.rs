//! Work and calls that are under way at a BRANCH.

use std::fs;

use futures_util::future::join_all;
use offshoot::Command;

use crate::rig::*;
use crate::support::{PATIENCE, eventually};

/// How many bytes a sandbox's VMM has written. Reading this does not disturb the guest.
fn written(guest: &Guest) -> u64 {
    let io = fs::read_to_string(format!("/proc/{}/io", guest.info().pid.unwrap())).unwrap();
    io.lines().find_map(|line| line.strip_prefix("wchar: ")).unwrap().parse().unwrap()
}

#[tokio::test]
async fn disk_work_goes_on_unprompted_in_the_source_and_in_children() {
    let source = python().spawn_one().await;
    source
        .py("
import mmap, os, threading
wrong = []
def churn(name):
    file = os.open(name, os.O_CREAT | os.O_RDWR | os.O_DIRECT)
    out, back = mmap.mmap(-1, 1 << 18), mmap.mmap(-1, 1 << 18)
    for turn in range(1 << 30):
        out[:8] = out[-8:] = turn.to_bytes(8)
        os.pwritev(file, [out], 0)
        os.preadv(file, [back], 0)
        if back[:8] + back[-8:] != out[:8] * 2:
            wrong.append(turn)
for name in 'ab':
    threading.Thread(target=churn, args=['/root/' + name], daemon=True).start()")
        .await;

    for _ in 0..4 {
        let child = source.fork_one().await;
        for guest in [&child, &source] {
            let before = written(guest);
            eventually("the guest has written more", || written(guest) > before + (2 << 20));
            assert_eq!(guest.py("wrong, threading.active_count()").await, "([], 3)");
        }
    }
}

#[tokio::test]
async fn an_exec_ends_normally_on_the_source_and_goes_on_unheard_in_children() {
    let source = python().spawn_one().await;
    let script = "echo before; touch /tmp/busy; until test -e /tmp/go; do sleep 0.1; done
        seq 100000; touch /tmp/done";
    let running = source.exec(Command::shell(script).timeout(PATIENCE));
    let branching = async {
        source.await_file("/tmp/busy").await;
        for child in source.branch_new().await.spawn_many(2).await {
            assert_eq!(child.sh("touch /tmp/go; echo mine").await, "mine\n");
            child.await_file("/tmp/done").await;
        }
        source.sh("test ! -e /tmp/done && touch /tmp/go").await;
    };

    let output = tokio::join!(running, branching).0.unwrap();

    let expected: String = (1..=100_000).map(|n| format!("{n}\n")).collect();
    assert!(output.stdout == format!("before\n{expected}").as_bytes());
    assert_eq!(output.exit_code, 0);
}

#[tokio::test]
async fn no_call_gets_anothers_reply_while_the_source_is_forked_again_and_again() {
    let source = python().spawn_one().await;
    let forking = std::cell::Cell::new(true);
    let chatter = async |caller: usize| {
        for turn in (0..).take_while(|_| forking.get()) {
            let text = format!("{caller}-{turn}.").repeat(20_000);
            let echoed = source.exec(Command::new(["cat"]).stdin(&*text).timeout(PATIENCE)).await;
            assert!(echoed.unwrap().stdout == text.as_bytes());
            assert_eq!(
                source.py(&format!("{caller}, {turn}")).await,
                format!("({caller}, {turn})")
            );
        }
    };
    let forks = async {
        for _ in 0..5 {
            let child = source.fork_one().await;
            assert_eq!(child.py("'first'").await, "'first'");
            assert_eq!(child.sh("echo second").await, "second\n");
        }
        forking.set(false);
    };

    tokio::join!(join_all((0..3).map(chatter)), forks);
}
