//! Secrets that a guest uses, and never holds.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::Signal;
use serde_json::json;

use crate::rig::*;
use crate::support::*;
use crate::world::*;

const VALUE: &str = "sk-test-5f3a9c0e7b214d68";
const NEW_VALUE: &str = "sk-test-new-91b7d2c4e6f0";
const SERVER: &str = include_str!("secrets_server.py");

/// An HTTPS server on the far host, for `public.test` and `index.test`. It never echoes a header.
struct HttpsServer {
    process: Child,
    dir: PathBuf,
    port: u16,
}

impl HttpsServer {
    fn start() -> Self {
        let dir = scratch();
        let certify = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key \
            -out certificate -subj /CN=test -addext basicConstraints=critical,CA:FALSE \
            -addext subjectAltName=DNS:public.test,DNS:index.test";
        stdout_of(Command::new("sh").args(["-c", certify]).current_dir(&dir));
        let mut python = Command::new("/usr/bin/python3");
        python.args(["-Sc", SERVER]).current_dir(&dir).stdout(Stdio::piped());
        let (mut process, mut port) = (WORLD.afar(move || python.spawn().unwrap()), String::new());
        BufReader::new(process.stdout.take().unwrap()).read_line(&mut port).unwrap();
        Self { process, dir, port: port.trim().parse().unwrap() }
    }

    /// The host, path and login of each request since the last call.
    fn heard(&self) -> Vec<String> {
        let heard = fs::read_to_string(self.dir.join("heard")).unwrap_or_default();
        fs::write(self.dir.join("heard"), "").unwrap();
        heard.lines().map(String::from).collect()
    }

