#![no_main]

use softhca_fuzz::PACKET;

libfuzzer_sys::fuzz_target!(init: PACKET.write_seeds(), |input: &[u8]| {
    (PACKET.check)(input);
});
