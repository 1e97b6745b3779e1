//! Builds `libibverbs.so.1`, which the binary embeds.
//!
//! rustc cannot give the symbols of a `cdylib` versions, and programs ask for them by version. So
//! a nested cargo builds `softhca-ibverbs` as a static library, and the C compiler links that.

use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() {
    let out = PathBuf::from(var("OUT_DIR"));
    let library = out.join("libibverbs.so.1");
    watch(Path::new("build.rs"));
    if cfg!(clippy) {
        // Clippy makes no binary, and keeps its output apart from that of builds.
        fs::write(&library, []).expect("OUT_DIR is writable");
    } else {
        let workspace = Path::new(&var("CARGO_MANIFEST_DIR")).join("..");
        let archive = compile(&workspace, &out);
        link(&archive, &version_script(&workspace, &out), &library);
    }
    let mut hasher = DefaultHasher::new();
    hasher.write(&fs::read(&library).expect("the linker wrote the library"));
    let hash = hasher.finish();
    println!("cargo::rustc-env=SOFTHCA_LIBRARY_HASH={hash:016x}");
}

fn var(name: &str) -> String {
    env::var(name).unwrap_or_else(|error| panic!("{name}: {error}"))
}

fn watch(path: &Path) {
    println!("cargo::rerun-if-changed={}", path.display());
}

fn run(command: &mut Command) {
    let status = command.status();
    let succeeded = status.as_ref().is_ok_and(|status| status.success());
    assert!(succeeded, "{command:?}: {status:?}");
}

fn compile(workspace: &Path, out: &Path) -> PathBuf {
    // The outer target directory is locked. OUT_DIR is renamed whenever this package's
    // dependencies change, so a directory beside it saves building from nothing each time.
    let beside = out.ancestors().nth(2).expect("OUT_DIR is absolute");
    let target_dir = beside.join("softhca-library");
    let (target, profile) = (var("TARGET"), var("PROFILE"));
    run(Command::new(var("CARGO"))
        .current_dir(workspace)
        .args(["rustc", "--locked", "--package", "softhca-ibverbs"])
        .args(["--crate-type", "staticlib", "--target", &target])
        .args((profile == "release").then_some("--release"))
        .env("CARGO_TARGET_DIR", &target_dir)
        .env("CARGO_BUILD_BUILD_DIR", &target_dir)
        .env("CARGO_PROFILE_DEV_DEBUG", "false"));

    let archive = target_dir.join(format!("{target}/{profile}/libsofthca_ibverbs.a"));
    let rule = fs::read_to_string(archive.with_extension("d")).expect("cargo lists the sources");
    for source in rule.replace("\\ ", "\0").split_whitespace().skip(1) {
        let source = source.replace('\0', " ");
        watch(Path::new(&source));
        if let Some(package) = source.strip_suffix("src/lib.rs") {
            watch(&Path::new(package).join("Cargo.toml"));
        }
    }
    watch(&workspace.join("Cargo.toml"));
    watch(&workspace.join("Cargo.lock"));
    archive
}

/// Adds an empty node for each version that a program may ask for and the script lacks.
fn version_script(workspace: &Path, out: &Path) -> PathBuf {
    let source = workspace.join("crates/ibverbs/libibverbs.map");
    watch(&source);
    let mut script = fs::read_to_string(source).expect("the version script is readable");
    let public = (0..=40).map(|minor| format!("IBVERBS_1.{minor} {{"));
    let private = (25..=99).map(|number| format!("IBVERBS_PRIVATE_{number} {{"));
    for node in public.chain(private) {
        if !script.contains(&node) {
            script += &format!("{node}}};\n");
        }
    }
    let path = out.join("libibverbs.map");
    fs::write(&path, script).expect("OUT_DIR is writable");
    path
}

fn link(archive: &Path, script: &Path, library: &Path) {
    let linker = env::var("RUSTC_LINKER").unwrap_or("cc".into());
    run(Command::new(linker)
        .args(["-shared", "-o"])
        .arg(library)
        .args(["-Xlinker", "--version-script", "-Xlinker"])
        .arg(script)
        // nodelete: fork handlers and patched tables point into the library for good.
        .arg("-Wl,-soname,libibverbs.so.1,-z,nodelete,-z,defs,-z,now,-z,noexecstack")
        .arg("-Wl,--gc-sections,--strip-debug,-Bsymbolic-functions,--whole-archive")
        .arg(archive)
        .arg("-Wl,--no-whole-archive,--as-needed")
        .args(["-lgcc_s", "-lpthread", "-ldl", "-lrt", "-lutil", "-lm"]));
}
