//! Builds self-contained HTML pages, with no scripts or external resources.

use super::plot::Plot;

const HTML_HEAD: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1d2329; background: #fff; max-width: 920px; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.6rem; margin-bottom: 0 }
h2 { font-size: 1.1rem; margin: 2rem 0 .5rem }
h3 { font-size: 1rem; margin: 1.5rem 0 0 }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { text-align: left; vertical-align: top; padding: .3rem .8rem .3rem 0; border-bottom: 1px solid #e3e6ea }
th { color: #59626b; font-weight: 600 }
td { unicode-bidi: isolate }
td + td { overflow-wrap: anywhere; min-width: 5em }
.rates :is(th, td):not(:first-child) { text-align: right; width: 17% }
.rates:not(.change) td:nth-child(2), .change td:last-child { font-weight: 600 }
.plots { display: flex; flex-wrap: wrap; gap: 0 1.5rem }
svg { max-width: 100%; height: auto }
</style>"#;

/// An HTML page. All added text is escaped.
pub struct HtmlPage(Vec<String>);

impl HtmlPage {
    pub fn new(title: &str) -> Self {
        Self(vec![HTML_HEAD.into(), format_element("title", title), format_element("h1", title)])
    }

    /// Adds a heading or paragraph element.
    pub fn add_text(&mut self, tag: &'static str, text: &str) {
        self.0.push(format_element(tag, text));
    }

    pub fn add_list(&mut self, items: &[impl AsRef<str>]) {
        let items = items.iter().map(|item| format_element("li", item.as_ref()));
        self.0.push(format!("<ul>{}</ul>", items.collect::<String>()));
    }

    /// Adds a table. The class `rates` formats all columns but the first as numbers and emphasizes
    /// the first numeric column, or the last one when combined with the class `change`.
    pub fn add_table<'h, R: IntoIterator<Item: AsRef<str>>>(
        &mut self,
        class: &'static str,
        header: impl IntoIterator<Item = &'h str>,
        rows: impl IntoIterator<Item = R>,
    ) {
        let header: String = header.into_iter().map(|cell| format_element("th", cell)).collect();
        let format_row = |cells: R| {
            let cells = cells.into_iter().map(|cell| format_element("td", cell.as_ref()));
            cells.collect()
        };
        let rows = [header].into_iter().chain(rows.into_iter().map(format_row));
        let rows = rows.filter(|cells| !cells.is_empty());
        let rows: String = rows.map(|cells| format!("<tr>{cells}</tr>\n")).collect();
        self.0.push(format!("<table class=\"{class}\">\n{rows}</table>"));
    }

    /// Adds titled plots side by side, skipping empty ones.
    pub fn add_plots<'p>(&mut self, plots: impl IntoIterator<Item = (&'p str, Plot<'p>)>) {
        let rendered = plots.into_iter().map(|(title, plot)| (title, plot.render_svg()));
        self.add_svgs(rendered.filter_map(|(title, svg)| Some((title, svg?))));
    }

    /// Adds titled SVG images side by side.
    pub fn add_svgs<'p>(&mut self, svgs: impl IntoIterator<Item = (&'p str, String)>) {
        let format_section =
            |(title, svg)| format!("<section>{}{svg}</section>", format_element("h2", title));
        let sections: String = svgs.into_iter().map(format_section).collect();
        self.0.push(format!("<div class=\"plots\">{sections}</div>"));
    }

    pub fn into_html(self) -> String {
        self.0.join("\n") + "\n</html>\n"
    }
}

fn format_element(tag: &str, text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    format!("<{tag}>{text}</{tag}>")
}
