#![no_main]

use softhca_fuzz::CONTROL;

libfuzzer_sys::fuzz_target!(init: CONTROL.write_seeds(), |input: &[u8]| {
    (CONTROL.check)(input);
});
