//! Requests about jobs: commands that belong to no connection.
//!
//! The guest keeps all that is known of a job, so a child or a later host can take it up.
//! [`super::Request::Control`] works on a job too.

use serde::{Deserialize, Serialize};

use super::Start;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Answered like [`super::Request::Start`], but the connection carries no input.
    Start {
        start: Box<Start>,
        /// For the host to find in [`super::Reply::Jobs`].
        note: String,
        /// Otherwise its input ends at once. A terminal's never does.
        takes_input: bool,
    },
    /// Answered by `Started`, the output from now on, and `Exited`. It takes its connection over.
    Attach(u32),
    /// Answered by `Jobs`.
    List,
    /// Answered by `Done`, when the job has taken the bytes or wants no more.
    Write(u32, #[serde(with = "serde_bytes")] Vec<u8>),
    /// Answered by `Done`.
    CloseInput(u32),
}
