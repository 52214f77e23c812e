//! Capturing a running guest into layers, for a BRANCH, a fork or a suspend.

mod layers;
mod merge;
mod share;
mod write;

pub use self::layers::{CaptureEvent, CaptureRequest, GuestLayers, PreparedPause};
pub use self::merge::merge_now;
pub use self::write::{Capture, CaptureReport, LiveCapture};
