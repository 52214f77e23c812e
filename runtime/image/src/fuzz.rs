//! Entry points for the fuzzers in `fuzz/`. None may panic or hang, whatever its bytes.

use crate::accounts::Accounts;
pub use crate::debian::fuzz::package_lists;
pub use crate::dockerfile::fuzz::dockerfile;
use crate::{kernel, own_kernel, tarball};

/// A layer of a container image, or a kernel.
pub fn archive(bytes: &[u8]) {
    let mut reader = tarball::Reader::new(bytes);
    while let Ok(Some(_)) = reader.next_entry() {}
    let _ = own_kernel::unpack(kernel::payload(bytes).unwrap_or(bytes));
}

/// An image's list of users and groups. The first line is whom to look for.
pub fn accounts(text: &str) {
    let (wanted, list) = text.split_once('\n').unwrap_or(("root", text));
    let _ = Accounts::read(|_| Ok(list.into())).map(|accounts| accounts.owner(wanted));
}
