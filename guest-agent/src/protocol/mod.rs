//! The messages between the host and the agent.
//!
//! The host connects to [`AGENT_PORT`] and sends [`Request`]s, one at a time. Each gets any number
//! of [`Reply::Stdout`] and [`Reply::Stderr`], then one other reply. Calls that overlap use a
//! connection each. Some requests take their connection over, as each says.
//!
//! # Versions
//!
//! A snapshot holds the agent that it was built with, so the host meets agents of every version.
//! An agent stamps its own version on each frame that it sends. The host learns that version at
//! boot, from the reply to a frame of [`crate::frame::FIRST_VERSION`], and records it with every
//! snapshot of that guest. From then on it stamps the guest's version on its own frames, and sends
//! no request that [needs](Request::needs) a later one.
//!
//! # Adding a feature
//!
//! 1. Append a variant to [`Request`]. postcard is positional, so never change, remove or reorder
//!    a variant or a field. A request that needs one more field becomes a new variant.
//! 2. If it needs a new [`Reply`], append that too, and send it only in answer to the new request.
//! 3. Raise [`crate::frame::VERSION`], unless no release has that version yet.
//! 4. Name the feature and its version in [`Request::needs`], and pin its bytes in the tests of
//!    [`crate::frame`].

pub mod compare;
pub mod files;
pub mod folder;
pub mod jobs;
pub mod watch;

use std::net::Ipv4Addr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The vsock port on which the agent listens.
pub const AGENT_PORT: u32 = 1024;
/// The host's vsock port that the agent dials, once, to say that it listens.
pub const READY_PORT: u32 = 1025;

/// Every guest has this address, behind a gateway of its own.
pub const GUEST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 42, 0, 2);
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 42, 0, 1);
/// A guest's name while its snapshot is being built.
pub const BUILD_HOSTNAME: &str = "offshoot";

/// The most bytes in one [`Input::Data`], and in one piece of output.
pub const CHUNK: usize = 128 << 10;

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
    /// Answered by [`Reply::Started`], or by [`Reply::Exited`] if the program cannot be run. From
    /// then on [`Input`] goes in and output comes out, until [`Reply::Exited`]. If the connection
    /// breaks, as it does in a child, the process runs on.
    Start(Start),
    /// For the process of a [`Request::Start`]. Answered by [`Reply::Done`] or [`Reply::Missing`].
    Control(u32, Control),
    /// Connect to this TCP port of the guest. After [`Reply::Done`], the connection carries its bytes.
    Dial(u16),
    Files(files::Request),
    /// Mount a host folder, unless it is mounted. After [`Reply::Done`], the agent sends
    /// [`folder::Call`]s on the connection.
    ServeFolder(folder::Mount),
    Jobs(jobs::Request),
    Watch(watch::Request),
    /// Interrupt the eval that is running, or by force end the interpreter. Answered by [`Reply::Done`].
    Interrupt {
        force: bool,
    },
    /// Like [`Request::Files`], with only the rights of this `user` or `user:group`, who owns what
    /// is made. What the user may not do is answered by [`Reply::Denied`].
    FilesAs(String, files::Request),
    /// Sent on the connection of an exec before its last reply, to end the command and its
    /// descendants. It has no reply of its own, and the connection is not used again. A connection
    /// that only breaks ends nothing, since that happens in every child.
    Cancel,
    /// Like [`Request::Exec`], but half of the `output_limit` goes to the end of each stream.
    ExecKeepingTail(Exec),
    Compare(compare::Request),
}

/// Something that the first agents could not do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Feature {
    /// The first version that has it.
    pub since: u16,
    /// What a user calls it.
    pub name: &'static str,
}

impl Request {
    /// Returns the feature that an agent must have for this request, or `None` if every agent will do.
    pub fn needs(&self) -> Option<Feature> {
        // There is no wildcard, so that a new request does not compile until it is listed.
        match self {
            Self::Ping
            | Self::Warm(_)
            | Self::Refresh(_)
            | Self::Exec(_)
            | Self::Eval(_)
            | Self::Start(_)
            | Self::Control(..)
            | Self::Dial(_)
            | Self::ServeFolder(_)
            | Self::Watch(_)
            | Self::Interrupt { .. } => None,
            Self::Files(request) => request.action.needs(),
            Self::FilesAs(_, request) => {
                request.action.needs().or(Some(Feature { since: 2, name: "as_user" }))
            }
            Self::Jobs(request) => request.needs(),
            Self::Cancel => Some(Feature { since: 3, name: "cancelling a command" }),
            Self::ExecKeepingTail(_) => Some(Feature { since: 3, name: "keep_tail" }),
            Self::Compare(_) => Some(Feature { since: 4, name: "diff and merge" }),
        }
    }
}

/// A stream into the guest. One that stops without its end is broken.
#[derive(Debug, Serialize, Deserialize)]
pub enum Input {
    Data(#[serde(with = "serde_bytes")] Vec<u8>),
    End,
}

/// An [`Input`] whose data stays at the end of its frame.
#[derive(Debug, Deserialize)]
pub enum BorrowedInput<'a> {
    Data(&'a [u8]),
    End,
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
    /// The file, process or listener that the request names is not there.
    Missing(String),
    /// With the process's id.
    Started(u32),
    Entries(Vec<files::Entry>),
    /// The id and the note of each.
    Jobs(Vec<(u32, String)>),
    Changes(Vec<watch::Change>),
    /// The user of a [`Request::FilesAs`] may not do that.
    Denied(String),
    Job(jobs::Status),
    JobList(Vec<jobs::Status>),
    Compared(compare::Reply),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Warm {
    /// Variables for the interpreter and for every command.
    pub env: Vec<(String, String)>,
    /// `None` for an image that only runs commands.
    pub interpreter: Option<Interpreter>,
    /// Where and as whom the interpreter runs, and commands that do not say.
    pub cwd: Option<String>,
    pub user: Option<String>,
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
    Node,
}

impl Language {
    /// As a recipe spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Python => "python",
            Self::Node => "node",
        }
    }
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
    /// Whether to have routes. This only makes programs fail quickly: the policy is kept outside.
    pub online: bool,
    /// Whether the source may have had connections through its link, which are to be ended.
    pub was_linked: bool,
    /// The host folders that stay mounted.
    pub mounts: Vec<folder::Mount>,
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

#[derive(Debug, Serialize, Deserialize)]
pub struct Start {
    /// Its `stdin` comes before all [`Input`].
    pub exec: Exec,
    pub streams: Streams,
}

/// What a process's standard streams are.
#[derive(Debug, Serialize, Deserialize)]
pub enum Streams {
    Pipes,
    Terminal(WindowSize),
    /// No input, and output to this file of the guest.
    Log(String),
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct WindowSize {
    pub cols: u16,
    pub rows: u16,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Control {
    /// To the process and its group.
    Signal(i32),
    Resize(WindowSize),
    /// End the process and all its descendants.
    Kill,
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
