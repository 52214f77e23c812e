//! The routes that start, use and end sandboxes.

use std::time::Duration;

use offshoot::{
    Code, Command, Egress, Mount, Restart, Runtime, Sandbox, SandboxStatus, SpawnOptions,
};
use serde_json::value::RawValue;
use warp::Reply;
use warp::http::StatusCode;

use super::refusal::{Outcome, Refusal, json};
use super::request::unfit;
use super::snapshots::unix_seconds;
use crate::types::{
    self, EvalReply, EvalRequest, ExecReply, ExecRequest, Network, Pong, RollbackRequest,
    SignalRequest, SpawnRequest, StartRequest,
};

/// forkd's clients expect the field. Nothing listens there.
const GUEST_ADDR: &str = "10.42.0.2:8888";

pub async fn list(runtime: &Runtime) -> Outcome {
    describe_all(StatusCode::OK, &runtime.sandboxes().await?)
}

pub fn get(sandbox: &Sandbox) -> Outcome {
    Ok(json(StatusCode::OK, &describe(sandbox)))
}

pub async fn spawn(runtime: &Runtime, request: SpawnRequest) -> Outcome {
    let tag = request.snapshot_tag.as_ref().ok_or_else(|| unfit("missing field `snapshot_tag`"))?;
    let (tag, count, options) = (tag.parse()?, request.n, options(request)?);
    describe_all(
        StatusCode::CREATED,
        &runtime.snapshot(&tag).await?.spawn_with(count, options).await?,
    )
}

pub async fn fork(sandbox: &Sandbox, request: SpawnRequest) -> Outcome {
    describe_all(StatusCode::CREATED, &sandbox.fork_with(request.n, options(request)?).await?)
}

