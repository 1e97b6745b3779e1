#![no_main]

use softhca_fuzz::WQE;

libfuzzer_sys::fuzz_target!(init: WQE.write_seeds(), |input: &[u8]| {
    (WQE.check)(input);
});
