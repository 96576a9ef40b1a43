//! Checks a message against a recent one of its template, sixteen bytes at a time.
//!
//! Times, positions and codes keep their length and punctuation from one message to the next. Such *steady* values
//! are checked along with the names around them, with any digit standing for any other. Only the rest are measured.

use std::ops::Range;

use wide::u8x16;

use super::value::{Value, brace_from, sixteen};

/// The values that each of sixteen bytes may have.
#[derive(Clone, Copy)]
struct Lanes {
    least: u8x16,
    span: u8x16,
}

/// One byte's least value and span.
type Lane = (u8, u8);

impl Lanes {
    /// Any that are left over take every byte.
    fn new(lanes: &[Lane]) -> Self {
        let lanes: [Lane; 16] = std::array::from_fn(|index| lanes.get(index).copied().unwrap_or((0, u8::MAX)));
        Self { least: lanes.map(|(least, _)| least).into(), span: lanes.map(|(_, span)| span).into() }
    }

    /// Zero in each lane whose byte fits.
    #[inline(always)]
    fn excess(&self, bytes: [u8; 16]) -> u8x16 {
        (u8x16::from(bytes) - self.least).saturating_sub(self.span)
    }
}

/// Bytes of a known length, and what follows them.
struct Run {
    length: usize,
    first: Lanes,
    /// With their offsets. The last ends where the run does.
    more: Box<[(usize, Lanes)]>,
    /// Each steady value's slot, kind, and content within the run.
    steady: Box<[(usize, Value<'static>, Range<usize>)]>,
    then: Then,
}

enum Then {
    Value {
        slot: usize,
    },
    /// The last members of an object, which are passed over.
    Unread {
        slots: Range<usize>,
    },
    End,
}

#[derive(Default)]
pub struct Stencil {
    runs: Vec<Run>,
    slots: usize,
}

/// A value's text with its digits alike.
pub fn figure(text: &[u8]) -> impl Iterator<Item = u8> {
    text.iter().map(|&byte| if byte.is_ascii_digit() { b'0' } else { byte })
}

impl Stencil {
    /// `values` are where each slot's value stands in `message`, from slot 1 on.
    pub fn cut(
        message: &[u8],
        values: &[Range<usize>],
        is_steady: impl Fn(usize) -> bool,
        unread: Range<usize>,
    ) -> Self {
        let (mut runs, mut lanes, mut steady, mut at) = (Vec::new(), Vec::new(), Vec::new(), 0);
        let exactly = |range: Range<usize>| message[range].iter().map(|&byte| (byte, 0));
        for (slot, place) in (1..).zip(values) {
            let fixed = std::mem::replace(&mut at, place.end)..place.start;
            if unread.contains(&slot) && slot != unread.start {
                continue;
            }
            lanes.extend(exactly(fixed));
            if unread.contains(&slot) {
                runs.push(Run::new(&mut lanes, &mut steady, Then::Unread { slots: unread.clone() }));
                continue;
            }
            let (start, end) = (lanes.len(), lanes.len() + place.len());
            steady.push(match Value::at(message, place.start).filter(|_| is_steady(slot)) {
                Some((Value::Number(_), _)) => (slot, Value::Number(&[]), start..end),
                Some((Value::Text(_), _)) => (slot, Value::Text(&[]), start + 1..end - 1),
                Some((Value::Quoted(_), _)) => (slot, Value::Quoted(&[]), start..end),
                Some((Value::True, _)) => (slot, Value::True, start..end),
                Some((Value::False, _)) => (slot, Value::False, start..end),
                Some((Value::Null, _)) => (slot, Value::Null, start..end),
                _ => {
                    runs.push(Run::new(&mut lanes, &mut steady, Then::Value { slot }));
                    continue;
                }
            });
            lanes.extend(figure(&message[place.clone()]).map(|byte| (byte, if byte == b'0' { 9 } else { 0 })));
        }
        lanes.extend(exactly(at..message.len()));
        runs.push(Run::new(&mut lanes, &mut steady, Then::End));
        Self { runs, slots: values.len() + 1 }
    }

    /// Puts the message's values into their slots, if it fits.
    #[inline]
    pub fn read<'a>(&self, message: &'a [u8], values: &mut Vec<Value<'a>>) -> bool {
        if values.len() < self.slots {
            values.resize(self.slots, Value::Absent);
        }
        let (values, mut rest) = (&mut values[..], message);
        for run in &self.runs {
            let Some((found, after)) = rest.split_at_checked(run.length) else { return false };
            let excess = run.more.iter().fold(run.first.excess(sixteen(rest)), |excess, (at, lanes)| {
                found[*at..].first_chunk().map_or(u8x16::MAX, |bytes| excess | lanes.excess(*bytes))
            });
            if !excess.simd_eq(u8x16::ZERO).all() {
                return false;
            }
            for (slot, kind, content) in &run.steady {
                let content = &found[content.clone()];
                values[*slot] = match kind {
                    Value::Number(_) => Value::Number(content),
                    Value::Text(_) => Value::Text(content),
                    Value::Quoted(_) => Value::Quoted(content),
                    constant => *constant,
                };
            }
            rest = match &run.then {
                Then::Value { slot } => {
                    let Some(end) = values[*slot].read(after) else { return false };
                    &after[end..]
                }
                // An opening brace stops it too, so that a message which was cut short can't run on into the next.
                Then::Unread { slots } => {
                    values[slots.clone()].fill(Value::Absent);
                    &after[brace_from(after)..]
                }
                Then::End => {
                    values[0] = Value::Absent;
                    return after.is_empty();
                }
            };
        }
        false
    }
}

impl Run {
    fn new(lanes: &mut Vec<Lane>, steady: &mut Vec<(usize, Value<'static>, Range<usize>)>, then: Then) -> Self {
        let lanes = std::mem::take(lanes);
        let more = (16..lanes.len()).step_by(16).map(|at| at.min(lanes.len() - 16));
        Self {
            length: lanes.len(),
            first: Lanes::new(&lanes),
            more: more.map(|at| (at, Lanes::new(&lanes[at..]))).collect(),
            steady: std::mem::take(steady).into(),
            then,
        }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::super::template::{Outline, Plan, Role, Templates};
    use crate::decode::Reason;

    /// How many members `old` and `new` have.
    struct Counts([usize; 2]);

    impl Plan for Counts {
        type Context = ();

        fn roles(_: &[u8]) -> impl Fn(&[&str]) -> Role {
            |path| if matches!(path, [] | ["old" | "new"]) { Role::Object } else { Role::Varies }
        }

        fn new(outline: &Outline, (): &mut ()) -> Result<Self, Reason> {
            Ok(Self(["old", "new"].map(|name| outline.member(name).slots().count())))
        }
    }

    /// Each column mostly keeps its figure.
    fn message(random: &mut Rng) -> String {
        const VALUES: [&str; 14] = [
            "##",
            "###",
            "-#.#",
            "#e#",
            "\"#-#\"",
            "\"[\\\"##\\\"]\"",
            "\"é#\"",
            "\"}#\"",
            "null",
            "true",
            "false",
            "[#]",
            "{\"a\":#}",
            "\"################################\"",
        ];
        let mut row = || {
            let value = |column: usize| {
                if random.u8(..60) == 0 { VALUES[random.usize(..VALUES.len())] } else { VALUES[column] }
            };
            let members: Vec<_> =
                [0, 4, 5, 9].map(value).iter().zip('a'..).map(|(value, name)| format!("\"{name}\":{value}")).collect();
            members.join(",")
        };
        let figures = format!("{{\"old\":{{{}}},\"new\":{{{}}}}}", row(), row());
        figures.chars().map(|mark| if mark == '#' { random.char('1'..='9') } else { mark }).collect()
    }

    #[test]
    fn a_stencil_reads_what_the_parser_would() {
        let mut random = Rng::with_seed(1);
        for _ in 0..500 {
            let mut templates = Templates::<Counts>::default();
            for _ in 0..40 {
                let mut text = message(&mut random).into_bytes();
                // A message that is cut short, and perhaps runs on into the next.
                if random.u8(..10) == 0 {
                    text.truncate(random.usize(1..text.len()));
                    text.extend(message(&mut random).bytes().filter({
                        let runs_on = random.bool();
                        move |_| runs_on
                    }));
                }
                let (mut found, mut parsed) = (Vec::new(), Vec::new());
                let old =
                    templates.read_sparing(&text, &mut found, &mut (), |plan| 2..plan.0[0] + 1).map(|plan| plan.0[0]);
                let expected = Templates::<Counts>::default().read(&text, &mut parsed, &mut ()).map(|plan| plan.0[0]);
                assert_eq!(old, expected, "{}", String::from_utf8_lossy(&text));
                for slot in (0..parsed.len()).filter(|&slot| old.as_ref().is_ok_and(|&old| slot < 2 || slot > old)) {
                    assert_eq!(found[slot], parsed[slot], "{}", String::from_utf8_lossy(&text));
                }
            }
        }
    }
}
