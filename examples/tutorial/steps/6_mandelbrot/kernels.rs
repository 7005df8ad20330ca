use kernweave::prelude::*;

const PIXEL_SIZE: f32 = 0.004;
pub const MAX_STEPS: u32 = 200;

/// How many steps of `z = z² + c` take a pixel's point out of the circle of radius 2.
#[device]
pub fn steps_to_escape(row: usize, column: usize) -> u32 {
    let (c_re, c_im) = (column as f32 * PIXEL_SIZE - 2.25, 1.2 - row as f32 * PIXEL_SIZE);
    let (mut re, mut im, mut steps) = (0.0_f32, 0.0_f32, 0_u32);
    while steps < MAX_STEPS && re * re + im * im <= 4.0 {
        let next_re = re * re - im * im + c_re;
        im = 2.0 * re * im + c_im;
        re = next_re;
        steps += 1;
    }
    steps
}

#[kernel]
pub fn mandelbrot(steps: &mut Out<u32, 2>, [row, column]: Index2) {
    steps[[row, column]] = steps_to_escape(row, column);
}
