//! Turns tokens into statements, with Python's precedence.

use std::mem;

use kernweave::{Attribute, Attributes, DType, Number};

use super::lexer::{Kind, OPERATORS, Token, tokenize};
use super::mistake;
use super::{Action, Call, Computed, Source, Span, Statement, Step, Subscript, fold};
use crate::{Error, Result};

/// Each bracket takes a few frames of the stack.
const MAX_DEPTH: usize = 100;

const LIST: &str = "write it as [2, -1]";

/// Symbols of one precedence, each with its operation.
type Operators = &'static [(&'static str, &'static str)];

const COMPARISONS: Operators =
    &[("==", "eq"), ("!=", "ne"), ("<", "lt"), ("<=", "le"), (">", "gt"), (">=", "ge")];
const SHIFTS: Operators = &[("<<", "shl"), (">>", "shr")];
const SUMS: Operators = &[("+", "add"), ("-", "sub")];
const PRODUCTS: Operators = &[("*", "mul"), ("/", "div"), ("%", "rem"), ("@", "matmul")];

pub fn parse(source: &Source) -> Result<Vec<Statement>> {
    let tokens = tokenize(source)?;
    let mut parser = Parser { source, tokens: &tokens, depth: 0, steps: Vec::new() };
    let mut statements = Vec::new();
    loop {
        match parser.peek().kind {
            Kind::Separator => _ = parser.advance(),
            Kind::End if !statements.is_empty() => return Ok(statements),
            _ => statements.push(parser.statement()?),
        }
    }
}

struct Parser<'a> {
    source: &'a Source,
    /// Those that are left. `End` is never taken.
    tokens: &'a [Token],
    depth: usize,
    /// Of the statement being read.
    steps: Vec<Step>,
}

