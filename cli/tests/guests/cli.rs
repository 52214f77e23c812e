//! The verbs that work on sandboxes and snapshots.

use serde_json::Value;

use crate::rig::*;
use crate::support::*;

#[test]
#[ignore = "long"]
fn a_session_at_the_command_line() {
    let home = home();
    let daemon = Daemon::start(home.path());
    let run = |args: &[&str]| outcome(&mut daemon.cli(args));
    let ok = |args: &[&str]| stdout_of(&mut daemon.cli(args));
    let count = |verb| serde_json::from_str::<Vec<Value>>(&ok(&[verb, "--json"])).unwrap().len();

    let started = ok(&["fork", "--tag", "python", "-n", "2", "--per-child-netns"]);
    let id = started.lines().next().unwrap();
    assert_eq!(ok(&["eval", id, "x = 20; print('set'); x"]), "set\n20\n");
    assert_eq!(ok(&["eval", "--child", "forkd-child-1", "--", "x", "+", "1"]), "21\n");
    assert_eq!(ok(&["exec", "--child", "forkd-child-1", "--", "uname", "-n"]).trim(), id);
    assert_eq!(ok(&["exec", id, "echo", "-n", "--json"]), "--json");
    let (status, _, stderr) = run(&["eval", id, "1 / 0"]);
    assert!(status == 1 && stderr.matches("ZeroDivisionError").count() == 1, "{stderr}");
    let script = "echo $A; echo err >&2; echo noted > /dev/kmsg; echo noted > /dev/console; exit 5";
    assert_eq!(
        run(&["exec", id, "-e", "A=a", "--", "sh", "-c", script]),
        (5, "a\n".into(), "err\n".into())
    );
    eventually("the console shows it", || ok(&["logs", id]).contains("noted\n"));

    let heir = ok(&["branch", id, "--tag", "mid", "-n", "1"]);
    let forked = ok(&["fork", id]);
    assert_eq!([&heir, &forked].map(|child| ok(&["eval", child.trim(), "x"])), ["20\n"; 2]);
    assert!(ok(&["images"]).contains("mid") && ok(&["ls"]).contains(heir.trim()));
    assert_eq!((count("images"), count("ls")), (2, 4));

    assert_eq!(ok(&["kill", "--tag", "mid"]), heir);
    assert_eq!(
        run(&["kill", "absent", id]),
        (1, format!("{id}\n"), "error: sandbox absent not found\n".into())
    );
    assert!(run(&["build", "python-numpy", "--tag", "mid"]).2.contains("already exists"));
    ok(&["kill", "--all"]);
    ok(&["rmi", "mid"]);
    assert_eq!((count("images"), count("ls")), (1, 0));
}
