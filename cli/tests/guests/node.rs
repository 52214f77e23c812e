//! The warm interpreter in Node.

use std::time::Duration;

use offshoot::{Code, Snapshot, SpawnOptions};
use tokio::sync::OnceCell;

use crate::rig::*;

async fn node() -> &'static Snapshot {
    static NODE: OnceCell<Snapshot> = OnceCell::const_new();
    NODE.get_or_init(|| built("node")).await
}

#[tokio::test]
#[ignore = "long"]
async fn node_gives_what_is_returned_or_comes_last_and_keeps_its_names() {
    let guest = node().await.spawn_as(SpawnOptions::default().env("WHO", "child")).await;
    assert_eq!(guest.ping().await.unwrap().language.as_deref(), Some("node"));
    assert_eq!(guest.sh("command -v python3 || echo none").await, "none\n");

    for (code, result, value) in [
        ("2+2", "4", "4"),
        ("const x = await Promise.resolve(3); return x + 1", "4", "4"),
        (
            "const { a, b: [c = 2] } = { a: x, b: [] }\nclass K {}\nfunction f() { return c }",
            "-",
            "-",
        ),
        ("let x = 5; [a, f(), K.name, x] // all four", "[ 3, 2, 'K', 5 ]", r#"[3,2,"K",5]"#),
        ("const greet = 1; return greet", "1", "1"),
        ("greet(process.env.WHO)", "'hello child'", r#""hello child""#),
        ("{ a: null }", "{ a: null }", r#"{"a":null}"#),
        ("(await import('node:path')).sep", "'/'", r#""/""#),
        ("[NaN]", "[ NaN ]", "-"),
        ("new Set([1])", "Set(1) { 1 }", "-"),
    ] {
        let done = guest.eval(code).await.unwrap();
        assert_eq!(done.error, None, "{code}");
        let both = [done.result, done.value_json].map(|text| text.unwrap_or("-".into()));
        assert_eq!(both, [result, value], "{code}");
    }
    assert_eq!(guest.fork_one().await.py("x").await, "5");
}

#[tokio::test]
#[ignore = "long"]
async fn node_survives_errors_and_timeouts() {
    let guest = node().await.spawn_one().await;
    let limited = async |code: &str| {
        guest.eval(Code::new(code).timeout(Duration::from_secs(5))).await.unwrap()
    };

    let code = "let x = 1; console.log('y'.repeat(300000)); console.error('b'); throw Error('no')";
    let done = guest.eval(code).await.unwrap();
    let stderr = String::from_utf8(done.stderr).unwrap();
    assert_eq!((done.error.as_deref(), done.stdout.len()), (Some("Error: no"), 300_001));
    assert!(stderr.starts_with("b\nError: no\n") && !stderr.contains("driver"), "{stderr}");
    assert!(guest.eval("1 +").await.unwrap().error.unwrap().starts_with("SyntaxError: "));
    guest.py("Promise.reject(1); await new Promise((done) => setTimeout(done))").await;

    for code in ["while (true);", "await new Promise(() => {})"] {
        assert!(limited(code).await.timed_out, "{code}");
        assert_eq!(guest.py("x").await, "1", "{code}");
    }
    for code in ["await 0; while (true);", "process.exit(3)"] {
        assert!(limited(code).await.error.unwrap().contains("names are lost"), "{code}");
        assert_eq!(guest.py("typeof x + typeof greet").await, "'undefinedfunction'");
    }
}

#[tokio::test]
#[ignore = "long"]
async fn nodes_generators_differ_between_children_unless_that_is_declined() {
    for reseed in [true, false] {
        let mut draws = Vec::new();
        for _ in 0..2 {
            let child = node().await.spawn_as(SpawnOptions::default().reseed(reseed)).await;
            draws.push(child.py("(await draw()).join()").await);
        }
        let pairs: Vec<_> = draws[0].split(',').zip(draws[1].split(',')).collect();
        assert_eq!(pairs.len(), 9);
        // OpenSSL renews its own state when minutes have passed, so only the first two must repeat.
        let checked = if reseed { &pairs[..] } else { &pairs[..2] };
        assert!(checked.iter().all(|(left, right)| (left != right) == reseed), "{pairs:?}");
    }
}
