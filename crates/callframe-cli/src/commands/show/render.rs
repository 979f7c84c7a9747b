//! Frames and their steps, as text or SVG.

use std::io::{self, Write};
use std::path::Path;

use super::{Shown, words};
use crate::drawing::svg::{self, Panel, SvgPanel};
use crate::drawing::{DrawingArgs, Picture, wrapped};
use crate::output::{BOLD, DIM, plain};

const SENTENCE_WIDTH: usize = 96;

pub fn text(out: &mut impl Write, frames: &[Shown], named: &Path, args: DrawingArgs) -> io::Result<()> {
    for (at, Shown { frame, holder, parameters, result, steps }) in frames.iter().enumerate() {
        let gap = if at > 0 { "\n" } else { "" };
        let member = holder.within(named).map(|name| format!("  in {}", plain(&name))).unwrap_or_default();
        let (title, subtitle) = (words::title(frame), words::subtitle(frame));
        writeln!(out, "{gap}{BOLD}{}{BOLD:#}{member}  {}\n", plain(&title), plain(&subtitle))?;
        if let Some(steps) = steps {
            for (heading, sentence, picture) in words::steps(frame, steps) {
                writeln!(out, "{BOLD}{}{BOLD:#}", plain(&heading))?;
                wrapped(&plain(sentence), SENTENCE_WIDTH).iter().try_for_each(|line| writeln!(out, "   {line}"))?;
                picture.write_text(out, args)?;
                writeln!(out)?;
            }
            words::steps_left_out(steps).iter().try_for_each(|line| writeln!(out, "{line}"))?;
        } else if !frame.slots.is_empty() {
            Picture::of(frame).folded().write_text(out, args)?;
        }
        writeln!(out, "{}", words::totals(frame))?;
        if let Some(line) =
            parameters.as_deref().zip(result.as_ref()).and_then(|(all, result)| words::arrivals(all, result))
        {
            writeln!(out, "{}", plain(&line))?;
        }
        words::caveats(frame).iter().try_for_each(|line| writeln!(out, "{DIM}{line}{DIM:#}"))?;
    }
    Ok(())
}

pub fn svg(frames: &[Shown]) -> String {
    let section = |Shown { frame, steps, .. }: &Shown| {
        let mut panels: Vec<Panel> = match steps {
            Some(steps) => words::steps(frame, steps)
                .map(|(title, sentence, picture)| Panel {
                    title,
                    caption: sentence.into(),
                    picture,
                    footer: String::new(),
                })
                .collect(),
            None => {
                let (picture, footer) = (Picture::of(frame).folded(), words::totals(frame));
                // Lines break only at the commas.
                let footer = footer.replace(' ', "\u{a0}").replace(",\u{a0}", ", ");
                vec![Panel { title: String::new(), caption: String::new(), picture, footer }]
            }
        };
        if let Some(last) = panels.last_mut() {
            let notes = steps.as_ref().and_then(words::steps_left_out).into_iter().chain(words::caveats(frame));
            let separator = if last.footer.is_empty() { "" } else { ". " };
            let notes = notes.collect::<Vec<_>>().join(" ");
            last.footer.extend((!notes.is_empty()).then(|| format!("{separator}{notes}")));
        }
        SvgPanel { title: words::title(frame), subtitle: words::subtitle(frame), panels }
    };
    svg::document(&frames.iter().map(section).collect::<Vec<_>>())
}
