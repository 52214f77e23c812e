//! Offshoot, or any other server of the `/v1` API. Only what forkd has too is needed.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use offshoot_api::client::Client;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Branched, Child, Children, Contender, Rollout};
use crate::daemon::{Daemon, HANG, TAG};
use crate::report::Take;

pub const OFFSHOOT: &str = "Offshoot";
/// Asking whether the pool is full takes CPU from it, so the gaps grow with the wait.
const SHORTEST_GAP: Duration = Duration::from_millis(2);

#[derive(Clone)]
pub struct Server {
    name: &'static str,
    pub client: Client,
    tag: String,
}

#[derive(Deserialize)]
struct Spawned {
    id: String,
    pid: Option<u32>,
}

#[derive(Deserialize)]
struct Saved {
    tag: String,
    pause_ms: Option<u64>,
    pause_us: Option<u64>,
    diff_physical_bytes: Option<u64>,
}

impl Server {
    pub fn own(daemon: &Daemon) -> Self {
        Self { name: OFFSHOOT, client: daemon.client_without_timeout(), tag: TAG.into() }
    }

    pub fn through(client: Client) -> Self {
        Self { name: "gateway", client, tag: TAG.into() }
    }

    pub fn other(url: &str, token: Option<String>, tag: &str) -> Self {
        Self {
            name: "--url",
            client: Client::with_timeout(url, token, Some(HANG)),
            tag: tag.into(),
        }
    }

    /// The same server, for another snapshot.
    pub fn of(&self, tag: &str) -> Self {
        Self { tag: tag.into(), ..self.clone() }
    }

    pub fn metric(client: &Client, name: &str) -> Result<usize> {
        let text = String::from_utf8(client.send("GET", "/metrics", "text/plain", b"")?.1)?;
        let value = text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok());
        value.with_context(|| format!("the daemon has no metric {name}"))
    }

    /// A way to take samples, after each of which the server settles.
    pub fn take<'a, const N: usize>(
        &'a self,
        of: impl Into<String>,
        mut take: impl FnMut() -> Result<[f64; N]> + 'a,
    ) -> Take<'a, N> {
        Take::new(of, move || take().and_then(|sample| self.settle().map(|()| sample)))
    }

    fn post<T: DeserializeOwned>(&self, path: &str, body: &Value) -> Result<T> {
        let body = body.to_string();
        let (status, reply) =
            self.client.send("POST", path, "application/json", body.as_bytes())?;
        let said = || String::from_utf8_lossy(&reply);
        ensure!(status < 300, "{} answered {path} with {status}: {}", self.name, said());
        serde_json::from_slice(&reply).with_context(|| format!("{path} gave {}", said()))
    }

    fn start(&self, path: &str, body: &Value) -> Result<Vec<Sandbox<'_>>> {
        let spawned: Vec<Spawned> = self.post(path, body)?;
        let sandbox = |Spawned { id, pid }| Sandbox {
            server: self,
            id,
            pid,
            tags: Mutex::default(),
            is_kept: false,
        };
        let sandboxes: Vec<_> = spawned.into_iter().map(sandbox).collect();
        ensure!(body["n"] == sandboxes.len(), "{path} gave {} children", sandboxes.len());
        Ok(sandboxes)
    }

    /// One child, with this as its `network`.
    pub fn spawn_one(&self, network: Value) -> Result<Sandbox<'_>> {
        self.spawn_with(json!({ "network": network }))
    }

    /// One child, with these fields in its request.
    pub fn spawn_with(&self, mut body: Value) -> Result<Sandbox<'_>> {
        body["snapshot_tag"] = self.tag.clone().into();
        body["n"] = 1.into();
        Ok(self.start("/v1/sandboxes", &body)?.remove(0))
    }

    fn spawn_from(&self, tag: &str, count: usize) -> Result<Children<'_>> {
        let body = json!({ "snapshot_tag": tag, "n": count, "per_child_netns": true });
        let sandboxes = self.start("/v1/sandboxes", &body)?.into_iter();
        Ok(Children(sandboxes.map(|sandbox| Box::new(sandbox) as _).collect()))
    }
}

