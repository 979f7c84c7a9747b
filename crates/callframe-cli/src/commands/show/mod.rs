//! `callframe show`: draws frames.

mod render;
mod words;

use std::io::Write;
use std::path::PathBuf;

use anyhow::bail;
use callframe_core::abi::placement;
use callframe_core::analysis::{Function, Program};
use callframe_core::frame::{Frame, Steps};
use clap::{Args, ValueEnum};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;

use super::Outcome;
use crate::config::ConfigArgs;
use crate::drawing::DrawingArgs;
use crate::failures::Failures;
use crate::input::{Holder, Input, InputArgs, find};
use crate::output;
use crate::progress::Bar;

/// A file with more functions than this is drawn whole only on request.
const MOST_UNASKED: usize = 50;

/// Draw the stack frame of a function
#[derive(Args)]
#[command(
    after_help = "Examples:\n  callframe show example.c\n  callframe show --steps --target i686-linux-gnu example.c main\n  callframe show /usr/lib/x86_64-linux-gnu/libc.so.6 qsort_r"
)]
pub struct Show {
    /// An object, archive, library, executable, source file or folder
    file: PathBuf,

    /// Symbols, demangled names or addresses [default: every function of a small file]
    #[arg(value_name = "FUNCTION")]
    functions: Vec<String>,

    /// Draw the frame again after each instruction that changes it
    #[arg(long)]
    steps: bool,

    /// Draw every function, however many there are
    #[arg(long, conflicts_with = "functions")]
    all: bool,

    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    format: ShowFormat,

    #[command(flatten)]
    input: InputArgs,

    #[command(flatten)]
    config: ConfigArgs,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
enum ShowFormat {
    #[default]
    Text,
    Json,
    Svg,
}

/// The output of `show`.
#[derive(Serialize, JsonSchema)]
pub struct Frames {
    frames: Vec<Shown>,
}

#[derive(Serialize, JsonSchema)]
struct Shown {
    #[serde(flatten)]
    frame: Frame,
    #[serde(flatten)]
    holder: Holder,
    /// Where each parameter arrives, if debug information gives a prototype that can be placed.
    parameters: Option<Vec<placement::PlacedValue>>,
    /// Where the result goes, under the same condition.
    result: Option<placement::PlacedValue>,
    /// Only with `--steps`.
    #[serde(flatten)]
    steps: Option<Steps>,
}

/// A function, and the index of the member that holds it.
type Chosen = (usize, Function);

impl Show {
    pub fn run(mut self, drawing: DrawingArgs) -> anyhow::Result<Outcome> {
        let mut failures = Failures::default();
        let (config, inputs) = (self.input.configure(&self.config)?, self.input.load(&self.file, &mut failures)?);
        let frames = std::thread::scope(|scope| {
            if let [only] = &inputs[..] {
                scope.spawn(|| only.debug.preload());
            }
            let programs: Vec<Program> = inputs.par_iter().map(|input| input.program(&config)).collect();
            let chosen = self.choose(&programs, &mut failures)?;
            let show = |&(member, function): &Chosen| self.show(&inputs[member], &programs[member], function);
            anyhow::Ok(chosen.par_iter().map(show).collect::<Vec<_>>())
        })?;
        if frames.is_empty() && failures.any() {
            return Ok(Outcome::Failed);
        }
        let mut out = output::stdout();
        match self.format {
            ShowFormat::Json => output::print_partial_json(Frames { frames }, &failures)?,
            ShowFormat::Text => render::text(&mut out, &frames, &self.file, drawing)?,
            ShowFormat::Svg => out.write_all(render::svg(&frames).as_bytes())?,
        }
        out.flush()?;
        Ok(failures.outcome())
    }

    fn show(&self, input: &Input, program: &Program, function: Function) -> Shown {
        let analysis = program.analyse(function);
        let frame = Frame::of(program, &analysis, Some(&input.debug));
        let steps = self.steps.then(|| Steps::of(program, &analysis, &frame, Some(&input.debug)));
        let placed =
            callframe_core::parameters::of(program, &input.debug, &analysis, placement::CallOptions::default());
        let (parameters, result) = placed.ok().map(|placed| (placed.call.parameters, placed.call.result)).unzip();
        Shown { frame, parameters, result, holder: Holder::of(input), steps }
    }

    /// A name that is not found is reported, and does not stop the rest.
    fn choose(&self, programs: &[Program], failures: &mut Failures) -> anyhow::Result<Vec<Chosen>> {
        if self.functions.is_empty() {
            return self.everything(programs);
        }
        let (mut chosen, file) = (Vec::new(), self.file.display());
        for query in &self.functions {
            match find(programs, query) {
                Ok(found) => chosen.extend(found),
                Err(error) => failures.report(&file, &error.context(file.to_string())),
            }
        }
        Ok(chosen)
    }

    fn everything(&self, programs: &[Program]) -> anyhow::Result<Vec<Chosen>> {
        let (file, count) = (self.file.display(), programs.iter().map(|it| it.functions().all().len()).sum::<usize>());
        if count > MOST_UNASKED && !self.all && self.format != ShowFormat::Json {
            bail!("{file}: it has about {count} functions; name one (`callframe list` ranks them), or pass --all");
        }
        let bar = Bar::new();
        let survey = |(member, program): (usize, &Program)| {
            program.survey(&bar, |_| ()).into_iter().map(move |found| (member, found.function))
        };
        let chosen: Vec<Chosen> = programs.par_iter().enumerate().flat_map_iter(survey).collect();
        if chosen.is_empty() {
            output::note(format_args!("{file}: it has no functions"));
        }
        Ok(chosen)
    }
}
