//! The last moment of a process that calls `exit`.

use std::sync::OnceLock;

static HOOK: OnceLock<fn()> = OnceLock::new();

/// Unlike a handler from `atexit`, this runs after those that the program has registered, and after
/// the destructors of the libraries that depend on this one. They may all still tidy up.
#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = unload;

extern "C" fn unload() {
    HOOK.get().inspect(|hook| hook());
}

/// Has `hook` called then. There is only one.
pub(crate) fn at_unload(hook: fn()) {
    HOOK.get_or_init(|| hook);
}
