//! The rules of `docs/internals/architecture.md` that the compiler does not check.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use crate::harness::checkout;

/// The source of each module below a directory, by its path in the crate.
fn modules(directory: &Path, path: &[String]) -> BTreeMap<Vec<String>, String> {
    let mut found = BTreeMap::new();
    for file in fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        let name = file.file_stem().unwrap().to_str().unwrap();
        let is_parent = ["mod", "lib", "main"].contains(&name);
        let own = if is_parent {
            path.to_vec()
        } else {
            [path, &[name.into()]].concat()
        };
        if file.is_dir() {
            found.extend(modules(&file, &own));
        } else if file.extension().is_some_and(|extension| extension == "rs") {
            found.insert(own, fs::read_to_string(file).unwrap());
        }
    }
    found
}

/// For each module, those that its `use` lines name. A child may use the types of its parents.
fn imports(sources: &str) -> BTreeMap<Vec<String>, BTreeSet<Vec<String>>> {
    let mut modules = modules(&checkout(sources), &[]);
    // A binary is a crate of its own.
    modules.retain(|path, _| path.first().is_none_or(|first| first != "bin"));
    let target = |own: &Vec<String>, line: &str| {
        let mut path = own.clone();
        for word in line
            .split_once("use ")
            .filter(|(before, _)| !before.contains([' ', '/']))?
            .1
            .split("::")
        {
            match word.trim_end_matches(';') {
                "crate" => path.clear(),
                "super" => drop(path.pop()),
                "self" => {}
                word if modules.contains_key(&[&path[..], &[word.into()]].concat()) => {
                    path.push(word.into())
                }
                _ => break,
            }
        }
        Some(path).filter(|path| !own.starts_with(path))
    };
    let of = |(own, text): (&Vec<String>, &String)| {
        (
            own.clone(),
            text.lines().filter_map(|line| target(own, line)).collect(),
        )
    };
    modules.iter().map(of).collect()
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    for sources in [
        "crates/hca/src",
        "crates/fabric/src",
        "crates/fault/src",
        "crates/check/src",
        "crates/sim/src",
        "emu-daemon/src",
        "emu-daemon/src/bin/softhca",
    ] {
        let mut left = imports(sources);
        assert!(left.values().any(|imports| !imports.is_empty()));
        while let Some(free) = left.keys().find(|module| {
            let is_imported = left.values().any(|imports| imports.contains(*module));
            !is_imported
                || left[*module]
                    .iter()
                    .all(|import| !left.contains_key(import))
        }) {
            left.remove(&free.clone());
        }
        assert!(left.is_empty(), "{sources}: {:?}", left.keys());
    }
}

#[test]
fn the_logic_has_no_socket_thread_or_clock() {
    for package in ["wire", "hca", "cm", "fault", "check", "fabric"] {
        for (module, text) in modules(&checkout("crates").join(package).join("src"), &[]) {
            for word in [
                "UdpSocket",
                "std::thread",
                "std::fs",
                "Instant::now",
                "SystemTime",
                "RandomState",
                "rustix",
                "tokio",
            ] {
                assert!(
                    !text.contains(word),
                    "{package}::{} has {word}",
                    module.join("::")
                );
            }
        }
    }
}
