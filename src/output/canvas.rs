//! An image in memory: pixels, text, and saving as PNG.

use std::fs;
use std::path::Path;

use anyhow::Result;
use noto_sans_mono_bitmap::{FontWeight, RasterHeight, get_raster, get_raster_width};

pub type Colour = [u8; 3];

const WEIGHT: FontWeight = FontWeight::Regular;
const FONT_SIZE: RasterHeight = RasterHeight::Size24;
const LETTER_WIDTH: usize = get_raster_width(WEIGHT, FONT_SIZE);
pub const LINE_HEIGHT: usize = FONT_SIZE.val();

/// Which part of a text is at the position given.
#[derive(Clone, Copy)]
pub enum Anchor {
    Left,
    Centre,
    Right,
}

/// Positions are `[column, row]` from the top left. Drawing beyond the edges is cut off.
pub struct Canvas {
    width: usize,
    height: usize,
    pixels: Vec<Colour>,
}

impl Canvas {
    pub fn new(width: usize, height: usize, background: Colour) -> Self {
        let pixels = vec![background; width * height];
        Self { width, height, pixels }
    }

    /// Lays `colour` over a pixel, with an `opacity` out of 255.
    pub fn blend(&mut self, [x, y]: [usize; 2], colour: Colour, opacity: u8) {
        if x < self.width && y < self.height {
            let opacity = u16::from(opacity);
            for (old, new) in self.pixels[y * self.width + x].iter_mut().zip(colour) {
                *old = ((u16::from(*old) * (255 - opacity) + u16::from(new) * opacity) / 255) as u8;
            }
        }
    }

    pub fn paint(&mut self, position: [usize; 2], colour: Colour) {
        self.blend(position, colour, u8::MAX);
    }

    /// Draws one line of ASCII text, with its top at `top`.
    pub fn text(&mut self, [x, top]: [usize; 2], anchor: Anchor, text: &str, colour: Colour) {
        let left = x.saturating_sub(match anchor {
            Anchor::Left => 0,
            Anchor::Centre => text.len() * LETTER_WIDTH / 2,
            Anchor::Right => text.len() * LETTER_WIDTH,
        });
        let letters = text.chars().filter_map(|letter| get_raster(letter, WEIGHT, FONT_SIZE));
        for (left, letter) in (left..).step_by(LETTER_WIDTH).zip(letters) {
            for (y, row) in (top..).zip(letter.rows()) {
                for (x, &opacity) in (left..).zip(row) {
                    self.blend([x, y], colour, opacity);
                }
            }
        }
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        let mut bytes = Vec::new();
        let mut encoder = png::Encoder::new(&mut bytes, self.width as u32, self.height as u32);
        encoder.set_color(png::ColorType::Rgb);
        encoder.set_compression(png::Compression::Fast);
        let mut writer = encoder.write_header()?;
        writer.write_image_data(self.pixels.as_flattened())?;
        writer.finish()?;
        Ok(fs::write(path, bytes)?)
    }
}
