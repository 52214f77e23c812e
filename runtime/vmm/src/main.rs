//! The spawner program. The library that embeds it runs it from memory.

fn main() -> Result<(), offshoot_vmm::VmmError> {
    offshoot_vmm::spawner::run()
}
