#![no_main]

use softhca_fuzz::UCMA;

libfuzzer_sys::fuzz_target!(init: UCMA.write_seeds(), |input: &[u8]| {
    (UCMA.check)(input);
});
