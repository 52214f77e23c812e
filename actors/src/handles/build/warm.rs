//! From a guest that has booted to one that is worth a snapshot.

use std::time::Duration;

use offshoot_agent::protocol::{Interpreter, Language, Request, Warm};
use offshoot_image::Service;

use crate::guest::{CallKind, RESTORE_LIMIT, console_end};
use crate::handles::Sandbox;
use crate::model::{Code, Command, Error, Result};

/// The warm-up of a Python that no recipe describes.
const OPTIONAL_NUMPY: &str = "try: import numpy, numpy as np\nexcept ImportError: pass";
/// The interpreter needs Python 3.7, which is the first that can run this.
const NEW_ENOUGH: &str = "from __future__ import annotations";
const WARM_UP_LIMIT: Duration = Duration::from_secs(600);

/// What a new guest is given before it is saved.
pub struct Warming {
    pub warm: Warm,
    pub services: Vec<Service>,
    /// Whether it gets an interpreter if it turns out to have Python.
    pub takes_python: bool,
    /// The benchmark's tiny guest is not, and has no files.
    pub is_linux: bool,
}

impl Sandbox {
    /// It has its link meanwhile, so warm-up code may use the network.
    pub(super) async fn warm(&self, warming: Warming) -> Result<()> {
        let Err(error) = self.warm_up(warming).await else { return Ok(()) };
        let why = if let Error::SandboxFailed { reason, .. } = error {
            reason
        } else {
            error.to_string()
        };
        let console = console_end(&self.logs().await.unwrap_or_default());
        Err(Error::Build(format!("cannot warm the image: {why}\n{console}")))
    }

    async fn warm_up(&self, warming: Warming) -> Result<()> {
        let Warming { mut warm, services, takes_python, is_linux } = warming;
        // A root that has no room for that is still of use without secrets.
        if is_linux && let Err(error) = self.trust_authority(&mut warm, !services.is_empty()).await
        {
            tracing::warn!("the new snapshot cannot have secrets: {error}");
        }
        // Services need the image's settings, and the warm-up may need the services.
        let mut interpreter = warm.interpreter.take();
        self.call(Request::Warm(warm), WARM_UP_LIMIT).await?;
        let mut processes = Vec::new();
        for service in &services {
            processes.push(self.start_service(service).await?);
        }
        let python = Command::new(["python3", "-Sc", NEW_ENOUGH]).timeout(RESTORE_LIMIT);
        if takes_python && interpreter.is_none() && self.exec(python).await?.exit_code == 0 {
            interpreter =
                Some(Interpreter { language: Language::Python, warm_up: OPTIONAL_NUMPY.into() });
        }
        let warm = Warm { env: Vec::new(), interpreter, cwd: None, user: None };
        self.call(Request::Warm(warm), WARM_UP_LIMIT).await?;

        // A rehearsal of what children do first brings the code for it into the shared snapshot.
        // An image may have no shell or no interpreter, so those two may fail.

        let _ = self.exec(Command::new(["sh", "-c", "env true"]).timeout(RESTORE_LIMIT)).await;
        let _ = self.eval(Code::new("[0]").timeout(RESTORE_LIMIT)).await;

        for (service, process) in services.iter().zip(processes) {
            self.release_service(service, process).await?;
        }
        // Otherwise every child would begin by clearing this connection away.
        let spare = self.connect_to_agent(CallKind::Call).await?.channel;
        let closed = tokio::time::timeout(RESTORE_LIMIT, spare.close()).await;
        closed.map_err(|_| Error::Guest("its agent does not hang up".into()))
    }
}