pub async fn kill(sandbox: &Sandbox) -> Outcome {
    sandbox.kill().await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub async fn logs(sandbox: &Sandbox) -> Outcome {
    Ok(text(sandbox.logs().await?).into_response())
}

pub async fn ping(sandbox: &Sandbox) -> Outcome {
    let pong = sandbox.ping().await?;
    let numpy_version = pong.numpy_version.unwrap_or_else(|| "not-installed".into());
    let agent_lang = pong.language.unwrap_or_else(|| "none".into());
    // The agent is PID 1, and no snapshot is taken before its warm-up is done.
    Ok(json(
        StatusCode::OK,
        &Pong { pong: true, numpy_version, pid: 1, agent_lang, warmup_ready: true },
    ))
}

pub async fn exec(sandbox: &Sandbox, request: ExecRequest) -> Outcome {
    let ExecRequest { args, timeout_secs, env, cwd, user, stdin } = request;
    let command =
        command(StartRequest { args, timeout_secs: Some(timeout_secs), env, cwd, user, pty: None });
    let output = sandbox.exec(command.stdin(stdin.unwrap_or_default())).await?;
    let reply = ExecReply {
        stdout: text(output.stdout),
        stderr: text(output.stderr),
        exit_code: output.exit_code,
        timed_out: output.timed_out,
        truncated: output.truncated,
    };
    Ok(json(StatusCode::OK, &reply))
}

pub async fn eval(sandbox: &Sandbox, request: EvalRequest) -> Outcome {
    let done = sandbox
        .eval(Code::new(request.code).timeout(Duration::from_secs(request.timeout_secs)))
        .await?;
    let reply = EvalReply {
        exit_code: done.error.is_some().into(),
        result: done.result,
        error: done.error,
        value: done.value_json.and_then(|value| RawValue::from_string(value).ok()),
        stdout: text(done.stdout),
        stderr: text(done.stderr),
        timed_out: done.timed_out,
        truncated: done.truncated,
    };
    Ok(json(StatusCode::OK, &reply))
}

pub async fn rollback(runtime: &Runtime, sandbox: &Sandbox, request: RollbackRequest) -> Outcome {
    sandbox.rollback(&runtime.snapshot(&request.tag.parse()?).await?).await?;
    get(sandbox)
}

pub async fn signal(sandbox: &Sandbox, pid: &str, request: SignalRequest) -> Outcome {
    let pid =
        pid.parse().map_err(|_| Refusal::bad_request(format!("{pid:?} is not a process id")))?;
    sandbox.process(pid).signal(request.signal).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub fn command(request: StartRequest) -> Command {
    let mut command = request
        .env
        .into_iter()
        .flatten()
        .fold(Command::new(request.args), |c, (name, value)| c.env(name, value));
    command = request.cwd.into_iter().fold(command, Command::cwd);
    command = request.user.into_iter().fold(command, Command::user);
    command =
        request.timeout_secs.map(Duration::from_secs).into_iter().fold(command, Command::timeout);
    request.pty.into_iter().fold(command, |command, size| command.terminal(size.cols, size.rows))
}

/// `None` if it says nothing.
fn egress(network: Network) -> Result<Option<Egress>, Refusal> {
    let entries = network.allow.as_deref().unwrap_or_default();
    Ok(Some(match (network.egress.as_deref(), entries) {
        (None, _) if network.allow.is_none() => return Ok(None),
        (None | Some("allow"), _) => Egress::allow(entries),
        (Some("none"), []) => Egress::None,
        (Some("public"), []) => Egress::Public,
        (Some(other @ ("none" | "public")), _) => {
            return Err(Refusal::bad_request(format!(
                r#"network: an allow list needs egress "allow", not "{other}""#
            )));
        }
        (Some(other), _) => {
            return Err(Refusal::bad_request(format!(
                r#"network: egress is "none", "public" or "allow", not {other:?}"#
            )));
        }
    }))
}

pub fn options(request: SpawnRequest) -> Result<SpawnOptions, Refusal> {
    let restart = match request.restart.as_deref() {
        None | Some("never") => Restart::Never,
        Some("on-failure") => Restart::OnFailure,
        Some(other) => {
            return Err(Refusal::bad_request(format!(
                r#"restart is "never" or "on-failure", not {other:?}"#
            )));
        }
    };
    let mut options =
        SpawnOptions::default().reseed(request.reseed.unwrap_or(true)).restart(restart);
    options = request.disk_limit_mib.into_iter().fold(options, SpawnOptions::disk_limit_mib);
    options = request.cpu_limit_percent.into_iter().fold(options, SpawnOptions::cpu_limit_percent);
    options = egress(request.network.unwrap_or_default())?
        .into_iter()
        .fold(options, SpawnOptions::egress);
    if let Some(mounts) = request.mounts {
        options = options.mounts(mounts.into_iter().map(mount));
    }
    options =
        request.env.into_iter().flatten().fold(options, |o, (name, value)| o.env(name, value));
    options =
        request.labels.into_iter().flatten().fold(options, |o, (name, value)| o.label(name, value));
    options =
        request.ttl_secs.map(Duration::from_secs).into_iter().fold(options, SpawnOptions::ttl);
    Ok(request.memory_limit_mib.into_iter().fold(options, SpawnOptions::memory_limit_mib))
}

pub fn mount(mount: types::Mount) -> Mount {
    Mount::new(mount.host, mount.guest).read_only(mount.read_only)
}

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into())
}

fn describe_all(status: StatusCode, sandboxes: &[Sandbox]) -> Outcome {
    Ok(json(status, &sandboxes.iter().map(describe).collect::<Vec<_>>()))
}

fn describe(sandbox: &Sandbox) -> types::Sandbox {
    let info = sandbox.info();
    let (egress, allow) = match info.egress {
        Egress::Allow(entries) => ("allow", Some(entries)),
        Egress::Public => ("public", None),
        _ => ("none", None),
    };
    let mount = |mount: Mount| types::Mount {
        host: mount.host.display().to_string(),
        guest: mount.guest,
        read_only: mount.read_only,
    };
    types::Sandbox {
        id: info.id.to_string(),
        snapshot_tag: info.snapshot_tag.to_string(),
        netns: None,
        guest_addr: GUEST_ADDR.into(),
        created_at_unix: unix_seconds(info.created_at),
        pid: info.pid,
        memory_limit_mib: info.memory_limit_mib,
        disk_limit_mib: info.disk_limit_mib,
        cpu_limit_percent: info.cpu_limit_percent,
        has_branched: info.branch_count > 0,
        branch_count: info.branch_count,
        last_branch_memory_path: None,
        status: match info.status {
            SandboxStatus::Running => "running",
            SandboxStatus::Restarting => "restarting",
            _ => "failed",
        }
        .into(),
        restarts: info.restarts,
        error: info.error,
        labels: info.labels,
        network: Network { egress: Some(egress.into()), allow, error: info.network_error },
        mounts: info.mounts.into_iter().map(mount).collect(),
    }
}
