use std::f64::consts::FRAC_1_SQRT_2;

use kernweave::prelude::*;

/// `Float` covers every width, and has functions that stable Rust lacks, such as `erf`.
#[device]
fn normal_cdf<T: Float>(x: T) -> T {
    T::from_f32(0.5) * (T::ONE + (x * FRAC_1_SQRT_2.cast::<T>()).erf())
}

/// The price of a European call. A `#[device]` function may call others.
#[device]
pub fn call_price(spot: f32, strike: f32, years: f32, rate: f32, volatility: f32) -> f32 {
    let spread = volatility * years.sqrt();
    let d1 = ((spot / strike).ln() + rate * years) / spread + 0.5 * spread;
    spot * normal_cdf(d1) - strike * (-rate * years).exp() * normal_cdf(d1 - spread)
}
