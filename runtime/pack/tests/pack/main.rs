mod crashes;
mod format;
mod memory;
mod moving;
mod rig;
mod server;
mod tracer;
