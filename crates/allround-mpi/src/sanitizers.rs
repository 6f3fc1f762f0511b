//! What the sanitizers' runtimes ask of the first object that defines these names.

use std::ffi::c_char;

/// AddressSanitizer refuses to start behind any other library, which might define `malloc`. Ours define nothing that
/// it intercepts. Unlike a variable, this holds whatever a script or a launcher does to `ASAN_OPTIONS`.
#[unsafe(export_name = "__asan_default_options")]
extern "C" fn address_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}