impl Parser<'_> {
    fn statement(&mut self) -> Result<Statement> {
        const FORM: &str = "a statement is `name = expression`, as in `y = relu(x)`, \
            and a file of them ends in .kw";
        let names = self.names().map_err(|error| error.with_help(FORM))?;
        self.expression()?;
        if !matches!(self.peek().kind, Kind::Separator | Kind::End) {
            let error = self.expected("an operator, `;` or a new line");
            return Err(match self.peek().kind {
                Kind::Symbol(",") => error.with_help("a decimal number has a point, as in 1.5"),
                _ => error,
            });
        }
        match self.steps.last_mut() {
            Some(Step { action: Action::Call(call), .. }) => call.results = names.len(),
            _ if names.len() > 1 => {
                let help = "several names take the results of one call: `a, b = op(x)`";
                return Err(self.refuse(names[1], "there is no value for this name", help));
            }
            _ => {}
        }
        Ok(Statement { names, steps: mem::take(&mut self.steps) })
    }

    /// The names before `=`, and the sign itself.
    fn names(&mut self) -> Result<Vec<Span>> {
        let mut names = vec![self.require(Kind::Name, "a name")?];
        while self.take(",").is_some() {
            let name = self.require(Kind::Name, "a name")?;
            if names.iter().any(|&other| self.source.at(other) == self.source.at(name)) {
                return Err(self.source.blame(name, mistake("this name is set twice")));
            }
            names.push(name);
        }
        self.require(Kind::Symbol("="), "`=`").map(|_| names)
    }

    fn expression(&mut self) -> Result<()> {
        self.chain(SHIFTS, Self::sum)?;
        if let Some((operation, span)) = self.operator(COMPARISONS) {
            self.chain(SHIFTS, Self::sum)?;
            self.emit(operation, 2, Attributes::new(), span);
        }
        match self.operator(COMPARISONS) {
            Some((_, span)) => {
                Err(self.refuse(span, "comparisons do not chain", "write `and(a < b, b < c)`"))
            }
            None => Ok(()),
        }
    }

    fn sum(&mut self) -> Result<()> {
        self.chain(SUMS, |parser| parser.chain(PRODUCTS, Self::factor))
    }

    fn chain(&mut self, operators: Operators, operand: fn(&mut Self) -> Result<()>) -> Result<()> {
        operand(self)?;
        while let Some((operation, span)) = self.operator(operators) {
            operand(self)?;
            self.emit(operation, 2, Attributes::new(), span);
        }
        Ok(())
    }

    /// Powers group from the right, and bind more tightly than a sign on their left.
    fn factor(&mut self) -> Result<()> {
        let mut pending = Vec::new();
        loop {
            pending.extend(std::iter::from_fn(|| self.take("-")).map(|sign| ("neg", 1, sign)));
            self.suffixed()?;
            let Some(stars) = self.take("**") else { break };
            pending.push(("pow", 2, stars));
        }
        for (operation, operands, span) in pending.into_iter().rev() {
            self.emit(operation, operands, Attributes::new(), span);
        }
        Ok(())
    }

    fn suffixed(&mut self) -> Result<()> {
        self.atom()?;
        loop {
            if self.peek().kind == Kind::Symbol("[") {
                self.subscripts()?;
                continue;
            }
            let Some(dot) = self.take(".") else { return Ok(()) };
            if self.source.at(self.peek().span) != "T" {
                return Err(self.expected("`T`").with_help(
                    "`.T` is the only suffix; call other operations by name, as in `relu(x)`",
                ));
            }
            self.advance();
            self.emit("transpose", 1, Attributes::new(), dot);
        }
    }

    fn subscripts(&mut self) -> Result<()> {
        let (span, mut subscripts) = (self.peek().span, Vec::new());
        self.list("]", |parser| parser.subscript().map(|it| subscripts.push(it)))?;
        self.steps.push(Step { action: Action::Subscript(subscripts), span });
        Ok(())
    }

    fn subscript(&mut self) -> Result<Subscript<()>> {
        if self.take("...").is_some() {
            return Ok(Subscript::Ellipsis);
        } else if self.source.at(self.peek().span) == "None" {
            self.advance();
            return Ok(Subscript::NewAxis);
        }
        let start = self.bound()?;
        if self.take(":").is_none() {
            return start.map(Subscript::At).ok_or_else(|| self.expected("an index"));
        }
        let end = self.bound()?;
        let step = if self.take(":").is_some() { self.bound()? } else { None };
        Ok(Subscript::Range([start, end, step]))
    }

    /// An expression, unless it is left out.
    fn bound(&mut self) -> Result<Option<()>> {
        let is_given = !matches!(self.peek().kind, Kind::Symbol(":" | "," | "]"));
        is_given.then(|| self.expression()).transpose()
    }

    fn atom(&mut self) -> Result<()> {
        let action = match self.peek().kind {
            Kind::Symbol("(") => return self.bracketed(")", Self::expression),
            Kind::Name if self.name_is_before("(") => return self.call(),
            Kind::Name => Action::Load,
            Kind::Number(number) => Action::Push(number),
            _ => return Err(self.expected("a name, a number or `(`").with_help(OPERATORS)),
        };
        let span = self.advance();
        self.steps.push(Step { action, span });
        Ok(())
    }

    fn call(&mut self) -> Result<()> {
        let name = self.advance();
        let mut call = Call::new(self.source.at(name), 0, Attributes::new());
        self.list(")", |parser| {
            if parser.name_is_before("=") {
                return parser.attribute(&mut call);
            }
            if call.attributes.iter().next().is_some() || !call.computed.is_empty() {
                return Err(parser
                    .expected("`attribute=value`")
                    .with_help("put the tensors first"));
            }
            call.operands += 1;
            parser.expression()
        })?;
        self.steps.push(Step { action: Action::Call(call), span: name });
        Ok(())
    }

    /// Adds `name=value` to the `call`.
    fn attribute(&mut self, call: &mut Call) -> Result<()> {
        let (span, _equals) = (self.advance(), self.advance());
        let name = self.source.at(span);
        if call.attributes.get(name).is_some() || call.computed.iter().any(|it| it.name == name) {
            return Err(self.refuse(span, "this attribute is set twice", "remove one"));
        }
        let value: Attribute = match self.peek().kind {
            Kind::Name if matches!(self.source.at(self.peek().span), "True" | "False") => {
                return Err(self.expected("`true` or `false`").with_help("write it in lower case"));
            }
            Kind::Symbol("(") => return Err(self.expected("a list").with_help(LIST)),
            Kind::Name if name == "to" || self.is_at_dtype() => self.dtype()?.into(),
            _ if self.value_has_name() => {
                let list_len = self.computed_value()?;
                call.computed.push(Computed { name: name.to_owned(), list_len });
                return Ok(());
            }
            Kind::Text => {
                let quoted = self.source.at(self.advance());
                quoted[1..quoted.len() - 1].into()
            }
            Kind::Symbol("[") => self.integers()?.into(),
            _ => self
                .signed_number("a number, a list, a type, a text in quotes, `true` or `false`")?
                .into(),
        };
        call.attributes = mem::take(&mut call.attributes).with(name, value);
        Ok(())
    }

    fn is_at_dtype(&self) -> bool {
        self.source.at(self.peek().span).parse::<DType>().is_ok()
    }

    /// Whether a name comes before the end of this attribute.
    fn value_has_name(&self) -> bool {
        let mut depth = 0;
        for token in self.tokens {
            match token.kind {
                Kind::Name => return true,
                Kind::Symbol("," | ")" | "]") if depth == 0 => break,
                Kind::Symbol("(" | "[") => depth += 1,
                Kind::Symbol(")" | "]") => depth -= 1,
                _ => {}
            }
        }
        false
    }

    /// An expression, or a list of them, whose length it then gives.
    fn computed_value(&mut self) -> Result<Option<usize>> {
        if self.peek().kind != Kind::Symbol("[") {
            return self.expression().map(|()| None);
        }
        let mut len = 0;
        self.list("]", |parser| parser.expression().map(|()| len += 1))?;
        Ok(Some(len))
    }

    fn dtype(&mut self) -> Result<DType> {
        let span = self.advance();
        self.source.at(span).parse().map_err(|error| self.source.blame(span, Error::from(error)))
    }

    fn integers(&mut self) -> Result<Vec<i64>> {
        let mut integers = Vec::new();
        self.list("]", |parser| {
            let span = parser.peek().span;
            let number = parser.signed_number("an integer");
            let integer = match number.map_err(|error| error.with_help(LIST))? {
                Number::Int(integer) => i64::try_from(integer).ok(),
                _ => None,
            };
            let refuse = || parser.refuse(span, "a list holds 64-bit integers", LIST);
            integers.push(integer.ok_or_else(refuse)?);
            Ok(())
        })?;
        Ok(integers)
    }

    fn signed_number(&mut self, wanted: &str) -> Result<Number> {
        let negative = self.take("-").is_some();
        let number = match self.peek().kind {
            Kind::Number(number) if negative => fold::fold("neg", &[number]),
            Kind::Number(number) => Some(number),
            _ => None,
        };
        let number = number.ok_or_else(|| self.expected(wanted))?;
        self.advance();
        Ok(number)
    }

    /// Items between brackets, with commas between them and perhaps one after.
    fn list(
        &mut self,
        close: &'static str,
        mut item: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.bracketed(close, |parser| {
            while parser.peek().kind != Kind::Symbol(close) {
                item(parser)?;
                if parser.take(",").is_none() {
                    break;
                }
            }
            Ok(())
        })
    }

    /// Takes the opening bracket that comes next, what is `inside`, and `close`.
    fn bracketed(
        &mut self,
        close: &'static str,
        inside: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let open = self.advance();
        if self.depth == MAX_DEPTH {
            let problem = format!("brackets nest more than {MAX_DEPTH} deep");
            return Err(self.refuse(open, &problem, "give an inner part a name of its own"));
        }
        self.depth += 1;
        inside(self)?;
        self.depth -= 1;
        self.take(close).map(drop).ok_or_else(|| {
            let help = format!("close the `{}` of line {}", self.source.at(open), open.line);
            self.expected(&format!("`{close}`")).with_help(help)
        })
    }

    fn emit(&mut self, operation: &str, operands: usize, attributes: Attributes, span: Span) {
        let call = Call::new(operation, operands, attributes);
        self.steps.push(Step { action: Action::Call(call), span });
    }

    fn peek(&self) -> Token {
        self.tokens[0]
    }

    fn name_is_before(&self, symbol: &'static str) -> bool {
        self.peek().kind == Kind::Name && self.tokens[1].kind == Kind::Symbol(symbol)
    }

    fn advance(&mut self) -> Span {
        let span = self.peek().span;
        self.tokens = &self.tokens[1..];
        span
    }

    fn take(&mut self, symbol: &'static str) -> Option<Span> {
        (self.peek().kind == Kind::Symbol(symbol)).then(|| self.advance())
    }

    fn operator(&mut self, operators: Operators) -> Option<(&'static str, Span)> {
        operators.iter().find_map(|&(symbol, operation)| Some((operation, self.take(symbol)?)))
    }

    fn require(&mut self, kind: Kind, wanted: &str) -> Result<Span> {
        if self.peek().kind == kind { Ok(self.advance()) } else { Err(self.expected(wanted)) }
    }

    fn expected(&self, wanted: &str) -> Error {
        let span = self.peek().span;
        let found = match self.source.at(span) {
            "" => "the end".to_owned(),
            "\n" => "the end of the line".to_owned(),
            text => format!("`{text}`"),
        };
        self.source.blame(span, mistake(format!("expected {wanted}, and found {found}")))
    }

    fn refuse(&self, span: Span, problem: &str, help: &str) -> Error {
        self.source.blame(span, mistake(problem).with_help(help))
    }
}
