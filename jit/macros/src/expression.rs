//! Expressions, as values and as places.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{
    BinOp, Expr, ExprBinary, ExprCall, ExprMethodCall, Ident, Index, Lit, Member, Result, UnOp,
};

use crate::methods::{is_known, is_number_type};
use crate::pattern::is_capitalised;
use crate::statement::Translator;
use crate::unsupported;

impl Translator {
    pub fn value(&mut self, expression: &Expr) -> Result<TokenStream> {
        let span = expression.span();
        let refuse = |what, instead| Err(unsupported(expression, what, instead));
        if is_literal(expression) {
            return Ok(quote_spanned!(span=> __kw::constant(#expression)));
        }
        Ok(match expression {
            Expr::Paren(syn::ExprParen { expr, .. }) | Expr::Group(syn::ExprGroup { expr, .. }) => {
                self.value(expr)?
            }
            Expr::Path(path)
                if path.path.get_ident().is_none_or(|name| !self.variables.contains(name)) =>
            {
                quote_spanned!(span=> __kw::constant(#path))
            }
            Expr::Const(_) => quote_spanned!(span=> __kw::constant(#expression)),
            Expr::Path(_)
            | Expr::Field(_)
            | Expr::Index(_)
            | Expr::Unary(syn::ExprUnary { op: UnOp::Deref(_), .. }) => {
                let place = self.place(expression)?;
                quote_spanned!(span=> __kw::read(#place))
            }
            Expr::Unary(unary) => {
                let function =
                    Ident::new(if matches!(unary.op, UnOp::Neg(_)) { "neg" } else { "not" }, span);
                let operand = self.value(&unary.expr)?;
                quote_spanned!(span=> __kw::#function(#operand))
            }
            Expr::Reference(reference) => {
                let place = self.place(&reference.expr)?;
                // A temporary needs a place before anything can be written to it.
                match reference.mutability {
                    Some(_) => quote_spanned!(span=> __kw::borrow(__kw::variable(#place))),
                    None => quote_spanned!(span=> __kw::borrow(#place)),
                }
            }
            Expr::Binary(binary) => self.binary(binary)?,
            Expr::Assign(assignment) => {
                let (whole, value) = (self.temporary(), self.value(&assignment.right)?);
                let stores = self.stores(&assignment.left, &quote!(#whole))?;
                quote_spanned!(span=> { let #whole = #value; #stores __kw::constant(()) })
            }
            // rustc gives a literal the type that it is cast to.
            Expr::Cast(cast) if is_literal(&cast.expr) => {
                quote_spanned!(span=> __kw::constant(#cast))
            }
            Expr::Cast(cast) => {
                let (value, ty) = (self.value(&cast.expr)?, &cast.ty);
                quote_spanned!(span=> __kw::cast::<_, #ty>(#value))
            }
            Expr::Array(array) => {
                let elements = self.values(&array.elems)?;
                quote_spanned!(span=> __kw::array([#(#elements),*]))
            }
            Expr::Repeat(repeat) => {
                let (element, len) = (self.value(&repeat.expr)?, &repeat.len);
                quote_spanned!(span=> __kw::array([#element; #len]))
            }
            Expr::Tuple(tuple) => {
                self.compound(expression, quote!(), numbered(&tuple.elems), None)?
            }
            Expr::Struct(structure) => {
                let fields =
                    structure.fields.iter().map(|field| (field.member.clone(), &field.expr));
                self.compound(
                    expression,
                    structure.path.to_token_stream(),
                    fields.collect(),
                    structure.rest.as_deref(),
                )?
            }
            Expr::Call(call) => self.call(expression, call)?,
            Expr::MethodCall(call) => self.method_call(call)?,
            Expr::Macro(call) => self.std_macro(&call.mac)?,
            Expr::Block(block) if block.label.is_some() => self.labelled_block(block)?,
            Expr::Block(block) => self.block(&block.block)?,
            Expr::Unsafe(block) => {
                let (keyword, body) = (block.unsafe_token, self.block(&block.block)?);
                quote!(#keyword #body)
            }
            Expr::If(branch) => self.branch(branch)?,
            Expr::Match(choice) => self.choice(choice)?,
            Expr::Loop(looped) => self.repetition(expression, &looped.label, None, &looped.body)?,
            Expr::While(looped) => {
                self.repetition(expression, &looped.label, Some(&looped.cond), &looped.body)?
            }
            Expr::ForLoop(counted) => self.counted(counted)?,
            Expr::Break(_) | Expr::Continue(_) | Expr::Return(_) => self.jump(expression)?,
            Expr::Lit(_) => {
                return refuse(
                    "strings or characters",
                    "use numbers; `println!` takes a format string",
                );
            }
            Expr::Closure(_) => return refuse("closures", "write a `#[device]` function"),
            Expr::Let(_) => return refuse("`if let` or `while let`", "use `match`"),
            Expr::Range(_) => {
                return refuse(
                    "ranges outside `for`",
                    "compare with the bounds, or slice the tensor before the launch",
                );
            }
            Expr::Try(_) => return refuse("`?`", "use `assert!`, which makes the run fail"),
            _ => {
                return refuse(
                    "such expressions",
                    "use arithmetic, `if`, `match`, loops and `#[device]` functions",
                );
            }
        })
    }

    pub fn values<'e>(
        &mut self,
        expressions: impl IntoIterator<Item = &'e Expr>,
    ) -> Result<Vec<TokenStream>> {
        expressions.into_iter().map(|expression| self.value(expression)).collect()
    }

    /// What an expression names, without reading it.
    fn place(&mut self, expression: &Expr) -> Result<TokenStream> {
        let span = expression.span();
        Ok(match expression {
            Expr::Paren(syn::ExprParen { expr, .. }) | Expr::Group(syn::ExprGroup { expr, .. }) => {
                self.place(expr)?
            }
            Expr::Path(path)
                if path.path.get_ident().is_some_and(|name| self.variables.contains(name)) =>
            {
                quote!(#path)
            }
            Expr::Field(field) => {
                let (whole, member) = (self.place(&field.base)?, &field.member);
                quote_spanned!(span=> __kw::field(#whole, |whole| &whole.#member))
            }
            Expr::Index(indexed) => {
                self.check_index(indexed)?;
                let (whole, index) = (self.place(&indexed.expr)?, self.value(&indexed.index)?);
                quote_spanned!(span=> __kw::index(#whole, #index))
            }
            Expr::Unary(syn::ExprUnary { op: UnOp::Deref(_), expr, .. }) => {
                let reference = self.place(expr)?;
                quote_spanned!(span=> __kw::deref(#reference))
            }
            _ => self.value(expression)?,
        })
    }

    fn binary(&mut self, binary: &ExprBinary) -> Result<TokenStream> {
        use BinOp::*;
        let (name, assigns) = match binary.op {
            And(_) | Or(_) => {
                let function = Ident::new(
                    if matches!(binary.op, And(_)) { "and" } else { "or" },
                    binary.op.span(),
                );
                let (left, right) = (self.value(&binary.left)?, self.value(&binary.right)?);
                return Ok(quote_spanned!(binary.op.span()=> __kw::#function(#left, || #right)));
            }
            Add(_) | AddAssign(_) => ("add", matches!(binary.op, AddAssign(_))),
            Sub(_) | SubAssign(_) => ("sub", matches!(binary.op, SubAssign(_))),
            Mul(_) | MulAssign(_) => ("mul", matches!(binary.op, MulAssign(_))),
            Div(_) | DivAssign(_) => ("div", matches!(binary.op, DivAssign(_))),
            Rem(_) | RemAssign(_) => ("rem", matches!(binary.op, RemAssign(_))),
            BitAnd(_) | BitAndAssign(_) => ("bitand", matches!(binary.op, BitAndAssign(_))),
            BitOr(_) | BitOrAssign(_) => ("bitor", matches!(binary.op, BitOrAssign(_))),
            BitXor(_) | BitXorAssign(_) => ("bitxor", matches!(binary.op, BitXorAssign(_))),
            Shl(_) | ShlAssign(_) => ("shl", matches!(binary.op, ShlAssign(_))),
            Shr(_) | ShrAssign(_) => ("shr", matches!(binary.op, ShrAssign(_))),
            Eq(_) => ("eq", false),
            Ne(_) => ("ne", false),
            Lt(_) => ("lt", false),
            Le(_) => ("le", false),
            Gt(_) => ("gt", false),
            Ge(_) => ("ge", false),
            other => return Err(unsupported(other, "such operator", "use another")),
        };
        let span = binary.op.span();
        let function = Ident::new(name, span);
        if assigns {
            // As in Rust, the right side is evaluated first.
            let (place, value) = (self.temporary(), self.temporary());
            let (left, right) = (self.place(&binary.left)?, self.value(&binary.right)?);
            return Ok(quote_spanned!(span=> {
                let #value = #right;
                let #place = #left;
                __kw::assign(#place, __kw::#function(__kw::read(#place), #value))
            }));
        }
        let (left, right) = (self.value(&binary.left)?, self.value(&binary.right)?);
        Ok(quote_spanned!(span=> __kw::#function(#left, #right)))
    }

    /// Assigns `value` to a place, or its elements to a tuple of places.
    fn stores(&mut self, target: &Expr, value: &TokenStream) -> Result<TokenStream> {
        let span = target.span();
        match target {
            Expr::Infer(_) => Ok(quote!()),
            Expr::Tuple(tuple) => {
                let element = |(member, target)| {
                    self.stores(
                        target,
                        &quote_spanned!(span=> __kw::field(#value, |whole| &whole.#member)),
                    )
                };
                numbered(&tuple.elems).into_iter().map(element).collect()
            }
            Expr::Array(_) | Expr::Struct(_) | Expr::Call(_) => {
                Err(unsupported(target, "such destructuring", "assign to a tuple of places"))
            }
            _ => {
                self.place(target).map(|place| quote_spanned!(span=> __kw::assign(#place, #value);))
            }
        }
    }

    /// A tuple or a struct. A closure that is never called spells it out, to give it its type.
    fn compound(
        &mut self,
        whole: &Expr,
        path: TokenStream,
        fields: Vec<(Member, &Expr)>,
        base: Option<&Expr>,
    ) -> Result<TokenStream> {
        let span = whole.span();
        let (members, values): (Vec<_>, Vec<_>) = fields.into_iter().unzip();
        let (names, values): (Vec<_>, _) =
            (members.iter().map(|_| self.temporary()).collect(), self.values(values)?);
        let blank = match base {
            Some(base) => self.value(base)?,
            None if path.is_empty() => {
                quote_spanned!(span=> __kw::zeroed_like(|| (#(__kw::peek(#names),)*)))
            }
            None => {
                quote_spanned!(span=> __kw::zeroed_like(|| #path { #(#members: __kw::peek(#names)),* }))
            }
        };
        let filled = members.iter().zip(&names).fold(blank, |so_far, (member, name)| {
            quote_spanned!(span=> __kw::with_field(#so_far, |whole| &whole.#member, #name))
        });
        Ok(quote!({ #(let #names = #values;)* #filled }))
    }

    fn call(&mut self, whole: &Expr, call: &ExprCall) -> Result<TokenStream> {
        // A path that a declarative macro passed in comes wrapped.
        let function =
            if let Expr::Group(wrapped) = &*call.func { &wrapped.expr } else { &call.func };
        let callee = match &**function {
            Expr::Path(callee)
                if callee.path.get_ident().is_none_or(|name| !self.variables.contains(name)) =>
            {
                callee
            }
            other => {
                return Err(unsupported(
                    other,
                    "calls through values",
                    "call a `#[device]` function by its name",
                ));
            }
        };
        let mut path = callee.path.clone();
        let last = path.segments.pop().expect("a path has a segment");
        let (name, generics) = (&last.ident, &last.arguments);
        if is_capitalised(name) || is_number_type(name) {
            if ["Some", "Ok", "Err"].iter().any(|variant| name == variant) {
                return Err(unsupported(whole, "enums", "use a tuple of a `bool` and the value"));
            }
            return self.compound(whole, callee.to_token_stream(), numbered(&call.args), None);
        }
        let (span, arguments) = (call.span(), self.values(&call.args)?);
        let on_type = path
            .segments
            .last()
            .is_some_and(|owner| is_capitalised(&owner.ident) || is_number_type(&owner.ident));
        if !on_type && callee.qself.is_none() {
            let twin = quote!(__kw::a_called_function_needs_the_device_attribute!(#path #name));
            return Ok(quote_spanned!(span=> <#twin>::__trace #generics (#(#arguments),*)));
        }
        check_method(name)?;
        path.segments.pop_punct();
        let ty = callee
            .qself
            .as_ref()
            .map_or(path.to_token_stream(), |owner| owner.ty.to_token_stream());
        // As in `Float::erf(x)`, where the argument gives the type.
        let is_trait = path.segments.last().is_some_and(|owner| {
            ["Numeric", "Float", "Integer"].iter().any(|name| owner.ident == name)
        });
        let ty = if is_trait && callee.qself.is_none() { quote!(_) } else { ty };
        Ok(quote_spanned!(span=> __kw::Expr::<#ty>::#name #generics (#(#arguments),*)))
    }

    fn method_call(&mut self, call: &ExprMethodCall) -> Result<TokenStream> {
        let (method, generics) = (&call.method, &call.turbofish);
        check_method(method)?;
        // Reading a whole array to learn its length would be a waste.
        let receiver =
            if method == "len" { self.place(&call.receiver)? } else { self.value(&call.receiver)? };
        let arguments = self.values(&call.args)?;
        Ok(quote_spanned!(method.span()=> (#receiver).#method #generics (#(#arguments),*)))
    }
}

fn check_method(name: &Ident) -> Result<()> {
    match is_known(&name.to_string()) {
        true => Ok(()),
        false => Err(unsupported(
            name,
            &format!("`{name}`"),
            "write it out, or as a free `#[device]` function",
        )),
    }
}

fn numbered<'e>(values: impl IntoIterator<Item = &'e Expr>) -> Vec<(Member, &'e Expr)> {
    let member = |(index, value): (usize, &'e Expr)| {
        (Member::Unnamed(Index { index: index as u32, span: value.span() }), value)
    };
    values.into_iter().enumerate().map(member).collect()
}

/// The sign belongs to the literal, since `128` alone is no `i8`.
fn is_literal(expression: &Expr) -> bool {
    match expression {
        Expr::Lit(literal) => {
            matches!(literal.lit, Lit::Int(_) | Lit::Float(_) | Lit::Bool(_) | Lit::Byte(_))
        }
        Expr::Unary(syn::ExprUnary { op: UnOp::Neg(_) | UnOp::Not(_), expr, .. })
        | Expr::Paren(syn::ExprParen { expr, .. })
        | Expr::Group(syn::ExprGroup { expr, .. }) => is_literal(expr),
        _ => false,
    }
}