    /// A daemon that trusts this server, and logs all that it can into the server's folder.
    fn daemon(&self, home: &Path) -> Daemon {
        let mut launcher = in_home("bash", home);
        launcher.args(["-c", r#"exec "$@" 2> >(tee -a "$0" >&2)"#]);
        launcher.arg(self.dir.join("daemon.log")).arg(program());
        launcher.env("SSL_CERT_FILE", self.dir.join("certificate")).env("OFFSHOOT_LOG", "debug");
        Daemon::start_by(home, launcher, &[])
    }

    fn set_secret(&self, daemon: &Daemon, typed: &str) {
        let hosts = format!("public.test:{0},www.public.test:{0}", self.port);
        let mut set = daemon.cli(&["secret", "set", "API_KEY", "--host", &hosts]);
        let mut set = set.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        set.stdin.take().unwrap().write_all(typed.as_bytes()).unwrap();
        assert!(set.wait().unwrap().success());
    }
}

impl Drop for HttpsServer {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// The files under these paths that hold the text.
fn holders(text: &str, paths: &[&Path]) -> String {
    // As text, a layer's holes would be one line that is larger than the host's memory.
    let mut grep = Command::new("grep");
    let (status, found, error) = outcome(grep.args(["-rlF", text]).args(paths).env("LC_ALL", "C"));
    assert!(status < 2, "{error}");
    found
}

#[test]
#[ignore = "long"]
fn a_guest_calls_with_a_secret_that_is_then_nowhere_in_it() {
    let (server, home) = (HttpsServer::start(), home());
    let (daemon, port) = (server.daemon(home.path()), server.port);
    server.set_secret(&daemon, &format!("\u{FEFF}{VALUE}\r\n"));
    daemon.fails(&["spawn", "--tag=python", "--secret=API_KEY"], "build it again here");
    daemon.ok(&["build", "python-numpy", "--tag=own"]);
    daemon.fails(&["spawn", "--tag=own", "--secret=ABSENT"], r#"secret "ABSENT" not found"#);
    assert!(daemon.client.sandboxes().unwrap().is_empty());
    let placeholder = daemon.client.secrets().unwrap().remove(0).placeholder;

    let source = daemon.ok(&["spawn", "--tag=own", "--secret=API_KEY"]);
    let certificate = fs::read_to_string(server.dir.join("certificate")).unwrap();
    let caller = format!(
        "import os, ssl, urllib.error, urllib.request
context = ssl.create_default_context(); context.load_verify_locations(cadata={certificate:?})
context.verify_flags |= ssl.VERIFY_X509_STRICT
def call(host, path='/'):
    headers = {{'Authorization': 'Bearer ' + os.environ['API_KEY']}}
    request = urllib.request.Request(f'https://{{host}}:{port}{{path}}', headers=headers)
    try: return urllib.request.urlopen(request, context=context).status
    except urllib.error.HTTPError as error: return error.code"
    );
    daemon.py(&source, &caller);

    let calls = "call('public.test'), call('index.test'), call('public.test', '/away'), call('www.public.test')";
    assert_eq!(daemon.py(&source, calls), "(200, 200, 200, 502)");
    assert_eq!(
        server.heard(),
        [
            format!("public.test / Bearer {VALUE}"),
            format!("index.test / Bearer {placeholder}"),
            format!("public.test /away Bearer {VALUE}"),
            format!("index.test / Bearer {placeholder}"),
        ]
    );
    assert!(daemon.ok(&["connections", &source]).contains("API_KEY"));

    let fork = daemon.ok(&["fork", &source]);
    let stranger = daemon.ok(&["fork", &source, "--no-secrets"]);
    server.set_secret(&daemon, NEW_VALUE);
    daemon.end(Signal::KILL);
    let daemon = server.daemon(home.path());
    for id in [&fork, &stranger] {
        assert_eq!(daemon.py(id, "call('public.test')"), "200");
    }
    let logins = [NEW_VALUE, &placeholder].map(|key| format!("public.test / Bearer {key}"));
    assert_eq!(server.heard(), logins);

    // A BRANCH holds all of a guest's RAM and disk, and an unpack shows what a pack has compressed.
    daemon.sh(&source, "echo $API_KEY > /root/note; sync");
    daemon.ok(&["branch", &source, "--tag=source"]);
    daemon.ok(&["branch", &fork, "--tag=fork"]);
    let pack = server.dir.join("fork.pack");
    daemon.ok(&["pack", "--tag=fork", "-o", pack.to_str().unwrap()]);
    daemon.ok(&["unpack", pack.to_str().unwrap(), "--tag=unpacked"]);
    let unpacked = daemon.spawn_one("unpacked");
    assert_eq!(daemon.py(&unpacked, "call('public.test')"), "200");
    assert_eq!(server.heard(), logins[1..]);
    let places = [home.path(), &server.dir.join("daemon.log"), &pack];
    assert!(holders(&placeholder, &places).contains(".pages"));
    assert_eq!(holders("sk-test-", &places), "");
}

#[test]
fn no_reply_has_a_value_even_for_a_request_that_is_wrong() {
    let home = tiny_home();
    let daemon = Daemon::start(home.path());
    for (body, status) in [
        (json!({ "value": VALUE, "hosts": ["a.test"] }), 200),
        (json!({ "value": format!("{VALUE}\n"), "hosts": ["a.test"] }), 400),
        (json!({ "value": "x", "hosts": VALUE }), 422),
        (json!(VALUE), 422),
    ] {
        let reply = daemon.ask("PUT /v1/secrets/KEY", &body.to_string());
        assert!(reply.0 == status && !reply.1.contains(VALUE), "{reply:?}");
    }

    let listed = daemon.json(&["secret", "ls"]);
    assert!(listed[0]["hosts"] == json!(["a.test"]) && !listed.to_string().contains(VALUE));
    daemon.fails(&["spawn", "--tag=tiny", "--secret=KEY", "--env=KEY=x"], "both in env");
    daemon.ok(&["secret", "rm", "KEY"]);
    daemon.refuses("DELETE /v1/secrets/KEY", "", 404, "secret_not_found");
}

#[test]
#[ignore = "long"]
fn curl_git_python_and_a_warm_node_use_a_secret_as_they_are() {
    let (server, home) = (HttpsServer::start(), tiny_home());
    let daemon = server.daemon(home.path());
    server.set_secret(&daemon, VALUE);
    daemon.ok(&["build", &format!("{RECIPES}/clients"), "--tag=clients"]);
    let id = daemon.ok(&["spawn", "--tag=clients", "--secret=API_KEY"]);
    let site = format!("public.test:{}", server.port);

    let with = |library| {
        format!(
            "import os, {library}; {library}.get('https://{site}/{library}', auth=('ann', os.environ['API_KEY']), timeout=None)"
        )
    };
    for script in [
        format!("curl -sSf -H \"Authorization: Bearer $API_KEY\" https://{site}/curl"),
        format!("git ls-remote https://git:$API_KEY@{site}/git"),
        format!("python3 -c \"{}\"", with("requests")),
        format!("python3 -c \"{}\"", with("httpx")),
    ] {
        daemon.sh(&id, &script);
    }
    let fetch = format!(
        "(await fetch('https://{site}/node', {{ headers: {{ authorization: process.env.API_KEY }} }})).status"
    );
    assert_eq!(daemon.py(&id, &fetch), "200");

    let mut heard = server.heard();
    heard.retain(|line| line.contains(VALUE) && !line.contains("/git/HEAD"));
    let expected = [
        "/curl Bearer ",
        "/git/info/refs?service=git-upload-pack git:",
        "/requests ann:",
        "/httpx ann:",
        "/node ",
    ];
    assert_eq!(heard, expected.map(|start| format!("public.test {start}{VALUE}")));
}
