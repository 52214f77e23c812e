//! A VMM's connection to its owner, and its wait for the next.

use std::fs::File;
use std::io;
use std::os::unix::net::{UnixListener, UnixStream};

use event_manager::{EventOps, EventSet, Events};

use crate::protocol::{Event, Freeze, Greeting, Request, VERSION};
use crate::wire::{self, Attached, Received};

pub struct Owner {
    /// `None` between two owners.
    control: Option<UnixStream>,
    /// Without it, the VMM ends with its owner. With the console, for the next one.
    successors: Option<(UnixListener, File)>,
    pub last_freeze: Option<Freeze>,
}

pub enum Heard {
    Request(Request, Received),
    Adopted,
    Nothing,
}

impl Owner {
    pub fn new(control: UnixStream, successors: Option<(UnixListener, File)>) -> Self {
        Self { control: Some(control), successors, last_freeze: None }
    }

    /// The one socket to wait on. So a new owner is heard only after all that the old one sent.
    pub fn events(&self, token: u32) -> Option<Events> {
        let control =
            self.control.as_ref().map(|socket| Events::with_data(socket, token, EventSet::IN));
        control
            .or_else(|| Some(Events::with_data(&self.successors.as_ref()?.0, token, EventSet::IN)))
    }

    /// If the owner has gone, [`Self::listen`] will find that out.
    pub fn tell(&self, event: &Event) {
        self.control.as_ref().map(|control| wire::send(control, event, &Attached::default()));
    }

    pub fn listen(&mut self, token: u32, ops: &mut EventOps) -> io::Result<Heard> {
        let next = match (&self.control, &self.successors) {
            (Some(control), _) => match wire::receive(control) {
                Ok((request, fds)) => return Ok(Heard::Request(request, fds)),
                Err(_) => None,
            },
            (None, Some((listener, console))) => {
                let (control, mut fds) = (listener.accept()?.0, Attached::default());
                let greeting = Greeting {
                    version: VERSION,
                    console: fds.add(console.try_clone()?),
                    last_freeze: self.last_freeze.clone(),
                };
                let _ = wire::send(&control, &greeting, &fds);
                Some(control)
            }
            (None, None) => None,
        };
        let gone = || io::Error::other("its owner has gone");
        ops.remove(self.events(token).ok_or_else(gone)?).map_err(io::Error::other)?;
        self.control = next;
        ops.add(self.events(token).ok_or_else(gone)?).map_err(io::Error::other)?;
        Ok(if self.control.is_some() { Heard::Adopted } else { Heard::Nothing })
    }
}
