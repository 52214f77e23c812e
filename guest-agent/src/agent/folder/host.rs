//! A mount's connection to the host, which is replaced in every child.

use std::fs::File;
use std::sync::{Arc, Condvar, Mutex};

use offshoot_agent::frame;
use offshoot_agent::protocol::folder::{Answer, Call};

#[derive(Default)]
pub struct Host {
    line: Mutex<Line>,
    changed: Condvar,
}

#[derive(Default)]
enum Line {
    #[default]
    Awaited,
    Open(Arc<File>),
    Closed,
}

impl Host {
    pub fn connect(&self, connection: File) {
        self.set(Line::Open(Arc::new(connection)));
    }

    pub fn close(&self) {
        self.set(Line::Closed);
    }

    pub fn is_closed(&self) -> bool {
        matches!(*self.line.lock().unwrap(), Line::Closed)
    }

    fn set(&self, line: Line) {
        *self.line.lock().unwrap() = line;
        self.changed.notify_all();
    }

    /// A call that a BRANCH cuts off is made again by the child, as if it had come just after.
    pub fn call(&self, call: &Call) -> Answer {
        loop {
            let line = self
                .changed
                .wait_while(self.line.lock().unwrap(), |line| matches!(line, Line::Awaited))
                .unwrap();
            let Line::Open(connection) = &*line else { return Err(libc::ENOTCONN) };
            let connection = Arc::clone(connection);
            drop(line);
            if let Ok(answer) =
                frame::write(&*connection, call).and_then(|()| frame::read(&*connection))
            {
                return answer;
            }
            let mut line = self.line.lock().unwrap();
            if matches!(&*line, Line::Open(current) if Arc::ptr_eq(current, &connection)) {
                *line = Line::Awaited;
            }
        }
    }
}
