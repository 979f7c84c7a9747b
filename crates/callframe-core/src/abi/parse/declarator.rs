//! Declarators: the pointers, arrays and parameter lists around a name.

use std::sync::Arc;

use super::attributes::Attributes;
use super::lexer::{Token, TokenClass};
use super::specifiers::{Specifiers, is_inert};
use super::{Parser, Result};
use crate::abi::types::{ConventionAttributes, Kind, MAX_SIZE, Parameter, Signature, Type};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DeclaratorUse {
    Named,
    /// The name is optional, and an array's length need not be constant.
    Parameter,
    /// A type's name, or a member, which may be an unnamed bit-field.
    Optional,
}

pub struct Declared<'a> {
    pub name: Option<Token<'a>>,
    pub ty: Type,
    pub attributes: Attributes<'a>,
}

/// One step from the base type towards the declared one.
enum Derivation<'a> {
    Pointer(String),
    Array(Token<'a>, Option<u64>),
    Function(Vec<Parameter>, bool),
    Convention(ConventionAttributes),
}

impl<'a> Parser<'a, '_> {
    pub(super) fn type_name(&mut self) -> Result<Type> {
        self.nested(|parser| {
            let specifiers = parser.specifiers()?;
            Ok(parser.declarator(&specifiers, DeclaratorUse::Optional)?.ty)
        })
    }

    pub(super) fn declarator(&mut self, specifiers: &Specifiers<'a>, context: DeclaratorUse) -> Result<Declared<'a>> {
        let (mut steps, mut attributes) = (Vec::new(), specifiers.attributes.clone());
        let name = self.steps(context, &mut steps, &mut attributes)?;
        let mut ty = self.retype(specifiers.ty.clone(), &attributes)?;
        let mut pending = Attributes::default();
        let mut points_at_function = false;
        for step in steps {
            let is_function = matches!(ty.kind, Kind::Function(_));
            match step {
                // In `int (__stdcall *p)(void)`, it belongs to the function that is pointed at.
                Derivation::Convention(convention) if is_function => set_convention(&mut ty, &convention),
                Derivation::Convention(convention) if points_at_function => set_convention(&mut ty, &convention),
                Derivation::Convention(convention) => pending.add_convention(&convention),
                Derivation::Pointer(mark) => {
                    points_at_function = is_function;
                    ty = Type {
                        pointee: ty.callable().filter(|_| is_function).cloned(),
                        ..Type::spelled(Kind::Pointer, ty.spelling.pointer(&mark))
                    };
                }
                Derivation::Array(bracket, count) => {
                    let spelling = ty.spelling.suffixed(&count.map_or("[]".into(), |count| format!("[{count}]")));
                    ty = Type::spelled(Kind::Array { element: Arc::new(ty), count }, spelling);
                    self.check_nesting(ty.extent().depth)?;
                    if self.model.size(&ty) > MAX_SIZE {
                        return Err(bracket.error(format!("this array is over {MAX_SIZE} bytes, which is the limit")));
                    }
                }
                Derivation::Function(..) if is_function || matches!(ty.kind, Kind::Array { .. }) => {
                    return Err(name
                        .unwrap_or(self.tokens.peek())
                        .error("a function cannot return a function or an array"));
                }
                Derivation::Function(parameters, variadic) => {
                    let convention = std::mem::take(&mut pending.convention);
                    let signature = Signature { result: ty, parameters, variadic, convention };
                    let spelling = signature.result.spelling.suffixed(&signature.parameter_list());
                    ty = Type::spelled(Kind::Function(Arc::new(signature)), spelling);
                }
            }
        }
        set_convention(&mut ty, &attributes.convention);
        Ok(Declared { name, ty, attributes })
    }

    /// Appends the steps of a declarator in the order in which they apply, and gives its name.
    fn steps(
        &mut self,
        context: DeclaratorUse,
        steps: &mut Vec<Derivation<'a>>,
        attributes: &mut Attributes<'a>,
    ) -> Result<Option<Token<'a>>> {
        loop {
            self.check_nesting(steps.len())?;
            let outer = std::mem::take(&mut attributes.convention);
            self.attributes(attributes)?;
            let inner = std::mem::replace(&mut attributes.convention, outer);
            steps.extend((inner != ConventionAttributes::default()).then_some(Derivation::Convention(inner)));
            match (self.tokens.peek().text, steps.last_mut()) {
                (mark @ ("*" | "&" | "&&" | "^"), _) => steps.push(Derivation::Pointer(mark.into())),
                ("const", Some(Derivation::Pointer(mark))) if mark == "*" => mark.push_str("const"),
                (word, _) if is_inert(word) || word == "_Atomic" => {}
                _ => break,
            }
            self.tokens.skip(1);
        }
        let (mut name, mut inner) = (None, Vec::new());
        if self.tokens.peek().class == TokenClass::Word {
            name = Some(self.tokens.take());
        } else if self.tokens.peek().text == "(" && (context == DeclaratorUse::Named || self.opens_declarator()?) {
            self.tokens.skip(1);
            name = self.nested(|parser| parser.steps(context, &mut inner, attributes))?;
            self.tokens.expect(")")?;
        } else if context == DeclaratorUse::Named {
            return Err(self.tokens.expected("a name"));
        }
        let first_suffix = steps.len();
        loop {
            self.check_nesting(steps.len() + inner.len())?;
            self.attributes(attributes)?;
            let token = self.tokens.peek();
            match token.text {
                "[" => steps.push(Derivation::Array(token, self.array_length(context)?)),
                "(" => {
                    self.tokens.skip(1);
                    let (parameters, variadic) = self.nested(|parser| parser.parameters(")"))?;
                    steps.push(Derivation::Function(parameters, variadic));
                }
                "noexcept" | "throw" => {
                    self.tokens.skip(1);
                    if self.tokens.peek().text == "(" {
                        self.tokens.skip_group()?;
                    }
                }
                _ => break,
            }
        }
        steps[first_suffix..].reverse();
        steps.append(&mut inner);
        Ok(name)
    }

    /// Whether the `(` that comes next opens a declarator, and not the parameters of an unnamed function.
    fn opens_declarator(&mut self) -> Result<bool> {
        let start = self.tokens.position();
        self.tokens.skip(1);
        while self.tokens.peek().text.starts_with("__attribute") {
            self.tokens.skip(1);
            self.tokens.skip_group()?;
        }
        let next = self.tokens.peek();
        self.tokens.rewind(start);
        Ok(!matches!(next.text, ")" | "...") && !self.starts_type(next))
    }

    fn array_length(&mut self, context: DeclaratorUse) -> Result<Option<u64>> {
        if context == DeclaratorUse::Parameter {
            let (length, after) = (self.tokens.ahead(1), self.tokens.ahead(2));
            self.tokens.skip_group()?;
            return Ok(length.text.parse().ok().filter(|_| after.text == "]"));
        }
        self.tokens.skip(1);
        let length = if self.tokens.peek().text == "]" { None } else { Some(self.count()?) };
        self.tokens.expect("]").map(|()| length)
    }

    /// The parameters up to and including `close`, and whether they end with `...`.
    pub(super) fn parameters(&mut self, close: &str) -> Result<(Vec<Parameter>, bool)> {
        let mut parameters = Vec::new();
        while !(parameters.is_empty() && self.tokens.eat(close)) {
            if self.tokens.eat("...") || self.tokens.eat("…") {
                return self.tokens.expect(close).map(|()| (parameters, true));
            }
            let start = self.tokens.peek();
            let specifiers = self.specifiers()?;
            let Declared { name, ty, .. } = self.declarator(&specifiers, DeclaratorUse::Parameter)?;
            let ty = match &ty.kind {
                Kind::Void if parameters.is_empty() && name.is_none() && self.tokens.eat(close) => break,
                Kind::Void => return Err(start.error("a parameter cannot be `void`")),
                Kind::Array { .. } | Kind::Function(_) => Type::spelled(Kind::Pointer, ty.spelling),
                _ => ty,
            };
            parameters.push(Parameter { name: name.map(|name| name.text.to_owned()), ty });
            if self.tokens.eat(close) {
                break;
            } else if !self.tokens.eat(",") {
                return Err(self.tokens.expected(if close.is_empty() { "`,`" } else { "`,` or `)`" }));
            }
        }
        Ok((parameters, false))
    }
}

fn set_convention(ty: &mut Type, convention: &ConventionAttributes) {
    if let (Kind::Function(signature), _) | (_, Some(signature)) = (&mut ty.kind, &mut ty.pointee) {
        let own = &mut Arc::make_mut(signature).convention;
        own.name = convention.name.or(own.name);
        own.regparm = convention.regparm.or(own.regparm);
    }
}
