//! Random C functions, with the control flow and frames that compilers really meet.

use fastrand::Rng;

const PRELUDE: &str = "long one(long), many(long, long, long, long, long, long, long, long, long), fill(long *);
double real(double);
void abort(void) __attribute__((noreturn));
";

/// Functions `f0`, `f1` and so on. They call nothing in the file, so a fault in one says nothing of another.
pub fn source(random: &mut Rng, functions: usize) -> String {
    let function = |nth: usize| {
        let mut writer = Writer { variables: random.usize(1..12), random };
        let locals: String = (0..writer.variables).map(|at| format!("long v{at} = p[{at}]; ")).collect();
        let (body, result) = (writer.block(2), writer.result());
        format!("long f{nth}(long *p, long n, double d) {{ {locals}{body} {result} }}\n")
    };
    PRELUDE.to_string() + &(0..functions).map(function).collect::<String>()
}

struct Writer<'a> {
    random: &'a mut Rng,
    variables: usize,
}

impl Writer<'_> {
    fn variable(&mut self) -> String {
        format!("v{}", self.random.usize(..self.variables))
    }

    fn block(&mut self, depth: u8) -> String {
        (0..self.random.usize(1..4)).map(|_| self.statement(depth)).collect()
    }

    fn result(&mut self) -> String {
        match self.random.u8(..3) {
            0 => format!("return one({});", self.variable()),
            1 => format!("return {};", self.variable()),
            _ => format!("return n{};", (0..self.variables).map(|at| format!(" ^ v{at}")).collect::<String>()),
        }
    }

    fn statement(&mut self, depth: u8) -> String {
        let (a, b, size) = (self.variable(), self.variable(), self.random.usize(1..700));
        match self.random.u8(..if depth == 0 { 10 } else { 14 }) {
            0 | 1 => format!("{a} += one({b});"),
            2 => format!("{a} = {a} * {b} + p[n];"),
            3 => format!("{a} -= many({b}, n, 1, 2, {a}, 3, n, {b}, 4);"),
            4 => format!("d += real(d); {a} += d > 1;"),
            5 => format!("{{ long array[{size}]; fill(array); {a} += array[{b}]; }}"),
            6 => format!("{{ _Alignas(64) long array[8]; fill(array); {a} += array[3]; }}"),
            7 => format!("{{ long array[n]; fill(array); {a} += array[{b}]; }}"),
            8 => format!("if (p[{size}] == 7) abort();"),
            9 => format!("if (p[{size}] < {a}) {}", self.result()),
            10 | 11 => {
                format!("if (p[{size}] > {b}) {{ {} }} else {{ {} }}", self.block(depth - 1), self.block(depth - 1))
            }
            12 => format!("for (long i = 0; i < n; i++) {{ {a} += p[i]; {} }}", self.block(depth - 1)),
            _ => {
                let cases: String = (0..6).map(|case| format!("case {case}: {} break; ", self.statement(0))).collect();
                format!("switch (p[{size}]) {{ {cases}}}")
            }
        }
    }
}
