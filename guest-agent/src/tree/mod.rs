//! Files and trees as tar streams, for copies into and out of a guest.
//!
//! An archive is untrusted. Unpacking follows no symbolic link below its destination, and replaces
//! each file whole or not at all.

mod pack;
mod replacement;
mod unpack;

pub use pack::pack;
pub use replacement::Replacement;
pub use unpack::Destination;

#[cfg(test)]
mod tests;
