//! How the daemon ends: by a signal, or because a request has stopped its runtime.

use std::cell::Cell;
use std::time::Duration;
use std::{io, process};

use offshoot::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
    /// Only an emulated host needs it, where a daemon that just dies takes its workspaces along.
    hang_up: Option<Signal>,
    is_lasting: bool,
    is_in_pod: bool,
}

enum Order {
    /// End the running sandboxes, and suspend the workspaces.
    Stop,
    /// Leave the sandboxes to the next daemon.
    Detach,
}

impl Signals {
    /// `is_lasting` says whether sandboxes can outlast this daemon.
    pub fn catch(is_lasting: bool, is_in_pod: bool) -> io::Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hang_up: (!is_lasting).then(|| signal(SignalKind::hangup())).transpose()?,
            is_lasting,
            is_in_pod,
        })
    }

    /// Returns when the runtime has ended. `status` is then the status to exit with.
    pub async fn end(mut self, runtime: &Runtime, status: &Cell<i32>) {
        let (is_lasting, is_in_pod) = (self.is_lasting, self.is_in_pod);
        loop {
            let order = tokio::select! {
                order = self.next() => order,
                () = runtime.stopped() => break,
            };
            let obey = async {
                // Every process of a pod ends with it.
                if is_in_pod {
                    status.set((runtime.suspend_all_and_end().await > 0).into());
                    return true;
                }
                if let Order::Stop = order {
                    let Err(error) = runtime.stop().await else { return true };
                    if !is_lasting && !has_ended(runtime).await {
                        serve_on(&error.to_string());
                        return false;
                    }
                    tracing::error!(
                        "cannot stop, so all sandboxes are left to the next daemon: {error}"
                    );
                    status.set(1);
                }
                runtime.detach().await;
                true
            };
            let is_over = tokio::select! {
                is_over = obey => is_over,
                () = self.exit_at_the_next() => true,
            };
            if is_over {
                break;
            }
        }
        // The last replies are still being sent.
        tokio::spawn(async move { self.exit_at_the_next().await });
    }

    async fn next(&mut self) -> Order {
        tokio::select! {
            _ = self.interrupt.recv() => Order::Stop,
            _ = self.terminate.recv() => if self.is_lasting { Order::Detach } else { Order::Stop },
            Some(()) = async { self.hang_up.as_mut()?.recv().await } => Order::Stop,
        }
    }

    async fn exit_at_the_next(&mut self) {
        self.next().await;
        tracing::error!("exiting at once, for a signal that came while the daemon was stopping");
        process::exit(1)
    }
}

/// A stop can also fail in its last steps, from which there is no way back.
async fn has_ended(runtime: &Runtime) -> bool {
    tokio::time::timeout(Duration::ZERO, runtime.stopped()).await.is_ok()
}

/// An emulated host ends with its daemon, and the workspace would be lost with it.
fn serve_on(why: &str) {
    tracing::error!("cannot stop, and so serves on: {why}");
    if let Err(error) = offshoot_emulate::tell_stop_failed(why) {
        tracing::error!("cannot tell the outer host that the stop has failed: {error}");
    }
}
