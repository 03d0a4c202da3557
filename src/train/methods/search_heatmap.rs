//! Rank-1 for each choice of trainable sections, laid out like Table 4 of Reale et al. (2016).

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use serde::Serialize;

use crate::train::network::Sections;

const CELL_SIZE_PIXELS: (i32, i32) = (72, 34);
const BEST_CELL_COLOR: RGBColor = RGBColor(0x56, 0xb4, 0xe9);

#[derive(Clone, Debug, Serialize)]
pub struct SearchHeatmap {
    /// The rows.
    pub vis_sections: Vec<Sections>,
    /// The columns.
    pub nir_sections: Vec<Sections>,
    /// In row-major order.
    pub rank_1: Vec<f32>,
}

impl SearchHeatmap {
    pub const TITLE: &str =
        "Rank-1 in %, by trainable sections of VisNet (rows) and NIRNet (columns)";

    /// Formats the table, including its row and column labels.
    pub fn format_rows(&self) -> Vec<Vec<String>> {
        let header =
            [String::new()].into_iter().chain(self.nir_sections.iter().map(Sections::to_string));
        let row = |(sections, cells): (&Sections, &[f32])| {
            let cells = cells.iter().map(|rate| format!("{:.1}", 100.0 * rate));
            [sections.to_string()].into_iter().chain(cells).collect()
        };
        let rows = self.vis_sections.iter().zip(self.rank_1.chunks(self.nir_sections.len()));
        [header.collect()].into_iter().chain(rows.map(row)).collect()
    }

    /// Renders the table with darker cells for higher rank-1.
    pub(crate) fn render_svg(&self) -> String {
        let mut svg = String::new();
        self.draw(&mut svg).expect("drawing into a string cannot fail");
        svg
    }

    fn draw(&self, svg: &mut String) -> Result<(), Box<dyn std::error::Error>> {
        let rows = self.format_rows();
        let size = (
            CELL_SIZE_PIXELS.0 as u32 * rows[0].len() as u32,
            CELL_SIZE_PIXELS.1 as u32 * rows.len() as u32,
        );
        let area = SVGBackend::with_string(svg, size).into_drawing_area();
        let cells = area.split_evenly((rows.len(), rows[0].len()));
        let [min, max] =
            [f32::min, f32::max].map(|select| self.rank_1.iter().copied().fold(f32::NAN, select));
        let shaded = cells.chunks(rows[0].len()).skip(1).flat_map(|row| &row[1..]);
        for (cell, rate) in shaded.zip(&self.rank_1) {
            cell.fill(&BEST_CELL_COLOR.mix(f64::from((rate - min) / (max - min).max(1e-6))))?;
        }
        let style = TextStyle::from(("sans-serif", 18)).pos(Pos::new(HPos::Center, VPos::Center));
        for (cell, text) in cells.iter().zip(rows.iter().flatten()) {
            cell.draw_text(text, &style, (CELL_SIZE_PIXELS.0 / 2, CELL_SIZE_PIXELS.1 / 2))?;
        }
        Ok(area.present()?)
    }
}
