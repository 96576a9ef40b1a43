//! JSON messages of one table repeat their names and punctuation byte for byte.
//!
//! The parser reads a message once and leaves a template: the fixed bytes, and the slots between
//! them. Later messages are only checked against it, and a whole schema envelope costs one comparison.

use std::ops::Range;

use hashbrown::HashMap;
use jiter::{Jiter, JiterError, Peek};
use xxhash_rust::xxh3::xxh3_64;

use super::Reason;
pub use super::members::Members;
use super::stencil::{Stencil, figure};
use super::value::{Value, brace_from};

const RECENT_TEMPLATES: usize = 32;
/// A value that has changed its figure once may keep the new one, so what is steady is learned afresh now and then.
const MESSAGES_PER_STENCIL: usize = 1 << 16;
const MAX_STEADY_BYTES: usize = 64;
const MAX_CACHED_BYTES: usize = 32 << 20;

/// What a member is to a format.
pub enum Role {
    /// An object whose members have roles of their own.
    Object,
    /// Differs from message to message.
    Varies,
    /// Part of the template: another value makes another plan.
    Fixed,
}

/// An index into the values of a matched message. The default is always [`Value::Absent`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Slot(pub u32);

impl Slot {
    #[inline(always)]
    pub fn of<'a>(self, values: &[Value<'a>]) -> Value<'a> {
        values[self.0 as usize]
    }

    pub fn is_present(self) -> bool {
        self.0 != 0
    }
}