impl Contender for Server {
    fn name(&self) -> &'static str {
        self.name
    }

    fn spawn(&self, count: usize) -> Result<Children<'_>> {
        self.spawn_from(&self.tag, count)
    }

    fn rollout(&self) -> Result<Box<dyn Rollout + '_>> {
        Ok(Box::new(self.spawn_one(Value::Null)?))
    }

    fn settle(&self) -> Result<()> {
        let started = Instant::now();
        while self.name == OFFSHOOT && Self::metric(&self.client, "offshoot_pool_missing")? > 0 {
            ensure!(started.elapsed() < HANG, "the pool does not fill");
            std::thread::sleep(SHORTEST_GAP.max(started.elapsed() / 4));
        }
        Ok(())
    }
}

/// Each state is a durable snapshot.
impl Rollout for Sandbox<'_> {
    fn source(&self) -> &dyn Child {
        self
    }

    fn step(&mut self, children: usize) -> Result<Children<'_>> {
        self.branch()?;
        self.server.spawn_from(&self.last_tag().context("there is no BRANCH")?, children)
    }

    fn roll_back(&mut self, step: usize) -> Result<()> {
        self.server.client.rollback(&self.id, &self.tags.lock().unwrap()[step])?;
        Ok(())
    }
}

pub struct Sandbox<'a> {
    server: &'a Server,
    pub id: String,
    pid: Option<u32>,
    /// Of its BRANCHes. They go with it.
    tags: Mutex<Vec<String>>,
    is_kept: bool,
}

impl Sandbox<'_> {
    fn path(&self, rest: &str) -> String {
        format!("/v1/sandboxes/{}/{rest}", self.id)
    }

    pub fn fork(&self) -> Result<Self> {
        Ok(self.server.start(&self.path("fork"), &json!({ "n": 1 }))?.remove(0))
    }

    pub fn suspend(&self) -> Result<()> {
        let reply: Value = self.server.post(&self.path("suspend"), &json!({}))?;
        ensure!(reply["status"] == "suspended", "a suspend gave {reply}");
        Ok(())
    }

    /// Leaves the sandbox to the daemon, and returns its id.
    pub fn keep(mut self) -> String {
        self.is_kept = true;
        self.id.clone()
    }

    pub fn last_tag(&self) -> Option<String> {
        self.tags.lock().unwrap().last().cloned()
    }
}

impl Child for Sandbox<'_> {
    fn eval(&self, code: &str) -> Result<String> {
        let body = json!({ "code": code, "timeout_secs": HANG.as_secs() / 2 });
        let reply: Value = self.server.post(&self.path("eval"), &body)?;
        Ok(reply["result"].as_str().with_context(|| format!("{code} gave {reply}"))?.into())
    }

    fn branch(&self) -> Result<Branched> {
        let saved: Saved = self.server.post(&self.path("branch"), &json!({ "mode": "diff" }))?;
        self.tags.lock().unwrap().push(saved.tag);
        let micros = saved.pause_us.or(saved.pause_ms.map(|ms| ms * 1000));
        let (micros, bytes) =
            micros.zip(saved.diff_physical_bytes).context("a BRANCH has no figures")?;
        Ok(Branched { pause: Duration::from_micros(micros), bytes })
    }

    fn pid(&self) -> Option<u32> {
        self.pid.filter(|_| self.server.name == OFFSHOOT)
    }
}

impl Drop for Sandbox<'_> {
    fn drop(&mut self) {
        if self.is_kept {
            return;
        }
        let client = &self.server.client;
        let _ = client.kill(&self.id);
        for tag in self.tags.get_mut().unwrap().iter().rev() {
            let _ = client.delete_snapshot(tag, &Default::default());
        }
    }
}
