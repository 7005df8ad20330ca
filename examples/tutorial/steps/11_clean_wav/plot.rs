//! Draws two spectra, one above the other.

use std::fs::File;
use std::path::Path;

use anyhow::Result;

const COLUMNS: usize = 900;
/// Of each spectrum.
const ROWS: usize = 250;
const LOWEST_HERTZ: f32 = 20.0;
const DECIBELS: f32 = 100.0;

const COLOURS: [[u8; 3]; 2] = [[214, 96, 77], [67, 147, 195]];
const GRID: [u8; 3] = [215; 3];
const PAPER: [u8; 3] = [255; 3];

/// `spectra` hold magnitudes from zero up to `highest` hertz. Both axes are logarithmic, with a line
/// at each power of ten in hertz and at every 20 dB below the loudest bin.
pub fn save(spectra: [&[f32]; 2], highest: f32, path: &Path) -> Result<()> {
    let hertz = |column: usize| {
        LOWEST_HERTZ * (highest / LOWEST_HERTZ).powf(column as f32 / COLUMNS as f32)
    };
    let loudest = spectra[0].iter().copied().fold(f32::MIN_POSITIVE, f32::max);
    let mut pixels = Vec::new();
    for (spectrum, colour) in spectra.into_iter().zip(COLOURS) {
        let bin = |column| (hertz(column) / highest * spectrum.len() as f32) as usize;
        let top_row = |column: usize| {
            let bins = spectrum.iter().take(bin(column + 1) + 1).skip(bin(column));
            -20.0 * (bins.copied().fold(0.0, f32::max) / loudest).log10() / DECIBELS * ROWS as f32
        };
        let tops: Vec<_> = (0..COLUMNS).map(top_row).collect();
        let decade = |column| hertz(column).log10().floor();
        for (row, column) in (0..ROWS).flat_map(|row| (0..COLUMNS).map(move |column| (row, column)))
        {
            let is_on_grid = row % (ROWS / 5) == 0 || decade(column) < decade(column + 1);
            let background = if is_on_grid { GRID } else { PAPER };
            pixels.extend(if row as f32 >= tops[column] { colour } else { background });
        }
    }
    let mut encoder = png::Encoder::new(File::create(path)?, COLUMNS as u32, 2 * ROWS as u32);
    encoder.set_color(png::ColorType::Rgb);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&pixels)?;
    Ok(writer.finish()?)
}
