//! What is asked of the daemon after a round, while no client works.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use rustix::process::Pid;
use serde_json::Value;

use super::call::{Call, Caller, Reply, label_of, name};
use super::fault::Damage;
use super::operation::{Action, Api, Kind, Operation};
use super::processes::SPARE;
use super::{processes, settle};
use crate::contender::server::Server;

/// Waits until the daemon has noticed the damage, and has restarted what asked for that.
pub fn await_recovery(caller: Caller<'_>, damage: &Damage) -> Result<()> {
    settle(caller.time_limit, || {
        // A sandbox's actor answers this only after the order to crash, if it was the one to get that.
        let asked = caller.model.on_each(|_| Action::Logs).filter(|_| damage.crashed_actor);
        let is_answer = |call: &Call| {
            matches!(call.reply, Reply::Done { .. } | Reply::Refused { status: 404, .. })
        };
        if let Some(call) = asked.map(|logs| caller.call(logs)).find(|call| !is_answer(call)) {
            return Ok(Some(format!("an actor has no successor: {call:?}")));
        }
        let killed = damage.killed_vmm.as_ref().map(|(_, pid)| *pid);
        let is_unsettled = |sandbox: &&Value| {
            sandbox["status"] == "restarting" || killed.is_some_and(|pid| sandbox["pid"] == pid)
        };
        let sandboxes = list(caller, "/v1/sandboxes")?;
        Ok(sandboxes
            .iter()
            .find(is_unsettled)
            .map(|sandbox| format!("this has not recovered: {sandbox}")))
    })
}

/// Waits until every sandbox with an idle time has been suspended. Returns how many of them ran.
pub fn await_idle(caller: Caller<'_>) -> Result<usize> {
    let idling = || {
        let mut sandboxes = list(caller, "/v1/sandboxes")?;
        sandboxes.retain(|one| one["status"] == "running" && one["idle_suspend_secs"].is_number());
        anyhow::Ok(sandboxes)
    };
    let count = idling()?.len();
    settle(caller.time_limit, || {
        Ok(idling()?.first().map(|one| format!("this is idle, and runs: {one}")))
    })?;
    Ok(count)
}

/// Gets each sandbox, and reads those that run. The suspended ones stay so for the next round.
pub fn observe(caller: Caller<'_>) -> Vec<Call> {
    let mut calls = Vec::new();
    for (&number, sandbox) in &caller.model.sandboxes {
        let call = |action| caller.call(Operation::On(number, action));
        let described = call(Action::Get(Api::Sandboxes));
        let runs = described.reply.body().is_some_and(|body| body["status"] == "running");
        calls.push(described);
        if sandbox.settings.kind != Kind::Plain {
            calls.push(call(Action::Get(sandbox.settings.kind.api())));
        }
        calls.extend(runs.then(|| call(Action::Read)));
    }
    calls
}

/// Returns the tags, once nothing is being written. Each must be bootable.
pub fn snapshots(caller: Caller<'_>) -> Result<BTreeSet<String>> {
    let mut snapshots = Vec::new();
    settle(caller.time_limit, || {
        snapshots = caller.client.snapshots()?;
        let writing = snapshots.iter().find(|snapshot| snapshot.status == "writing");
        Ok(writing.map(|snapshot| format!("{} is being written", snapshot.tag)))
    })?;
    let damaged = snapshots.iter().find(|snapshot| !snapshot.bootable);
    ensure!(damaged.is_none(), "a snapshot is damaged: {damaged:?}");
    Ok(snapshots.into_iter().map(|snapshot| snapshot.tag).collect())
}

/// The lists must have what the model has. Beyond that they may have one sandbox for each creation whose
/// answer never came, and those are deleted here.
pub fn compare_lists(caller: Caller<'_>, mut unanswered: BTreeMap<u32, Kind>) -> Result<()> {
    // In this order, one that is suspended between the two is not missed.
    let mut listed = BTreeMap::new();
    for path in ["/v1/sandboxes", "/v1/sandboxes?status=suspended"] {
        listed.extend(list(caller, path)?.into_iter().map(|one| (text(&one["id"]), one)));
    }
    for sandbox in caller.model.sandboxes.values() {
        let is_listed = listed.remove(&sandbox.id).is_some();
        ensure!(is_listed == sandbox.has_id(), "the list is wrong about {sandbox:?}");
    }

    let mut deletions = Vec::new();
    for workspace in list(caller, "/v1/workspaces")?.iter().map(|one| text(&one["name"])) {
        if !caller.model.sandboxes.keys().any(|number| name(*number) == workspace) {
            let is_explained = unanswered.keys().any(|ticket| name(*ticket) == workspace);
            ensure!(is_explained, "the workspace {workspace} should not be there");
            deletions.push(format!("/v1/workspaces/{workspace}"));
        }
    }
    for (id, sandbox) in listed {
        let kind = label_of(&sandbox).and_then(|ticket| unanswered.remove(&ticket));
        match kind.with_context(|| format!("this sandbox should not be there: {sandbox}"))? {
            Kind::Plain | Kind::E2b => deletions.push(format!("/v1/sandboxes/{id}")),
            Kind::Workspace => {}
        }
    }
    for path in deletions {
        let reply = Reply::to(caller.client, "DELETE", &path, &Value::Null);
        ensure!(reply.body().is_some(), "cannot delete {path}: {reply:?}");
    }
    Ok(())
}

/// Each sandbox that runs has one VMM. Beside those, there are only the daemon, its spawner and its pool.
pub fn compare_processes(caller: Caller<'_>, daemon: Pid) -> Result<()> {
    processes::reap_orphans(daemon);
    settle(caller.time_limit, || {
        let mut others = processes::list();
        others.remove(&daemon.as_raw_pid());
        for sandbox in caller.client.sandboxes()?.iter().filter(|one| one.status == "running") {
            if sandbox.pid.and_then(|pid| others.remove(&(pid as i32))).is_none() {
                return Ok(Some(format!("{} runs, and has no process", sandbox.id)));
            }
        }
        let in_pool = others.extract_if(.., |_, name| name == SPARE).count();
        let counted = Server::metric(caller.client, "offshoot_pool_ready")?;
        if in_pool != counted {
            return Ok(Some(format!("{in_pool} VMMs are spare, and the pool has {counted}")));
        }
        let is_clean = others.len() <= 1 && others.values().all(|name| name == "offshoot-spawn");
        Ok((!is_clean).then(|| format!("no sandbox accounts for the processes {others:?}")))
    })
}

fn list(caller: Caller<'_>, path: &str) -> Result<Vec<Value>> {
    let reply = Reply::to(caller.client, "GET", path, &Value::Null);
    reply
        .body()
        .and_then(Value::as_array)
        .cloned()
        .with_context(|| format!("{path} gave {reply:?}"))
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}
