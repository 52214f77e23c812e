//! A Node addon with one function, `reseed`. `build.rs` compiles it.
//!
//! All of Node's secrets come from OpenSSL's generator: random bytes, keys and TLS handshakes.
//! OpenSSL renews that when the process id changes, which a child's does not, and JavaScript has no
//! way to ask. The addon links to nothing, and finds these functions in whichever Node loads it.

#![no_std]

use core::ffi::{c_char, c_int, c_uint, c_void};
use core::ptr::{null, null_mut};

/// An environment, a value or a call of Node-API.
type Handle = *mut c_void;
type Callback = extern "C" fn(Handle, Handle) -> Handle;

unsafe extern "C" {
    safe fn abort() -> !;
    fn getrandom(buffer: *mut u8, len: usize, flags: c_uint) -> isize;
    fn RAND_seed(buffer: *const u8, len: c_int);
    fn napi_get_boolean(env: Handle, value: bool, result: *mut Handle) -> c_int;
    fn napi_set_named_property(env: Handle, on: Handle, name: *const c_char, to: Handle) -> c_int;
    fn napi_create_function(
        env: Handle,
        name: *const c_char,
        name_len: usize,
        callback: Callback,
        data: *mut c_void,
        result: *mut Handle,
    ) -> c_int;
}

/// Gives whether it worked. Each thread's generator follows the primary one that this seeds.
extern "C" fn reseed(env: Handle, _call: Handle) -> Handle {
    let (mut seed, mut result) = ([0; 48], null_mut());
    // SAFETY: the pointers are to these locals, with their lengths, and `env` is Node's.
    unsafe {
        let is_fresh = getrandom(seed.as_mut_ptr(), seed.len(), 0) == seed.len() as isize;
        RAND_seed(seed.as_ptr(), seed.len() as c_int);
        napi_get_boolean(env, is_fresh, &raw mut result);
    }
    result
}

#[unsafe(no_mangle)]
extern "C" fn napi_register_module_v1(env: Handle, exports: Handle) -> Handle {
    let mut function = null_mut();
    // SAFETY: both handles are Node's. After a failure `reseed` is missing, and calling it throws.
    unsafe {
        napi_create_function(env, null(), 0, reseed, null_mut(), &raw mut function);
        napi_set_named_property(env, exports, c"reseed".as_ptr(), function);
    }
    exports
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    abort()
}
