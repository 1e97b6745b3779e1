//! From a call site to its function, file and line.

use std::cell::RefCell;

use addr2line::Loader;
use elf::ElfStream;
use elf::endian::AnyEndian;
use rustc_hash::FxHashMap;
use softhca_control::Report;
use softhca_fault::CallSite;

/// Files whose functions stand between a program and the device: in C, inline ones, and in Rust,
/// the provider's and the standard library's.
const WRAPPERS: [&str; 5] = [
    "infiniband/verbs.h",
    "rdma/rdma_verbs.h",
    "rdma/rdma_cma.h",
    "crates/provider/src/",
    "/rustc/",
];

/// A file's debugging information.
struct Object {
    loader: Loader,
    /// What to add to an offset to get an address in that.
    shift: u64,
    /// The size of each exported symbol, by its address.
    sizes: FxHashMap<u64, u64>,
}

thread_local! {
    static OBJECTS: RefCell<FxHashMap<String, Option<Object>>> = RefCell::default();
}

/// As much as the program's debugging information or symbols say, of up to `depth` functions.
pub(crate) fn describe(site: &CallSite, depth: usize) -> String {
    let places = Vec::from_iter(places(site).take(depth).map(|(text, _)| text));
    match places.is_empty() {
        true => site.place.clone(),
        false => places.join(" under "),
    }
}

/// Gives a report's sources their lines, and drops those of programs that were built without `-g`.
pub(crate) fn add_lines(report: &mut Report) {
    report.sources.retain_mut(|reported| {
        let lines = places(&reported.source.site).take_while(|(_, is_line)| *is_line);
        let lines = Vec::from_iter(lines.take(2).map(|(text, _)| text));
        reported.line = Some(lines.join(" under "));
        !lines.is_empty()
    });
}

/// Each with whether it has a line. The C library's are of no interest.
fn places(site: &CallSite) -> impl Iterator<Item = (String, bool)> {
    let frames = site
        .frames
        .iter()
        .filter(|(path, _)| !path.contains("/libc.so"));
    frames.flat_map(|(path, offset)| {
        with_object(path, |object| locate(object, path, *offset as u64)).unwrap_or_default()
    })
}

/// The symbol at or before an offset in a file.
pub(crate) fn symbol(path: &str, offset: usize) -> Option<String> {
    with_object(path, |object| {
        let address = (offset as u64).wrapping_add(object.shift);
        object.loader.find_symbol(address).map(Into::into)
    })
}

fn with_object<T>(path: &str, look: impl FnOnce(&Object) -> Option<T>) -> Option<T> {
    OBJECTS.with_borrow_mut(|objects| {
        let object = objects.entry(path.into()).or_insert_with(|| load(path));
        look(object.as_ref()?)
    })
}

fn load(path: &str) -> Option<Object> {
    // Opening a FIFO would block.
    std::fs::metadata(path)
        .ok()
        .filter(std::fs::Metadata::is_file)?;
    let mut elf = ElfStream::<AnyEndian, _>::open_stream(std::fs::File::open(path).ok()?).ok()?;
    let first = (elf.segments().iter()).find(|segment| segment.p_type == elf::abi::PT_LOAD)?;
    let shift = first.p_vaddr.wrapping_sub(first.p_offset);
    let exported = (elf.dynamic_symbol_table().ok()?.into_iter()).flat_map(|(symbols, _)| symbols);
    Some(Object {
        loader: Loader::new(path).ok()?,
        shift,
        sizes: FxHashMap::from_iter(exported.map(|symbol| (symbol.st_value, symbol.st_size))),
    })
}

/// The function at an offset, and those that it is inlined in.
fn locate(object: &Object, path: &str, offset: u64) -> Option<Vec<(String, bool)>> {
    let (loader, address) = (&object.loader, offset.wrapping_add(object.shift));
    let (mut frames, mut places, mut has_lines) =
        (loader.find_frames(address).ok()?, Vec::new(), false);
    while let Some(frame) = frames.next().ok()? {
        let Some((file, line)) = frame.location.and_then(|it| it.file.zip(it.line)) else {
            continue;
        };
        has_lines = true;
        if !WRAPPERS.iter().any(|wrapper| file.contains(wrapper)) {
            let function = frame
                .function
                .as_ref()
                .and_then(|name| name.demangle().ok());
            let (file, function) = (file.rsplit('/').next()?, function.unwrap_or("?".into()));
            places.push((format!("{file}:{line} ({function})"), true));
        }
    }
    if let Some(symbol) = loader.find_symbol_info(address)
        && !(has_lines || symbol.name().starts_with("ibv_") || symbol.name() == "_start")
    {
        let place = format!("{}+{offset:#x}", path.rsplit('/').next()?);
        let function = addr2line::demangle_auto(symbol.name().into(), None);
        // In a stripped file, the nearest symbol is often that of another function.
        let text = match object.sizes.get(&symbol.address()) {
            Some(size) if address - symbol.address() >= *size => place,
            _ => format!("{place} ({function})"),
        };
        places.push((text, false));
    }
    Some(places)
}