/// A message's structure, from which a format makes its plan.
pub enum Outline<'a> {
    Object(Vec<(String, Outline<'a>)>),
    Slot(Slot),
    Fixed(Value<'a>),
}

impl<'a> Outline<'a> {
    pub fn members(&self) -> &[(String, Self)] {
        if let Self::Object(members) = self { members } else { &[] }
    }

    pub fn member(&self, name: &str) -> &Self {
        self.members().iter().find(|(own, _)| own == name).map_or(&Outline::Fixed(Value::Absent), |(_, member)| member)
    }

    pub fn is_object(&self) -> bool {
        matches!(self, Self::Object(_))
    }

    pub fn has(&self, name: &str) -> bool {
        self.members().iter().any(|(own, _)| own == name)
    }

    pub fn slot(&self, name: &str) -> Slot {
        if let Self::Slot(slot) = self.member(name) { *slot } else { Slot::default() }
    }

    pub fn fixed(&self) -> Value<'a> {
        if let Self::Fixed(value) = self { *value } else { Value::Absent }
    }

    /// A fixed member as text, which is empty if there is none.
    pub fn text(&self, name: &str) -> Result<String, Reason> {
        self.member(name).fixed().to_text()
    }

    /// The names and slots of an object's varying members.
    pub fn slots(&self) -> impl Iterator<Item = (&str, Slot)> {
        self.members().iter().filter_map(|(name, member)| {
            if let Self::Slot(slot) = member { Some((name.as_str(), *slot)) } else { None }
        })
    }
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Template {
    fixed: Vec<u8>,
    /// Where in `fixed` each slot stands.
    slots: Vec<u32>,
}

impl Template {
    /// Where each slot's value stands in a message, if it is of this template.
    fn places(&self, message: &[u8]) -> Option<Vec<Range<usize>>> {
        let (mut at, mut checked) = (0, 0);
        let place = |&slot: &u32| {
            let fixed = &self.fixed[std::mem::replace(&mut checked, slot as usize)..slot as usize];
            let start = message[at..].starts_with(fixed).then_some(at + fixed.len())?;
            at = Value::at(message, start)?.1;
            Some(start..at)
        };
        let places = self.slots.iter().map(place).collect::<Option<_>>()?;
        (message[at..] == self.fixed[checked..]).then_some(places)
    }
}

/// A template in use.
struct Known<P> {
    template: Template,
    plan: P,
    stencil: Stencil,
    /// For each slot from 1 on, a hash of its values' figure while that has been steady.
    figures: Vec<Option<u64>>,
    /// The slots that the plan did not need when the stencil was cut.
    spared: Range<usize>,
    /// Set once a brace among those has made them be read after all.
    reads_all: bool,
    messages: usize,
}

impl<P> Known<P> {
    #[inline]
    fn read<'a>(&mut self, message: &'a [u8], values: &mut Vec<Value<'a>>, spared: Range<usize>) -> bool {
        let fits = self.spared == spared && self.messages < MESSAGES_PER_STENCIL && self.stencil.read(message, values);
        self.messages += usize::from(fits);
        fits
    }

    /// Cuts a stencil that fits this message too, if it is of the template.
    fn refit(&mut self, message: &[u8], spared: Range<usize>) -> bool {
        let Some(places) = self.template.places(message) else { return false };
        let figures = places.iter().map(|place| {
            (place.len() <= MAX_STEADY_BYTES).then(|| xxh3_64(&figure(&message[place.clone()]).collect::<Vec<_>>()))
        });
        if self.messages == MESSAGES_PER_STENCIL {
            (self.figures, self.reads_all, self.messages) = (figures.collect(), false, 0);
        } else {
            self.figures.iter_mut().zip(figures).for_each(|(known, own)| *known = known.filter(|_| *known == own));
        }
        if !spared.is_empty() {
            let (start, end) = (places[spared.start - 1].start, places[spared.end - 2].end);
            self.reads_all |= start + brace_from(&message[start..]) != end;
        }
        let unread = if self.reads_all { 0..0 } else { spared.clone() };
        self.stencil = Stencil::cut(message, &places, |slot| self.figures[slot - 1].is_some(), unread);
        self.spared = spared;
        true
    }
}

struct Learner<'a, 'r> {
    message: &'a [u8],
    parser: Jiter<'a>,
    role: &'r dyn Fn(&[&str]) -> Role,
    template: Template,
    copied: usize,
}

impl<'a> Learner<'a, '_> {
    fn outline(&mut self, path: &[&str]) -> Result<Outline<'a>, JiterError> {
        let peek = self.parser.peek()?;
        let start = self.parser.current_index();
        let role = (self.role)(path);
        if matches!(role, Role::Object) && peek == Peek::Object {
            let mut members = Vec::new();
            let mut next = self.parser.known_object()?.map(String::from);
            while let Some(name) = next {
                let member = self.outline(&[path, &[name.as_str()]].concat())?;
                members.push((name, member));
                next = self.parser.next_key()?.map(String::from);
            }
            return Ok(Outline::Object(members));
        }
        self.parser.known_skip(peek)?;
        // Where an object is expected, anything else but null is a value like any other.
        if matches!(role, Role::Fixed) || (matches!(role, Role::Object) && peek == Peek::Null) {
            return Ok(Outline::Fixed(Value::at(self.message, start).map_or(Value::Absent, |(value, _)| value)));
        }
        self.template.fixed.extend_from_slice(&self.message[self.copied..start]);
        self.template.slots.push(self.template.fixed.len() as u32);
        self.copied = self.parser.current_index();
        Ok(Outline::Slot(Slot(self.template.slots.len() as u32)))
    }
}

fn learn<'a>(message: &'a [u8], role: &dyn Fn(&[&str]) -> Role) -> Result<(Template, Outline<'a>), Reason> {
    let mut learner = Learner { message, parser: Jiter::new(message), role, template: Template::default(), copied: 0 };
    let outline = learner.outline(&[]).and_then(|outline| learner.parser.finish().map(|()| outline));
    let outline =
        outline.map_err(|error| format!("the message is not JSON: {} at byte {}", error.error_type, error.index))?;
    learner.template.fixed.extend_from_slice(&message[learner.copied..]);
    Ok((learner.template, outline))
}

/// What a format makes of one template.
pub trait Plan: Sized {
    type Context;

    /// Gives each member of `message` its role, by its path.
    fn roles(message: &[u8]) -> impl Fn(&[&str]) -> Role;

    fn new(outline: &Outline, context: &mut Self::Context) -> Result<Self, Reason>;
}

/// The templates seen so far, each with its plan.
pub struct Templates<P> {
    known: Vec<Known<P>>,
    by_template: HashMap<Template, usize>,
    /// Indexes into `known`, the last used first.
    recent: Vec<usize>,
    cached_bytes: usize,
}

