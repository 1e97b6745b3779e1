#![no_main]

use softhca_fuzz::RULE;

libfuzzer_sys::fuzz_target!(init: RULE.write_seeds(), |input: &[u8]| {
    (RULE.check)(input);
});
