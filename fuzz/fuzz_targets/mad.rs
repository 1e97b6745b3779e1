#![no_main]

use softhca_fuzz::MAD;

libfuzzer_sys::fuzz_target!(init: MAD.write_seeds(), |input: &[u8]| {
    (MAD.check)(input);
});