impl<P> Default for Templates<P> {
    fn default() -> Self {
        Self { known: Vec::new(), by_template: HashMap::default(), recent: Vec::new(), cached_bytes: 0 }
    }
}

impl<P: Plan> Templates<P> {
    /// Puts the message's varying values into `values`, and gives the plan that says what they are.
    #[inline]
    pub fn read<'a>(
        &mut self,
        message: &'a [u8],
        values: &mut Vec<Value<'a>>,
        context: &mut P::Context,
    ) -> Result<&mut P, Reason> {
        self.read_sparing(message, values, context, |_| 0..0)
    }

    /// The same, but the slots that `spared` gives for the plan may be left absent. They are the last of one object.
    #[inline]
    pub fn read_sparing<'a>(
        &mut self,
        message: &'a [u8],
        values: &mut Vec<Value<'a>>,
        context: &mut P::Context,
        spared: impl Fn(&P) -> Range<usize>,
    ) -> Result<&mut P, Reason> {
        let fits = |&index: &usize| {
            let known = &mut self.known[index];
            known.read(message, values, spared(&known.plan))
        };
        match self.recent.iter().position(fits) {
            Some(0) => {}
            Some(rank) => self.recent[..=rank].rotate_right(1),
            None => {
                self.refit(message, context, &spared)?;
                if !self.known[self.recent[0]].stencil.read(message, values) {
                    return Err("the message is not JSON".into());
                }
            }
        }
        Ok(&mut self.known[self.recent[0]].plan)
    }

    /// Makes the message's template the last used, with a stencil that fits it.
    #[cold]
    fn refit(
        &mut self,
        message: &[u8],
        context: &mut P::Context,
        spared: &dyn Fn(&P) -> Range<usize>,
    ) -> Result<(), Reason> {
        let refit = |known: &mut Known<P>| known.refit(message, spared(&known.plan));
        let index = match self.recent.iter().position(|&index| refit(&mut self.known[index])) {
            Some(rank) => self.recent.remove(rank),
            None => {
                let index = self.add(message, context)?;
                let known = &mut self.known[index];
                if !known.read(message, &mut Vec::new(), spared(&known.plan)) && !refit(known) {
                    return Err("the message is not JSON".into());
                }
                index
            }
        };
        self.recent.truncate(RECENT_TEMPLATES - 1);
        self.recent.insert(0, index);
        Ok(())
    }

    fn add(&mut self, message: &[u8], context: &mut P::Context) -> Result<usize, Reason> {
        let (template, outline) = learn(message, &P::roles(message))?;
        if let Some(&index) = self.by_template.get(&template) {
            return Ok(index);
        }
        let plan = P::new(&outline, context)?;
        if self.cached_bytes > MAX_CACHED_BYTES {
            *self = Self::default();
        }
        // The template is held twice, and its stencil and plan are each a few times as large.
        self.cached_bytes += 8 * template.fixed.len() + 256 * (template.slots.len() + 1);
        self.by_template.insert(template.clone(), self.known.len());
        let (stencil, figures) = Default::default();
        self.known.push(Known {
            template,
            plan,
            stencil,
            figures,
            spared: 0..0,
            reads_all: false,
            messages: MESSAGES_PER_STENCIL,
        });
        Ok(self.known.len() - 1)
    }
}

impl<P: Plan<Context = ()>> Templates<P> {
    /// Reads each object of an array.
    #[inline]
    pub fn read_each<'a>(
        &mut self,
        array: Value<'a>,
        values: &mut Vec<Value<'a>>,
        mut take: impl FnMut(&P, &[Value<'a>]) -> Result<(), Reason>,
    ) -> Result<(), Reason> {
        // Most arrays hold one object like the last, which then needs no parsing to find its end.
        if let (Value::Nested([b'[', only @ .., b']']), Some(&last)) = (array, self.recent.first())
            && self.known[last].read(only, values, 0..0)
        {
            return take(&self.known[last].plan, values);
        }
        array.elements()?.into_iter().try_for_each(|element| match element {
            Value::Nested(object @ [b'{', ..]) => take(self.read(object, values, &mut ())?, values),
            other => Err(other.is_not("a row")),
        })
    }
}
