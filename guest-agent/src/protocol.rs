//! The messages between the host and the agent.
//!
//! The host connects to [`AGENT_PORT`] and sends [`Request`]s, one at a time. Each gets any number
//! of [`Reply::Stdout`] and [`Reply::Stderr`], then one other reply. Calls that overlap use a
//! connection each.
//!
//! postcard is positional and snapshots hold old agents: never change or reorder what is here.
//! Append variants, and raise [`crate::frame::VERSION`].

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The vsock port on which the agent listens.
pub const AGENT_PORT: u32 = 1024;
/// The host's vsock port that the agent dials, once, to say that it listens.
pub const READY_PORT: u32 = 1025;

/// What the agent can be asked.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Answered by [`Reply::Pong`].
    Ping,
    /// Start the interpreter of a new image. Answered by [`Reply::Done`] when it is warm.
    Warm(Warm),
    /// Make a restored guest its own machine. Answered by [`Reply::Done`].
    Refresh(Refresh),
    /// Answered by [`Reply::Exited`].
    Exec(Exec),
    /// Answered by [`Reply::Evaluated`].
    Eval(Eval),
}

/// What the agent answers.
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// The request was not carried out, for this reason.
    Refused(String),
    Done,
    Pong(Pong),
    Stdout(#[serde(with = "serde_bytes")] Vec<u8>),
    Stderr(#[serde(with = "serde_bytes")] Vec<u8>),
    Exited(Exit),
    Evaluated(Evaluation),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Warm {
    /// Variables for the interpreter and for every command.
    pub env: Vec<(String, String)>,
    /// `None` for an image that only runs commands.
    pub interpreter: Option<Interpreter>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Interpreter {
    pub language: Language,
    /// Runs each time that the interpreter starts. Its names stay in scope.
    pub warm_up: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Language {
    Python,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Refresh {
    pub clock: WallClock,
    /// Mixed into the kernel's generator.
    pub entropy: [u8; 32],
    pub hostname: String,
    /// Whether to reseed the interpreter's generators too.
    pub reseed: bool,
    /// Added to the variables that the guest already has.
    pub env: Vec<(String, String)>,
}

/// The host's date.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct WallClock {
    pub since_epoch: Duration,
    /// When that was, by the guest's own counter. It cancels the time that the request took.
    pub at: Option<TscReading>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct TscReading {
    pub ticks: u64,
    pub khz: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Exec {
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    pub cwd: Option<String>,
    /// `user` or `user:group`, by name or number.
    pub user: Option<String>,
    #[serde(with = "serde_bytes")]
    pub stdin: Vec<u8>,
    pub timeout: Duration,
    /// The most bytes to send of each stream.
    pub output_limit: u64,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Exit {
    /// The exit status, or -N for death by signal N.
    pub code: i32,
    pub timed_out: bool,
    pub truncated: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Eval {
    pub code: String,
    pub timeout: Duration,
    /// The most bytes to send of each stream, and of each text in the [`Evaluation`].
    pub output_limit: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Evaluation {
    /// The `repr` of a final expression.
    pub result: Option<String>,
    /// The same as JSON text, where it has such a form.
    pub value: Option<String>,
    pub error: Option<String>,
    pub timed_out: bool,
    pub truncated: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Pong {
    pub language: Option<Language>,
    pub numpy_version: Option<String>,
}
