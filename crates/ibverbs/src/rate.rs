//! Conversions between `enum ibv_rate`, Mb/s and multiples of 2.5 Gb/s.

use std::ffi::c_int;

use softhca_types::Rate;

fn convert(rate: u32, unit: fn(Rate) -> Option<u32>) -> c_int {
    let rate = u8::try_from(rate).ok().map(Rate);
    rate.and_then(unit).map_or(-1, u32::cast_signed)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_rate_to_mult(rate: u32) -> c_int {
    convert(rate, Rate::multiple)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_rate_to_mbps(rate: u32) -> c_int {
    convert(rate, Rate::line_mbps)
}

#[unsafe(no_mangle)]
extern "C" fn mult_to_ibv_rate(multiple: u32) -> u32 {
    Rate::from_multiple(multiple).0.into()
}

#[unsafe(no_mangle)]
extern "C" fn mbps_to_ibv_rate(mbps: u32) -> u32 {
    Rate::from_line_mbps(mbps).0.into()
}
